#include <sstream>

#include "ops/registry.h"

namespace toposc::lang {
namespace {

constexpr std::string_view kIntroduction =
    R"(<!-- Generated from the op records in lib/ops. The test "the manual's page is current" makes a new copy. -->

# Ops

A node calls an op with its operands in `in` and its attributes beside them:
`{"op": "conv2d", "in": ["x", "w"], "stride": 2}`. toposc-graph(7) describes the file, and `scan`.

- Operands in brackets are optional, and `null` skips one. Attributes are shown with their defaults; of several
  choices, the first is the default. One integer may stand for a list.
- Operands broadcast as in NumPy. Apart from indices and conditions they share one dtype, which a bare number takes.
- Negative axes and indices count from the end. An index out of range, or an integer division by zero, fails the step.
- A tensor has at most 32 axes and 2^44 elements, and may have none. A graph expands to at most 10 million primitives.
- Integers wrap. f16 and bf16 are computed in f32, and each op rounds its result once.
- NaN and infinity propagate as in NumPy. A cotangent of zero stays zero through a derivative that is not
  finite, so the branch that `where` did not take cannot spoil a gradient.
)";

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
  page << kIntroduction;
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
