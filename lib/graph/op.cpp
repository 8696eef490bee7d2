#include "graph/op.h"

#include <algorithm>
#include <array>

#include "graph/algebra.h"

namespace toposc::lang {
namespace {

using OperandKind = OperandSpec::Kind;

bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Numbers:
      return dtype != DType::Bool;
    case Domain::Floats:
      return is_float(dtype);
    case Domain::Integers:
      return is_integer(dtype);
    case Domain::Bits:
      return !is_float(dtype);
    default:
      return true;
  }
}

const OperandSpec& spec_at(const Op& op, size_t index) {
  return op.operands[std::min(index, op.operands.size() - 1)];
}

void check_operand_count(const Op& op, const std::vector<Operand>& operands) {
  std::vector<std::string> names;
  bool fits = operands.size() <= op.operands.size() ||
              (!op.operands.empty() && op.operands.back().count == OperandSpec::Count::Many);
  for (const OperandSpec& spec : op.operands) {
    const bool optional = spec.count == OperandSpec::Count::Optional;
    fits &= optional || names.size() < operands.size();
    names.push_back(optional ? cat("optionally ", spec.name)
                             : cat(spec.name, spec.count == OperandSpec::Count::Many ? "..." : ""));
  }
  if (!fits) {
    fail(op.name, " expects ", names.empty() ? "no operands" : cat("the operands (", join(names), ")"),
         ", found ", operands.size());
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const OperandSpec& spec = spec_at(op, i);
    if (!operands[i].value && !operands[i].number && spec.count != OperandSpec::Count::Optional) {
      fail(op.name, " needs its operand '", spec.name, "'");
    }
  }
}

DType data_dtype(const Op& op, const std::vector<Operand>& operands) {
  Value first;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value value = operands[i].value;
    if (!value || spec_at(op, i).kind != OperandKind::Data) continue;
    if (!first) first = value;
    if (value.dtype() != first.dtype()) {
      fail(op.name, " expects operands of one dtype, found ", first.type(), " and ", value.type(),
           "; cast one of them");
    }
  }
  if (!first) return accepts(op.domain, DType::F32) ? DType::F32 : DType::I64;
  if (!accepts(op.domain, first.dtype())) {
    fail(op.name, " expects ", describe(op.domain), ", found ", first.type(), "; cast it first");
  }
  return first.dtype();
}

Scalar literal_as(Scalar number, DType dtype) {
  const Scalar converted = number.cast(dtype);
  if (!is_float(dtype) && converted.as_real() != number.as_real()) {
    fail("the number ", number, " takes the dtype ", dtype, " here, which cannot hold it");
  }
  return converted;
}

Value typed_operand(Builder& builder, const Op& op, const OperandSpec& spec, const Operand& operand,
                    DType dtype) {
  if (spec.kind == OperandKind::Index) dtype = DType::I64;
  if (spec.kind == OperandKind::Condition) dtype = DType::Bool;
  if (operand.number) return builder.scalar(literal_as(*operand.number, dtype));
  const Value value = operand.value;
  if (value && spec.kind == OperandKind::Index && !is_integer(value.dtype())) {
    fail(op.name, " expects '", spec.name, "' to be integers, found ", value.type());
  }
  if (value && spec.kind == OperandKind::Condition && value.dtype() != DType::Bool) {
    fail(op.name, " expects '", spec.name, "' to be bool, found ", value.type());
  }
  return value;
}

void convert_attribute(const Op& op, const AttributeSpec& spec, Attribute& value) {
  using enum AttributeKind;
  const auto is = [&](AttributeKind kind) { return value.index() == static_cast<size_t>(kind); };
  if (is(Int) && (spec.kind == Float || spec.kind == Floats)) {
    value = static_cast<double>(std::get<int64_t>(value));
  }
  if (is(Int) && spec.kind == Ints) value = lang::Ints{std::get<int64_t>(value)};
  if (is(Float) && spec.kind == Floats) value = lang::Floats{std::get<double>(value)};
  if (!is(spec.kind)) {
    fail(op.name, " expects '", spec.name, "' to be ", describe(spec.kind), ", found ",
         describe(static_cast<AttributeKind>(value.index())));
  }
  if (!spec.choices.empty() && std::ranges::count(spec.choices, std::get<std::string>(value)) == 0) {
    fail(op.name, " expects '", spec.name, "' to be one of ", join(spec.choices), ", found '",
         std::get<std::string>(value), "'");
  }
}

Attributes completed(const Op& op, Attributes attributes) {
  for (auto& [name, value] : attributes) {
    const AttributeSpec* spec = op.find_attribute(name);
    if (spec == nullptr) fail(op.name, " has no attribute '", name, "'");
    convert_attribute(op, *spec, value);
  }
  for (const AttributeSpec& spec : op.attributes) {
    if (attributes.contains(spec.name)) continue;
    if (spec.required) fail(op.name, " needs the attribute '", spec.name, "', ", describe(spec.kind));
    if (spec.fallback) attributes.emplace(spec.name, *spec.fallback);
  }
  return attributes;
}

}  // namespace

std::string_view describe(AttributeKind kind) {
  constexpr std::array kWords = {"true or false",      "an integer",        "a number", "a string",
                                 "a list of integers", "a list of numbers", "a dtype",  "a tensor"};
  return kWords[static_cast<size_t>(kind)];
}

std::string_view describe(Domain domain) {
  constexpr std::array kWords = {"any dtype", "integers or floats", "floats", "integers",
                                 "integers or bools"};
  return kWords[static_cast<size_t>(domain)];
}

const AttributeSpec* Op::find_attribute(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &AttributeSpec::name);
  return found != attributes.end() ? &*found : nullptr;
}

void for_each_reference(Node& node, const std::function<void(NodeId&)>& visit) {
  for (NodeId& input : node.inputs) visit(input);
  auto* composite = std::get_if<primitive::Composite>(&node.primitive);
  if (composite == nullptr) return;
  visit(composite->result);
  auto call = std::make_shared<OpCall>(*node.call);
  for (NodeId& saved : call->saved) visit(saved);
  node.call = std::move(call);
}

Call::Call(Builder& builder, const Op& op, const std::vector<Operand>& operands, Attributes attributes)
    : builder_(&builder), record_{.op = &op, .attributes = completed(op, std::move(attributes))} {
  check_operand_count(op, operands);
  const DType dtype = data_dtype(op, operands);
  // A bare number beside f16 keeps the precision that the arithmetic has.
  const bool computes = op.domain == Domain::Numbers || op.domain == Domain::Floats;
  for (size_t i = 0; i < operands.size(); ++i) {
    operands_.push_back(
        typed_operand(builder, op, spec_at(op, i), operands[i], computes ? widened(dtype) : dtype));
  }
}

Call::Call(Value composite) : builder_(&composite.builder()), result_(composite) {
  const Node& node = builder_->graph().nodes[composite.id()];
  record_ = *node.call;
  auto input = node.inputs.begin();
  for (const bool given : record_.given) operands_.push_back(given ? builder_->value(*input++) : Value());
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = attributes().find(name);
  ensure(found != attributes().end(), "an op reads only attributes that are present");
  return found->second;
}

void Call::save(const Values& values) {
  for (const Value value : values) record_.saved.push_back(value.id());
}

// Gives the dtype that a result in f32 is to be rounded to.
DType Call::widen_operands() {
  const Op& op = *record_.op;
  DType stored = DType::F32;
  if (op.domain != Domain::Numbers && op.domain != Domain::Floats) return stored;
  for (size_t i = 0; i < operands_.size(); ++i) {
    Value& operand = operands_[i];
    if (!operand || spec_at(op, i).kind != OperandKind::Data || !is_narrow_float(operand.dtype())) continue;
    stored = operand.dtype();
    operand = cast(operand, DType::F32);
  }
  return stored;
}

Value Call::expand() && {
  const DType stored = widen_operands();
  const Value result = record_.op->expand(*this);
  Values inputs;
  for (const Value operand : operands_) {
    record_.given.push_back(static_cast<bool>(operand));
    if (operand) inputs.push_back(operand);
  }
  const Value composite = builder_->add(primitive::Composite{result.id()}, inputs, result.type());
  builder_->graph().nodes.back().call = std::make_shared<const OpCall>(std::move(record_));
  return composite.dtype() == DType::F32 ? cast(composite, stored) : composite;
}

}  // namespace toposc::lang
