#include "table.h"

#include <fstream>

namespace toposc::testing {
namespace {

template <typename Number>
std::vector<Number> number_list(const Json& json) {
  const JsonDocument& table = case_table();
  std::vector<Number> numbers;
  for (const Json& item : json.as<Json::List>() != nullptr ? table.list(json) : Json::List{json}) {
    numbers.push_back(static_cast<Number>(table.real(item)));
  }
  return numbers;
}

lang::Attribute attribute_of(const Json& json, lang::AttributeKind kind) {
  const JsonDocument& table = case_table();
  switch (kind) {
    case lang::AttributeKind::Bool:
      return table.boolean(json);
    case lang::AttributeKind::Int:
      return table.integer(json);
    case lang::AttributeKind::Float:
      return table.real(json);
    case lang::AttributeKind::Ints:
      return number_list<int64_t>(json);
    case lang::AttributeKind::Floats:
      return number_list<double>(json);
    case lang::AttributeKind::DType:
      return tensor_of(table.string(json) + "[]").dtype();
    case lang::AttributeKind::Tensor:
      return tensor_of(table.string(json));
    default:
      return table.string(json);
  }
}

}  // namespace

const JsonDocument& case_table() {
  static const JsonDocument kTable(std::make_shared<const SourceFile>(
      SourceFile{"cases.json", cat(std::ifstream(TOPOSC_SOURCE_DIR "/tests/ops/cases.json").rdbuf())}));
  return kTable;
}

std::vector<Row> table_rows() {
  const Json::List& rows = case_table().list(case_table().root());
  return {rows.begin(), rows.end()};
}

std::string Row::place() const { return cat("cases.json:", json_.position.line, ": ", text("op")); }

std::string Row::text(std::string_view key) const {
  const Json* found = json_.find(key);
  return found != nullptr ? case_table().string(*found) : "";
}

TableCall Row::prepare(Model& model) {
  if (!text("x").empty()) x_ = input_of(text("x"), model);
  return call_of(json_, model);
}

lang::Value Row::build(Model& model) {
  const TableCall call = prepare(model);
  return model.op(call.op, call.operands, call.attributes);
}

TableCall Row::call_of(const Json& call, Model& model) {
  const JsonDocument& table = case_table();
  TableCall spelled{table.string(table.member(call, "op"))};
  for (const Json& operand : table.list(table.member(call, "in")))
    spelled.operands.push_back(operand_of(operand, model));
  const lang::Op* op = lang::find_op(spelled.op);
  ensure(op != nullptr, "a row names an op");
  for (const JsonMember& member : table.object(call)) {
    if (const lang::AttributeSpec* spec = op->find_attribute(member.key)) {
      spelled.attributes[member.key] = attribute_of(member.value, spec->kind);
    }
  }
  return spelled;
}

lang::Operand Row::operand_of(const Json& operand, Model& model) {
  if (operand.is_number()) return case_table().real(operand);
  if (const auto* text = operand.as<std::string>()) return *text == "x" ? x_ : input_of(*text, model);
  if (operand.as<Json::Object>() == nullptr) return {};
  const TableCall call = call_of(operand, model);
  return model.op(call.op, call.operands, call.attributes);
}

lang::Value Row::input_of(const std::string& text, Model& model) {
  const lang::Value input = model.input(text);
  is_on_an_edge_ |= is_float(input.dtype()) && text.find('=') != std::string::npos;
  return input;
}

}  // namespace toposc::testing
