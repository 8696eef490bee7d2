#include "graph/builder.h"

#include "graph/algebra.h"

namespace toposc::lang {

const Node& Value::node() const { return builder_->graph().nodes[id_]; }

int Builder::begin(Origin origin) {
  graph_.origins.push_back(std::move(origin));
  return origin_ = static_cast<int>(graph_.origins.size()) - 1;
}

Value Builder::finish(Value value) {
  graph_.origins[origin_].node = value.id();
  return value;
}

Value Builder::declare(Variable variable, Type type) {
  const Value source = add(primitive::Source{static_cast<int>(graph_.variables.size())}, {}, std::move(type));
  variable.node = source.id();
  graph_.variables.push_back(std::move(variable));
  return source;
}

Variable* Builder::variable_of(Value value) const {
  const auto* source = graph_.nodes[graph_.resolve(value.id())].as<primitive::Source>();
  return source != nullptr ? &graph_.variables[source->variable] : nullptr;
}

void Builder::set_next(Value variable, Value next) const {
  Variable* updated = variable_of(variable);
  ensure(updated != nullptr, "only a variable has a next value");
  if (next.type() != variable.type()) {
    fail("expected the next value of '", updated->name, "' to be ", variable.type(), ", found ", next.type());
  }
  updated->next = next.id();
}

void Builder::output(std::string name, Value value) const {
  graph_.outputs.push_back({std::move(name), value.id()});
}

Value Builder::call(const Op& op, const std::vector<Operand>& operands, Attributes attributes) {
  return Call(*this, op, operands, std::move(attributes)).expand();
}

Value Builder::add(Primitive primitive, const Values& inputs, Type type) {
  if (type.rank() > kMaxRank) fail("a tensor may have at most ", kMaxRank, " axes, found ", type.rank());
  if (std::ssize(graph_.nodes) >= kMaxNodes)
    fail("the graph expands to more than ", kMaxNodes, " primitives");
  element_count(type.shape);
  Node node{.primitive = std::move(primitive), .type = std::move(type), .origin = origin_};
  for (const Value input : inputs) node.inputs.push_back(input.id());
  graph_.nodes.push_back(std::move(node));
  return value(static_cast<NodeId>(graph_.nodes.size()) - 1);
}

Value Builder::constant(Tensor tensor) {
  Type type = tensor.type();
  return add(primitive::Constant{std::move(tensor)}, {}, std::move(type));
}

Value Builder::scalar(Scalar value) { return constant(Tensor::filled({}, value)); }

Value Builder::full(const Shape& shape, Scalar value) { return spread(scalar(value), shape, {}); }

Value Builder::iota(int64_t size, DType dtype) { return add(primitive::Iota{}, {}, {dtype, {size}}); }

}  // namespace toposc::lang
