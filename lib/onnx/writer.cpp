#include "onnx/writer.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "graph/algebra.h"
#include "io/json.h"
#include "onnx/scan.h"
#include "onnx/terms.h"

namespace toposc::onnx {
namespace {

using NodeKind = DraftNode::Kind;

constexpr size_t kMaxNestedText = 160;

std::string json_list(const Strings& items) { return "[" + join(items) + "]"; }

std::string json_tensor(const Tensor& tensor, size_t axis, int64_t& next) {
  if (axis == tensor.shape().size()) return json_scalar(tensor.at(next++));
  Strings items;
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) items.push_back(json_tensor(tensor, axis + 1, next));
  return json_list(items);
}

// ONNX's attributes are f32, so 1e-05 reads better than 9.99999974738e-06, and means the same outside f64.
std::string json_attribute_real(double value, DType dtype) {
  const Scalar single = Scalar::real(DType::F32, value);
  const bool shortens = is_float(dtype) && dtype != DType::F64 && single.as_real() == value;
  return shortens ? json_scalar(single) : json_real(value);
}

std::string json_attribute(std::string_view key, const lang::Attribute& attribute, DType dtype) {
  if (const auto* flag = std::get_if<bool>(&attribute)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&attribute)) return json_attribute_real(*real, dtype);
  if (const auto* text = std::get_if<std::string>(&attribute)) return json_string(*text);
  if (const auto* named = std::get_if<DType>(&attribute)) return json_string(name_of(*named));
  if (const auto* integers = std::get_if<Ints>(&attribute)) {
    return integers->size() == 1 && key != "shape" ? join(*integers) : to_string(*integers);
  }
  if (const auto* reals = std::get_if<Floats>(&attribute)) {
    Strings items;
    for (const double real : *reals) items.push_back(json_real(real));
    return json_list(items);
  }
  int64_t next = 0;
  return json_tensor(std::get<Tensor>(attribute), 0, next);
}

bool is_data_operand(const DraftNode& node, size_t index) {
  const auto& specs = node.op->operands;
  return specs[std::min(index, specs.size() - 1)].kind == lang::OperandSpec::Kind::Data;
}

// Whether it can be written as a number, given another operand to take its dtype from.
bool is_plain_number(Term term) {
  const std::optional<double> number = literal_number(term);
  return number && std::isfinite(*number) && term.rank() == 0 && term.dtype() != DType::Bool;
}

std::string json_identity(const std::string& operand) {
  return cat(R"({"op": "identity", "in": [)", operand, "]}");
}

std::string json_section(std::string_view key, const Strings& lines) {
  return cat("  \"", key, "\": {", lines.empty() ? "" : "\n    ", join(lines, ",\n    "), "\n  },\n");
}

class GraphWriter {
 public:
  GraphWriter(Draft& draft, const std::vector<NamedTerm>& outputs)
      : draft_(draft),
        uses_(draft.count_uses(outputs)),
        captures_(find_captures(draft, uses_)),
        needs_name_(draft.size()),
        spellings_(draft.size()),
        names_(draft.size()),
        nodes_(draft.body_count()) {
    for (const Terms& captured : captures_) {
      for (const Term term : captured) needs_name_[term.id()] = true;
    }
    for (int id = 0; id < draft.size(); ++id) {
      if (draft.node(id).kind == NodeKind::Input) give_name(id, draft.node(id).name);
    }
    for (const auto& [name, term] : outputs) {
      if (std::ranges::find(outputs_, json_string(name)) != outputs_.end()) continue;
      outputs_.push_back(json_string(name));
      const bool is_free = !term.node().is_variable() || term.node().name == name;
      if (names_[term.id()].empty() && is_free) give_name(term.id(), name);
      if (names_[term.id()] != name) aliases_.push_back({unique(name), term});
    }
  }

  Written write(const std::string& name, const std::string& weights_file) {
    // Variables first, so that no node takes a weight's name.
    for (int id = 0; id < draft_.size(); ++id) {
      const DraftNode& node = draft_.node(id);
      if (node.kind == NodeKind::Input || (node.is_variable() && uses_[id] > 0)) write_variable(id);
    }
    for (int id = 0; id < draft_.size(); ++id) {
      if (uses_[id] > 0) write_with_operands({draft_, id});
    }
    for (const auto& [alias, term] : aliases_) {
      nodes_[0].push_back(cat(json_string(alias), ": ", json_identity(spellings_[term.id()])));
    }
    std::string text = cat("{\n  \"toposc\": 1,\n  \"name\": ", json_string(name), ",\n");
    if (!weights_file.empty() && !weights_.empty())
      text += cat("  \"weights\": ", json_string(weights_file), ",\n");
    if (!inputs_.empty()) text += json_section("inputs", inputs_);
    if (!params_.empty()) text += json_section("params", params_);
    if (!state_.empty()) text += json_section("state", state_);
    if (!functions_.empty()) text += json_section("functions", functions_);
    text += cat(json_section("nodes", nodes_[0]), "  \"outputs\": ", json_list(outputs_), "\n}\n");
    return {std::move(text), std::move(weights_)};
  }

 private:
  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = cat(wanted, "_", ++suffixes_[wanted]);
    return name;
  }

  void give_name(int id, const std::string& wanted) {
    if (names_[id].empty()) names_[id] = unique(wanted);
  }

  void write_variable(int id) {
    const DraftNode& node = draft_.node(id);
    spell_by_name(id, "constant");
    const std::string line =
        cat(spellings_[id], ": {",
            node.type.dtype == DType::F32 ? "" : cat(R"("dtype": ")", node.type.dtype, "\", "),
            "\"shape\": ", to_string(node.type.shape),
            node.kind == NodeKind::Frozen ? ", \"frozen\": true}" : "}");
    if (node.kind == NodeKind::Input) return inputs_.push_back(line);
    (node.kind == NodeKind::State ? state_ : params_).push_back(line);
    if (node.value) weights_.push_back({names_[id], *node.value});
  }

  // A rewrite may have given a node operands that were added after it.
  void write_with_operands(Term root) {
    const auto is_pending = [&](Term term) { return term && spellings_[term.id()].empty(); };
    for (Terms pending{root}; !pending.empty();) {
      const Term term = pending.back();
      const size_t before = pending.size();
      std::ranges::copy_if(term.node().operands, std::back_inserter(pending), is_pending);
      if (pending.size() > before) continue;
      if (is_pending(term)) write_node(term);
      pending.pop_back();
    }
  }

  void write_node(Term term) {
    const DraftNode& node = term.node();
    const int id = term.id();
    if (node.kind == NodeKind::Argument) return spell_by_name(id, "argument");
    if (node.kind == NodeKind::Scan) return define(id, "loop", json_scan(node));
    std::string text = node.kind == NodeKind::Result ? json_result(node) : json_call(node);
    const bool is_minor = literal_number(term) ||
                          (node.name.empty() && uses_[id] == 1 && !needs_name_[id] && !term.is("identity"));
    if (names_[id].empty() && is_minor && text.size() <= kMaxNestedText) {
      spellings_[id] = std::move(text);
    } else {
      define(id, node.op != nullptr ? node.op->name : "result", text);
    }
  }

  void spell_by_name(int id, std::string_view fallback) {
    const std::string& own = draft_.node(id).name;
    give_name(id, own.empty() ? std::string(fallback) : own);
    spellings_[id] = json_string(names_[id]);
  }

  void define(int id, std::string_view fallback_name, const std::string& text) {
    spell_by_name(id, fallback_name);
    nodes_[draft_.node(id).body].push_back(spellings_[id] + ": " + text);
  }

  std::string json_spellings(const Terms& terms) const {
    Strings items;
    for (const Term term : terms) items.push_back(spellings_[term.id()]);
    return json_list(items);
  }

  // Writes the function that is its body, too.
  std::string json_scan(const DraftNode& node) {
    const Body& body = draft_.body(node.index);
    Terms captured = captures_[node.index];
    std::erase_if(captured, [&](Term number) { return names_[number.id()].empty(); });
    for (const Term argument : body.arguments) spell_by_name(argument.id(), "argument");
    const auto results = node.operands.begin() + std::ssize(body.arguments);
    const std::string function = json_string(cat("body", functions_.size()));
    functions_.push_back(cat(function, ": {\"in\": ", json_spellings(lang::joined(body.arguments, captured)),
                             ", \"out\": ", json_spellings({results, node.operands.end()}),
                             ", \"nodes\": {\n      ", join(nodes_[node.index], ",\n      "), "\n    }}"));
    return cat(R"({"op": "scan", "function": )", function,
               ", \"in\": ", json_spellings(lang::joined({node.operands.begin(), results}, captured)),
               ", \"carries\": ", body.carries, ", \"sequences\": ", body.arguments.size() - body.carries,
               "}");
  }

  std::string json_result(const DraftNode& node) const {
    const Term loop = node.operands[0];
    const Body& body = draft_.body(loop.node().index);
    const std::string& inner = names_[loop[body.arguments.size() + node.index].id()];
    return json_identity(
        json_string(cat(names_[loop.id()], node.index < body.carries ? ".last." : ".", inner)));
  }

  std::string json_call(const DraftNode& node) const {
    std::string text = cat(R"({"op": ")", node.op->name, "\"");
    if (!node.operands.empty()) text += ", \"in\": " + json_operands(node);
    for (const lang::AttributeSpec& spec : node.op->attributes) {
      const auto found = node.attributes.find(spec.name);
      if (found == node.attributes.end()) continue;
      const std::string value = json_attribute(spec.name, found->second, node.type.dtype);
      if (spec.fallback && value == json_attribute(spec.name, *spec.fallback, node.type.dtype)) continue;
      text += cat(", \"", spec.name, "\": ", value);
    }
    return text + "}";
  }

  std::string json_operands(const DraftNode& node) const {
    bool is_typed = false;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      is_typed |= node.operands[i] && is_data_operand(node, i) && !is_plain_number(node.operands[i]);
    }
    Strings items;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Term operand = node.operands[i];
      if (is_typed && is_data_operand(node, i) && is_plain_number(operand)) {
        items.push_back(json_scalar(operand.node().attribute("value", Tensor()).at(0)));
      } else {
        items.push_back(operand ? spellings_[operand.id()] : "null");
      }
    }
    return json_list(items);
  }

  Draft& draft_;
  std::vector<int> uses_;
  std::vector<Terms> captures_;  // By body.
  std::vector<bool> needs_name_;
  Strings spellings_;  // Of each node that has been written, as an operand.
  Strings names_;
  std::unordered_set<std::string> taken_ = {""};
  std::unordered_map<std::string, int> suffixes_;
  std::vector<NamedTerm> aliases_;
  std::vector<Strings> nodes_;  // By body.
  Strings inputs_, params_, state_, functions_, outputs_;
  std::vector<NamedTensor> weights_;
};

}  // namespace

Written write_graph(Draft& draft, const std::vector<NamedTerm>& outputs, const std::string& name,
                    const std::string& weights_file) {
  return GraphWriter(draft, outputs).write(name, weights_file);
}

}  // namespace toposc::onnx
