#include "onnx/draft.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "ops/registry.h"
#include "reference/interpreter.h"

namespace toposc::onnx {
namespace {

constexpr int64_t kMaxInlineElements = 64;
constexpr int64_t kMaxFoldedElements = int64_t{1} << 12;
constexpr int64_t kMaxEvaluatedElements = int64_t{1} << 24;

bool is_random(std::string_view op) {
  constexpr std::array<std::string_view, 5> kRandom = {"uniform", "normal", "bernoulli", "categorical",
                                                       "dropout"};
  return std::ranges::find(kRandom, op) != kRandom.end();
}

}  // namespace

DraftNode& Term::node() const {
  ensure(draft_ != nullptr, "an absent term is not read");
  return draft_->node(id_);
}

const Type& Term::type() const { return node().type; }

int Term::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail("there is no axis ", axis, " in ", type());
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

bool Term::is(std::string_view op) const { return *this && node().op != nullptr && node().op->name == op; }

Term Term::operator[](size_t operand) const {
  return *this && operand < node().operands.size() ? node().operands[operand] : Term();
}

std::optional<Scalar> uniform_value(const Tensor& tensor) {
  if (tensor.count() == 0) return std::nullopt;
  const size_t size = size_of(tensor.dtype());
  if (std::memcmp(tensor.data(), tensor.data() + size, tensor.bytes().size() - size) != 0)
    return std::nullopt;
  return tensor.at(0);
}

Term Draft::add(DraftNode node) {
  if (!node.is_variable()) node.body = current_body_;
  nodes_.push_back(std::move(node));
  return {*this, size() - 1};
}

void Draft::declare(DraftNode& node) {
  node.scratch = builder_.declare({.name = node.name}, node.type);
  variables_.resize(graph_.variables.size());
  if (node.value) variables_.back() = *node.value;
}

Term Draft::input(const std::string& name, const Type& type) {
  DraftNode node{
      .kind = DraftNode::Kind::Input, .name = name, .type = type, .dependence = Dependence::Inputs};
  declare(node);
  return add(std::move(node));
}

int Draft::add_body(size_t carries) {
  bodies_.push_back({current_body_, carries});
  return body_count() - 1;
}

Term Draft::opaque(DraftNode::Kind kind, const Type& type) {
  DraftNode node{.kind = kind, .type = type, .dependence = Dependence::Inputs};
  declare(node);
  return add(std::move(node));
}

Term Draft::weight(DraftNode::Kind kind, const std::string& name, const Tensor& tensor) {
  DraftNode node{.kind = kind,
                 .name = name,
                 .type = tensor.type(),
                 .value = tensor,
                 .dependence = kind == DraftNode::Kind::Frozen ? Dependence::Literals : Dependence::Weights};
  node.largest = tensor.count();
  declare(node);
  return add(std::move(node));
}

Term Draft::constant(const Tensor& tensor) {
  if (tensor.count() == 0) return full(tensor.shape(), Scalar::integer(tensor.dtype(), 0));
  const std::optional<Scalar> uniform = tensor.count() > 1 ? uniform_value(tensor) : std::nullopt;
  if (!uniform && tensor.count() > kMaxInlineElements) return weight(DraftNode::Kind::Frozen, "", tensor);
  const Term term = uniform ? full(tensor.shape(), *uniform)
                            : call_unfolded("const", {}, {{"dtype", tensor.dtype()}, {"value", tensor}});
  term.node().value = tensor;
  return term;
}

Term Draft::full(const Shape& shape, Scalar value) {
  if (element_count(shape) == 1) return constant(Tensor::filled(shape, value));
  return call_unfolded("const", {},
                       {{"dtype", value.dtype()}, {"value", Tensor::filled({}, value)}, {"shape", shape}});
}

Term Draft::call_unfolded(std::string_view op, Terms operands, Attributes attributes) {
  while (!operands.empty() && !operands.back()) operands.pop_back();
  DraftNode node{.op = lang::find_op(op),
                 .dependence = is_random(op) ? Dependence::Inputs : Dependence::Literals};
  ensure(node.op != nullptr, "the importer calls only ops that exist");
  std::vector<lang::Operand> values;
  for (const Term operand : operands) {
    values.emplace_back(operand ? operand.node().scratch : lang::Value());
    if (!operand) continue;
    node.dependence = std::max(node.dependence, operand.node().dependence);
    node.largest = std::max(node.largest, operand.node().largest);
  }
  node.scratch = builder_.call(*node.op, values, attributes);
  node.type = node.scratch.type();
  node.largest = std::max(node.largest, node.type.count());
  node.operands = std::move(operands);
  node.attributes = std::move(attributes);
  return add(std::move(node));
}

Term Draft::call(std::string_view op, Terms operands, Attributes attributes) {
  const Term term = call_unfolded(op, std::move(operands), std::move(attributes));
  const DraftNode& node = term.node();
  if (node.dependence != Dependence::Literals || term.count() != 1 || node.largest > kMaxFoldedElements) {
    return term;
  }
  const std::optional<Tensor> value = evaluate(term);
  return value ? constant(*value) : term;
}

void Draft::make_parameter(Term term) {
  DraftNode& node = term.node();
  if (!node.is_initializer || node.kind != DraftNode::Kind::Call || !is_float(term.dtype())) return;
  node.kind = DraftNode::Kind::Parameter;
  node.dependence = Dependence::Weights;
  node.op = nullptr;
  node.attributes.clear();
}

std::optional<Tensor> Draft::evaluate(Term term) {
  DraftNode& node = term.node();
  if (node.value || node.dependence == Dependence::Inputs || node.largest > kMaxEvaluatedElements) {
    return node.value;
  }
  node.value = reference::evaluate(graph_, node.scratch.id(), [&](int index) { return variables_[index]; });
  node.scratch = builder_.constant(*node.value);
  return node.value;
}

std::vector<int> Draft::count_uses(const std::vector<NamedTerm>& outputs) {
  std::vector<int> uses(nodes_.size());
  Terms pending;
  for (const NamedTerm& output : outputs) pending.push_back(output.term);
  while (!pending.empty()) {
    const Term term = pending.back();
    pending.pop_back();
    if (!term || uses[term.id()]++ > 0) continue;
    pending.insert(pending.end(), term.node().operands.begin(), term.node().operands.end());
  }
  return uses;
}

}  // namespace toposc::onnx
