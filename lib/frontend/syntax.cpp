#include "frontend/syntax.h"

#include <algorithm>
#include <set>

#include "base/suggest.h"
#include "frontend/keys.h"
#include "frontend/literal.h"
#include "frontend/order.h"
#include "ops/registry.h"

namespace toposc::frontend {
namespace {

void collect_needs(const Expression& expression, std::vector<int>& needs) {
  if (expression.definition >= 0) needs.push_back(expression.definition);
  for (const Expression& operand : expression.operands) collect_needs(operand, needs);
}

// Calls `visit` with each function that the expression calls, and how many times it surely does.
template <typename Visit>
void for_each_call(const Expression& expression, const Visit& visit) {
  for (const Expression& operand : expression.operands) for_each_call(operand, visit);
  if (expression.function == nullptr) return;
  const Json* repeat = expression.json->find("repeat");
  const int64_t* count = repeat != nullptr ? repeat->as<int64_t>() : nullptr;
  visit(*expression.function,
        repeat == nullptr ? 1 : std::clamp<int64_t>(count != nullptr ? *count : 0, 0, kMaxExpandedNodes));
}

// Refuses recursion, and functions that double at each level, before any time is spent expanding them.
void check_calls(const JsonDocument& document, const std::vector<Block*>& blocks) {
  std::unordered_map<const Block*, int> index;
  for (const Block* block : blocks) index.emplace(block, index.size());
  std::vector<Dependent> items;
  std::vector<std::vector<int64_t>> counts(blocks.size());
  for (const Block* block : blocks) {
    items.push_back({block->name, block->json->position, {}});
    for (const Definition& definition : block->definitions) {
      if (!definition.expression) continue;
      for_each_call(*definition.expression, [&](const Block& callee, int64_t count) {
        items.back().needs.push_back(index.at(&callee));
        counts[index.at(block)].push_back(count);
      });
    }
  }
  std::vector<int64_t> sizes(blocks.size());
  for (const int at : dependency_order(document, items)) {
    sizes[at] = std::ssize(blocks[at]->definitions);
    for (size_t call = 0; call < counts[at].size(); ++call) {
      sizes[at] += counts[at][call] * sizes[items[at].needs[call]];
      check_expanded_size(document, sizes[at], items[at].position);
    }
  }
}

void check_version(const JsonDocument& document) {
  const Json* version = document.root().find("toposc");
  document.object(document.root());
  if (version == nullptr) {
    document.fail_at(document.root().position,
                     cat("expected a graph file, which has \"toposc\": ", kGraphFormatVersion));
  }
  if (document.integer(*version) != kGraphFormatVersion)
    document.expected(cat("format version ", kGraphFormatVersion), *version);
}

class BlockParser {
 public:
  BlockParser(const JsonDocument& document, const Syntax& syntax) : document_(document), syntax_(syntax) {
    if (const Json* dims = document.root().find("dims")) {
      for (const JsonMember& dim : document.object(*dims)) file_dims_.insert(dim.key);
    }
  }

  void declare_signature(Block& block) {
    block_ = &block;
    check_keys(document_, *block.json, names_of(function_keys()), "a function");
    if (const Json* dims = block.json->find("dims")) block.dims = read_names(document_, *dims);
    if (const Json* arguments = block.json->find("in")) {
      for (const Json& name : one_or_many(*arguments)) {
        define({Definition::Kind::Argument, document_.string(name), name.position, &name});
      }
    }
    block.argument_count = block.definitions.size();
  }

  void parse_body(Block& block, std::string_view results_key) {
    block_ = &block;
    define_all("inputs", Definition::Kind::Input, input_keys(), "an input");
    define_all("params", Definition::Kind::Parameter, parameter_keys(), "a parameter");
    define_all("state", Definition::Kind::State, state_keys(), "a state");
    for (const JsonMember& node : document_.object(document_.member(*block.json, "nodes"))) {
      define({Definition::Kind::Node, node.key, node.position, &node.value});
    }
    std::vector<Dependent> items;
    for (Definition& definition : block.definitions) {
      items.push_back({definition.name, definition.position, {}});
      if (definition.kind == Definition::Kind::Node) {
        collect_needs(definition.expression.emplace(parse_node(*definition.json)), items.back().needs);
      } else if (const Json* next = definition.json->find("next")) {
        definition.expression = parse_operand(*next);
      }
    }
    block.order = dependency_order(document_, items);
    const Json& results = document_.member(*block.json, results_key);
    if (one_or_many(results).empty()) document_.expected("one name or more", results);
    for (const Json& name : one_or_many(results)) {
      std::optional<Expression> result = resolve(name);
      if (!result) fail_on_name(name);
      block.results.push_back(std::move(*result));
    }
  }

 private:
  void define(Definition definition) {
    if (definition.name.size() > kMaxNameBytes) {
      document_.fail_at(definition.position, cat("a name may have at most ", kMaxNameBytes, " bytes"));
    }
    const auto [earlier, is_new] = block_->index.emplace(definition.name, block_->definitions.size());
    if (!is_new) {
      document_.fail_at(definition.position,
                        cat("'", definition.name, "' is repeated: it is already defined on line ",
                            block_->definitions[earlier->second].position.line));
    }
    block_->definitions.push_back(std::move(definition));
  }

  void define_all(std::string_view section, Definition::Kind kind, const Keys& keys, std::string_view owner) {
    const Json* members = block_->json->find(section);
    if (members == nullptr) return;
    const std::vector<std::string> names = names_of(keys);
    for (const JsonMember& member : document_.object(*members)) {
      check_keys(document_, member.value, names, owner);
      define({kind, member.key, member.position, &member.value});
    }
  }

  std::optional<Expression> resolve(const Json& json) const {
    const std::string_view name = document_.string(json);
    if (name.size() > kMaxNameBytes) return std::nullopt;
    for (size_t end = name.size(); end != std::string_view::npos;
         end = end == 0 ? std::string_view::npos : name.rfind('.', end - 1)) {
      const auto found = block_->index.find(name.substr(0, end));
      if (found == block_->index.end()) continue;
      if (end == name.size()) return Expression{Expression::Kind::Local, &json, found->second};
      const Definition& owner = block_->definitions[found->second];
      if (owner.kind == Definition::Kind::Node && may_have_inner_names(*owner.json)) {
        return Expression{Expression::Kind::Inner, &json, found->second};
      }
    }
    return std::nullopt;
  }

  bool may_have_inner_names(const Json& node) const {
    const std::string& op = document_.string(document_.member(node, "op"));
    return find_function(op) != nullptr || lang::find_op(op) == nullptr;
  }

  [[noreturn]] void fail_on_name(const Json& json) const {
    const std::string& name = document_.string(json);
    std::vector<std::string> names;
    names.reserve(block_->definitions.size());
    for (const Definition& definition : block_->definitions) names.emplace_back(definition.name);
    std::string hint = did_you_mean(name, names);
    if (block_ != &syntax_.top && syntax_.top.index.contains(name))
      hint = "; a function sees only its own names, so pass it in \"in\"";
    document_.fail_at(json.position, cat("unknown name '", name, "'", hint));
  }

  Expression parse_operand(const Json& json) const {
    if (json.as<Json::Object>() != nullptr) return parse_node(json);
    if (json.as<Json::List>() != nullptr)
      document_.expected("a name, a number or a node (a tensor is a 'const' node)", json);
    if (const auto* name = json.as<std::string>()) {
      if (std::optional<Expression> found = resolve(json)) return std::move(*found);
      const bool is_dim = file_dims_.contains(*name) || std::ranges::count(block_->dims, *name) > 0;
      if (!is_dim && !as_number(document_, json)) fail_on_name(json);
    }
    return {Expression::Kind::Other, &json};
  }

  // A function hides the op of its name, except in its own body, so that it can wrap that op.
  const Block* find_function(std::string_view name) const {
    const auto found = syntax_.functions.find(name);
    if (found == syntax_.functions.end()) return nullptr;
    return &found->second == block_ && lang::find_op(name) != nullptr ? nullptr : &found->second;
  }

  [[noreturn]] void fail_on_callee(const Json& json, bool may_be_op) const {
    std::vector<std::string> names;
    for (const auto& [name, function] : syntax_.functions) names.emplace_back(name);
    if (may_be_op) {
      names.emplace_back("scan");
      for (const lang::Op* op : lang::all_ops()) names.emplace_back(op->name);
    }
    const std::string& name = document_.string(json);
    document_.fail_at(json.position, cat("unknown ", may_be_op ? "op" : "function", " '", name, "'",
                                         did_you_mean(name, names)));
  }

  void check_attributes(const lang::Op& op, const Json& json) const {
    const auto is_known = [&](const JsonMember& member) {
      return std::ranges::count(node_keys(), member.key, &Key::name) > 0 ||
             op.find_attribute(member.key) != nullptr;
    };
    if (std::ranges::all_of(document_.object(json), is_known)) return;
    std::vector<std::string> names = names_of(node_keys());
    for (const lang::AttributeSpec& attribute : op.attributes) names.emplace_back(attribute.name);
    check_keys(document_, json, names, op.name);
  }

  void check_call(const Expression& call) const {
    const Block& function = *call.function;
    if (call.operands.size() != function.argument_count) {
      std::vector<std::string_view> names;
      for (size_t i = 0; i < function.argument_count; ++i) names.push_back(function.definitions[i].name);
      document_.fail_at(call.json->position, cat(function.name, " expects the operands (", join(names),
                                                 "), found ", call.operands.size()));
    }
    const Json* dims = call.json->find("dims");
    if (dims != nullptr) check_keys(document_, *dims, function.dims, cat("the dims of ", function.name));
    for (const std::string& dim : function.dims) {
      if (dims == nullptr || dims->find(dim) == nullptr) {
        document_.fail_at(call.json->position, cat(function.name, " needs the dim '", dim, "' in \"dims\""));
      }
    }
  }

  void resolve_callee(Expression& node) const {
    const Json& json = *node.json;
    const Json& callee = document_.member(json, "op");
    const std::string& name = document_.string(callee);
    node.function = find_function(name);
    if (node.function != nullptr) {
      node.kind = Expression::Kind::Call;
      check_keys(document_, json, names_of(call_keys()), cat("a call of ", name));
    } else if (name == "scan") {
      node.kind = Expression::Kind::Scan;
      check_keys(document_, json, names_of(scan_keys()), name);
      const Json& body = document_.member(json, "function");
      node.function = find_function(document_.string(body));
      if (node.function == nullptr) fail_on_callee(body, /*may_be_op=*/false);
    } else {
      node.op = lang::find_op(name);
      if (node.op == nullptr) fail_on_callee(callee, /*may_be_op=*/true);
      check_attributes(*node.op, json);
    }
  }

  Expression parse_node(const Json& json) const {
    Expression node{Expression::Kind::Op, &json};
    resolve_callee(node);
    if (const Json* operands = json.find("in")) {
      for (const Json& operand : one_or_many(*operands)) node.operands.push_back(parse_operand(operand));
    }
    if (node.function != nullptr) check_call(node);
    return node;
  }

  const JsonDocument& document_;
  const Syntax& syntax_;
  std::set<std::string_view> file_dims_;
  Block* block_ = nullptr;
};

}  // namespace

Syntax::Syntax(const JsonDocument& document) {
  check_version(document);
  top.json = &document.root();
  check_keys(document, *top.json, names_of(file_keys()), "the graph");
  BlockParser parser(document, *this);
  std::vector<Block*> bodies;
  if (const Json* section = top.json->find("functions")) {
    for (const JsonMember& member : document.object(*section)) {
      bodies.push_back(&(functions[member.key] = {member.key, &member.value}));
      parser.declare_signature(*bodies.back());
    }
  }
  parser.parse_body(top, "outputs");
  for (Block* body : bodies) parser.parse_body(*body, "out");
  bodies.push_back(&top);
  check_calls(document, bodies);
}

void check_expanded_size(const JsonDocument& document, int64_t nodes, TextPosition position) {
  if (nodes > kMaxExpandedNodes)
    document.fail_at(position,
                     cat("the graph expands to more than the limit of ", kMaxExpandedNodes, " nodes"));
}

}  // namespace toposc::frontend
