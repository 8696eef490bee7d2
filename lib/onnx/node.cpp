#include "onnx/node.h"

#include <algorithm>

namespace toposc::onnx {

Term tensor_of(const Binding& binding) {
  if (std::holds_alternative<Missing>(binding)) throw MissingInput();
  if (std::holds_alternative<Terms>(binding)) fail("expected a tensor, found a sequence");
  return std::get<Term>(binding);
}

Ints integers_of(const Tensor& tensor) {
  Ints values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.at(i).cast(DType::I64).as_integer();
  return values;
}

int64_t checked_size(int64_t value, std::string_view what, int64_t least) {
  if (value < least || value > kMaxElements)
    fail("expected ", what, " from ", least, " to 2^44, found ", value);
  return value;
}

Term Node::optional(size_t index) const { return index < inputs.size() ? tensor_of(inputs[index]) : Term(); }

Term Node::operator[](size_t index) const {
  const Term term = optional(index);
  if (!term) fail("its input number ", index + 1, " is missing");
  return term;
}

Terms Node::all() const {
  Terms terms{(*this)[0]};
  while (terms.size() < inputs.size()) terms.push_back((*this)[terms.size()]);
  return terms;
}

const Terms& Node::sequence(size_t index) const {
  if (index < inputs.size() && std::holds_alternative<Terms>(inputs[index]))
    return std::get<Terms>(inputs[index]);
  fail("expected a sequence, found ", (*this)[index].type());
}

Term Node::weight(size_t index) const {
  const Term term = optional(index);
  if (term) draft.make_parameter(term);
  return term;
}

Tensor Node::known(size_t index) const {
  const Term term = (*this)[index];
  if (const std::optional<Tensor> value = draft.evaluate(term)) return *value;
  fail("'", definition.inputs[index], "' must be a constant, but ",
       term.node().dependence == Dependence::Inputs ? "depends on the model's inputs"
                                                    : "is too large to compute");
}

Scalar Node::known_scalar(size_t index) const {
  const Tensor value = known(index);
  if (value.count() != 1)
    fail("expected '", definition.inputs[index], "' to be one number, found ", value.type());
  return value.at(0);
}

Floats Node::known_reals(size_t index) const {
  const Tensor tensor = known(index);
  Floats values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.at(i).as_real();
  return values;
}

std::optional<Ints> Node::integers_from(size_t index, std::string_view attribute) {
  if (has(attribute)) return get<Ints>(attribute);
  return optional(index) ? std::optional(known_integers(index)) : std::nullopt;
}

const Property& Node::attribute(std::string_view name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) fail("the attribute '", name, "' is missing");
  if (const auto* unsupported = std::get_if<Unsupported>(&found->second)) fail(unsupported->reason);
  ignore(name);
  return found->second;
}

std::string Node::text(std::string_view name, const std::string& otherwise) {
  return has(name) ? get<std::string>(name) : otherwise;
}

size_t Node::choice(std::string_view name, const Strings& choices) {
  const std::string chosen = text(name, choices[0]);
  const auto found = std::ranges::find(choices, chosen);
  if (found == choices.end())
    fail("expected '", name, "' to be one of ", join(choices), ", found '", chosen, "'");
  return found - choices.begin();
}

DType Node::dtype(std::string_view name, std::optional<DType> otherwise) {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  const auto dtype = dtype_of_code(get<int64_t>(name));
  if (const auto* unsupported = std::get_if<Unsupported>(&dtype)) fail(unsupported->reason);
  return std::get<DType>(dtype);
}

void Node::check_all_read() const {
  for (const auto& [name, value] : attributes_) {
    if (!read_.contains(name)) fail("the attribute '", name, "' is not supported");
  }
}

void Node::give(size_t output, Binding value) {
  if (outputs.size() <= output) outputs.resize(output + 1);
  outputs[output] = std::move(value);
}

}  // namespace toposc::onnx
