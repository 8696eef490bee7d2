#include <sstream>

#include "ops/registry.h"

namespace toposc::lang {
namespace {

struct DefaultPrinter {
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(const std::string& value) const { return cat('"', value, '"'); }
  std::string operator()(DType value) const { return cat('"', value, '"'); }
  std::string operator()(const Tensor& value) const { return cat(value.type()); }
  template <typename Number>
  std::string operator()(const std::vector<Number>& list) const {
    return list.size() == 1 ? cat(list.front()) : cat("[", join(list), "]");
  }
  template <typename Number>
  std::string operator()(Number value) const {
    return cat(value);
  }
};

std::string operands_cell(const Op& op) {
  std::vector<std::string> names;
  for (const OperandSpec& spec : op.operands) {
    const bool is_optional = spec.count == OperandSpec::Count::Optional;
    names.push_back(is_optional ? cat("[", spec.name, "]")
                                : cat(spec.name, spec.count == OperandSpec::Count::Many ? "..." : ""));
  }
  if (names.empty()) return "";
  return cat("`", join(names), "`", op.domain == Domain::Any ? "" : cat(": ", describe(op.domain)));
}

std::string attribute_text(const AttributeSpec& spec) {
  if (!spec.choices.empty()) return cat("`", spec.name, "`: `", join(spec.choices, "`, `"), "`");
  if (spec.fallback) return cat("`", spec.name, "=", std::visit(DefaultPrinter(), *spec.fallback), "`");
  return cat("`", spec.name, "`: ", describe(spec.kind), spec.required ? "" : ", optional");
}

}  // namespace

std::string op_reference() {
  std::ostringstream page;
  for (const OpFamily& family : op_families()) {
    page << "\n## " << family.title << "\n\n| Op | Operands | Attributes | Result |\n|---|---|---|---|\n";
    for (const Op& op : family.ops) {
      std::vector<std::string> attributes;
      attributes.reserve(op.attributes.size());
      for (const AttributeSpec& spec : op.attributes) attributes.push_back(attribute_text(spec));
      page << "| `" << op.name << "` | " << operands_cell(op) << " | " << join(attributes, "; ") << " | "
           << op.doc << " |\n";
    }
  }
  return std::move(page).str();
}

}  // namespace toposc::lang
