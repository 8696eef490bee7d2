#include "frontend/elaborator.h"

#include <algorithm>

#include "base/suggest.h"
#include "frontend/initializer.h"
#include "frontend/literal.h"

namespace toposc::frontend {
namespace {

std::string describe_operands(const std::vector<Operand>& operands) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> parts;
  for (const Operand& operand : std::span(operands).first(std::min(operands.size(), kMostShown))) {
    if (operand.value) parts.push_back(cat(operand.value.type()));
    if (operand.number) parts.push_back(cat(*operand.number));
  }
  return cat(join(parts), operands.size() > kMostShown ? ", ..." : "");
}

}  // namespace

Elaborator::Elaborator(const JsonDocument& document, const GraphOptions& options, BuiltGraph& built)
    : document_(document),
      options_(options),
      built_(built),
      builder_(built.graph),
      file_sizes_(Sizes::of_file(document, options.dims)) {
  if (options.rebatch) rebatcher_.emplace(*options.rebatch);
}

Values Elaborator::expand(const Block& top) {
  names_.reserve(top.definitions.size());
  Frame frame{top, file_sizes_};
  Values outputs;
  for (const Operand& output : expand_block(frame)) outputs.push_back(output.value);
  return outputs;
}

Value Elaborator::find(const std::string& name) {
  const auto found = names_.find(name);
  return found != names_.end() ? builder_.value(found->second) : Value();
}

Value Elaborator::named(const std::string& name, TextPosition position) {
  if (const Value value = find(name)) return value;
  if (names_.contains(name))
    document_.fail_at(position, cat("'", name, "' has a value only inside its scan; list it in \"out\""));
  std::vector<std::string> names;
  names.reserve(names_.size());
  for (const auto& [known, node] : names_) names.push_back(known);
  document_.fail_at(position, cat("unknown name '", name, "'", did_you_mean(name, names)));
}

void Elaborator::bind(const std::string& name, Value value, TextPosition position) {
  const auto [entry, is_new] = names_.emplace(name, value.id());
  if (!is_new && entry->second != kNoNode)
    document_.fail_at(position, cat("two values are named '", name, "'"));
  entry->second = value.id();
  bound_.push_back(&entry->first);
}

Value Elaborator::within(Origin origin, const std::function<Value()>& action) {
  const int index = builder_.begin(std::move(origin));
  try {
    const Value value = action();
    builder_.resume(index);
    return builder_.finish(value);
  } catch (const Error& error) {
    const Origin& failed = built_.graph.origins[index];
    if (error.location.file) throw;
    throw Error(cat("in '", failed.name, "': ", error.what()), failed.location);
  }
}

void Elaborator::count_nodes(int64_t count, TextPosition position) {
  expanded_ += count;
  check_expanded_size(document_, expanded_, position);
}

Elaborator::Operands Elaborator::expand_block(Frame& frame) {
  const Block& block = frame.block;
  frame.values.resize(block.definitions.size());
  count_nodes(std::ssize(block.definitions), block.json->position);
  const Expression& first_result = block.results.front();
  for (const int index : block.order) {
    const Definition& definition = block.definitions[index];
    if (definition.kind == Definition::Kind::Argument) continue;
    const std::string name = frame.prefix + std::string(definition.name);
    const bool is_result = !frame.result_name.empty() && first_result.kind == Expression::Kind::Local &&
                           first_result.definition == index;
    Owner owner{is_result ? frame.result_name : name};
    const Value value = definition.kind == Definition::Kind::Node && definition.expression
                            ? node(frame, *definition.expression, name, owner.name, owner)
                            : declare(frame, definition);
    frame.values[index] = value;
    bind(name, value, definition.position);
  }
  for (int index = 0; index < std::ssize(block.definitions); ++index) expand_next(frame, index);
  Operands results;
  Owner nobody;
  for (const Expression& result : block.results) results.push_back(operand(frame, result, nobody));
  return results;
}

void Elaborator::expand_next(Frame& frame, int state) {
  const Definition& definition = frame.block.definitions[state];
  if (definition.kind != Definition::Kind::State || !definition.expression) return;
  const Value variable = frame.values[state].value;
  Owner owner{frame.prefix + std::string(definition.name)};
  const Json& json = *definition.expression->json;
  const Operand next = operand(frame, *definition.expression, owner);
  const auto fill = [&] {
    return builder_.full(variable.shape(), read_scalar(frame.sizes, json, variable.dtype()));
  };
  const Value value = next.value
                          ? next.value
                          : within({owner.name + "/next", "const", document_.locate(json.position)}, fill);
  try {
    builder_.set_next(variable, value);
  } catch (const Error& error) {
    document_.fail_at(json.position, error.what());
  }
}

Type Elaborator::declared_type(const Frame& frame, const Definition& definition) const {
  const Json& json = *definition.json;
  const Json* dtype = json.find("dtype");
  const Json* value = json.find("value");
  const bool infers = value != nullptr && json.find("shape") == nullptr;
  Type type{dtype != nullptr ? read_dtype(document_, *dtype) : DType::F32,
            infers ? literal_shape(*value) : read_shape(frame.sizes, document_.member(json, "shape"))};
  if (options_.rebatch && definition.kind == Definition::Kind::Input &&
      options_.rebatch->inputs.contains(std::string(definition.name))) {
    type.shape.at(0) = options_.rebatch->rows;
  }
  return type;
}

Value Elaborator::declare(const Frame& frame, const Definition& definition) {
  const Json& json = *definition.json;
  const Json* value = json.find("value");
  const Json* init = json.find("init");
  if (value != nullptr && init != nullptr)
    document_.fail_at(init->position, "expected 'init' or 'value', found both");
  Variable variable{.name = frame.prefix + std::string(definition.name)};
  const char* kind = "input";
  if (definition.kind == Definition::Kind::Parameter)
    std::tie(variable.role, kind) = std::pair(Role::Parameter, "param");
  if (definition.kind == Definition::Kind::State)
    std::tie(variable.role, kind) = std::pair(Role::State, "state");
  if (const Json* frozen = json.find("frozen")) variable.frozen = document_.boolean(*frozen);
  if (value != nullptr || definition.expression) built_.self_sufficient.insert(variable.name);
  return within({variable.name, kind, document_.locate(definition.position)}, [&] {
    const Type type = declared_type(frame, definition);
    const bool is_batch = options_.rebatch && options_.rebatch->inputs.contains(variable.name);
    if (value != nullptr && !is_batch) variable.initial = read_value(frame.sizes, *value, type);
    if (init != nullptr) variable.initial = read_initializer(frame.sizes, *init, type, variable.name);
    return builder_.declare(std::move(variable), type);
  });
}

Operand Elaborator::operand(Frame& frame, const Expression& expression, Owner& owner) {
  const Json& json = *expression.json;
  switch (expression.kind) {
    case Expression::Kind::Local:
      return frame.values[expression.definition];
    case Expression::Kind::Inner:
      return named(frame.prefix + document_.string(json), json.position);
    case Expression::Kind::Other:
      if (json.as<std::monostate>() != nullptr) return {};
      if (const auto number = as_number(document_, json)) return *number;
      return frame.sizes.integer(json);
    default:
      const std::string& op = document_.string(document_.member(json, "op"));
      const int count = ++owner.nested[op];
      const std::string name = owner.name + "/" + op + (count > 1 ? std::to_string(count) : "");
      count_nodes(1, json.position);
      return node(frame, expression, name, name, owner);
  }
}

Value Elaborator::node(Frame& frame, const Expression& expression, const std::string& name,
                       const std::string& shown_name, Owner& owner) {
  const TextPosition position = expression.json->position;
  if (++depth_ > kMaxExpansionDepth) {
    document_.fail_at(position, cat("nodes and calls nest deeper than the limit of ", kMaxExpansionDepth));
  }
  Operands operands;
  for (const Expression& each : expression.operands) operands.push_back(operand(frame, each, owner));
  Value value;
  if (expression.kind == Expression::Kind::Call) {
    value = call(frame, expression, name, shown_name, std::move(operands));
  } else if (expression.kind == Expression::Kind::Scan) {
    value = within({shown_name, "scan", document_.locate(position)},
                   [&] { return scan(frame, expression, name, operands); });
  } else {
    value = within({shown_name, std::string(expression.op->name), document_.locate(position)},
                   [&] { return apply_op(frame, expression, operands); });
  }
  --depth_;
  return value;
}

Value Elaborator::apply_op(const Frame& frame, const Expression& expression, const Operands& operands) {
  lang::Attributes attributes = read_attributes(frame.sizes, *expression.op, *expression.json);
  if (spells_shape(*expression.op) && attributes.contains("shape")) {
    const Shape operand = !operands.empty() && operands[0].value ? operands[0].value.shape() : Shape();
    auto& target = std::get<lang::Ints>(attributes.at("shape"));
    if (rebatcher_) target = rebatcher_->next(*expression.op, target, operand);
    built_.shaped.push_back(operand);
  }
  try {
    return builder_.call(*expression.op, operands, std::move(attributes));
  } catch (const Error& error) {
    if (operands.empty()) throw;
    throw Error(cat(error.what(), "\nnote: the operands are ", describe_operands(operands)), error.location);
  }
}

}  // namespace toposc::frontend
