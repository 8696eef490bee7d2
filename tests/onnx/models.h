// Writes small ONNX models, and runs imported ones on the reference interpreter.
#pragma once

#include <onnx.pb.h>

#include <random>

#include "onnx/import.h"
#include "onnx/model.h"
#include "scratch.h"

namespace toposc::onnx {

using Tensors = std::map<std::string, Tensor>;
using Numbers = std::vector<double>;

inline Tensor vector_of(const Numbers& values) {
  return tensor_of({DType::F32, {std::ssize(values)}}, values);
}

void store(const Tensor& tensor, ::onnx::TensorProto& message);
void add_attribute(::onnx::AttributeProto& message, const std::string& name, const Property& value);
void add_node(::onnx::NodeProto& message, const std::string& op, const Strings& inputs,
              const Strings& outputs, const Properties& attributes = {});
void add_graph_attribute(::onnx::NodeProto& node, const std::string& name, const ::onnx::GraphProto& graph);

::onnx::GraphProto subgraph(const Strings& inputs, const Strings& outputs);

Imported import_bytes(const Scratch& scratch, const std::string& bytes, const Sizes& dims = {});

// The outputs, in order. Inputs that are not given are zeros.
std::vector<Tensor> run(const Imported& imported, const Tensors& inputs);

// Empty if they agree: exactly for integers, and within the tolerance for floats.
std::string difference(const Tensor& found, const Tensor& wanted, double tolerance);

// Each method gives the name of the value that it adds.
class TestModel {
 public:
  explicit TestModel(int64_t opset = 17);

  std::string input(const Shape& shape) { return input(random_tensor(shape)); }
  std::string input(const Tensor& value);
  std::string weight(const std::string& name, const Tensor& value);
  std::string weight(const std::string& name, const Shape& shape) {
    return weight(name, random_tensor(shape));
  }
  std::string constant(const Tensor& value) { return node("Constant", {}, {{"value", value}}); }
  std::string number(double value) { return constant(tensor_of({DType::F32, {}}, {value})); }
  std::string integers(const Ints& values) { return node("Constant", {}, {{"value_ints", values}}); }
  std::string node(const std::string& op, const Strings& inputs, const Properties& attributes = {});
  void output(const std::string& name) { graph().add_output()->set_name(name); }

  ::onnx::GraphProto& graph() { return *message.mutable_graph(); }
  ::onnx::NodeProto& last_node() { return *graph().mutable_node()->rbegin(); }
  Tensor random_tensor(const Shape& shape);
  Imported imported(const Sizes& dims = {}) const;
  std::string error(const Sizes& dims = {}) const;
  std::vector<double> values(size_t output = 0) const { return values_of(run(imported(), inputs)[output]); }

  ::onnx::ModelProto message;
  Tensors inputs;
  Scratch scratch;

 private:
  std::mt19937 random_{1};
};

}  // namespace toposc::onnx
