#include "models.h"

#include <algorithm>
#include <cmath>

#include "frontend/graph_file.h"
#include "reference/interpreter.h"

namespace toposc::onnx {
namespace {

int code_of(DType dtype) {
  for (int code = 1;; ++code) {
    const auto found = dtype_of_code(code);
    if (std::holds_alternative<DType>(found) && std::get<DType>(found) == dtype) return code;
  }
}

}  // namespace

void store(const Tensor& tensor, ::onnx::TensorProto& message) {
  message.set_data_type(code_of(tensor.dtype()));
  for (const int64_t size : tensor.shape()) message.add_dims(size);
  message.set_raw_data(tensor.data(), tensor.bytes().size());
}

void add_attribute(::onnx::AttributeProto& message, const std::string& name, const Property& value) {
  using Kind = ::onnx::AttributeProto;
  message.set_name(name);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    message.set_type(Kind::INT);
    message.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    message.set_type(Kind::FLOAT);
    message.set_f(static_cast<float>(*real));
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    message.set_type(Kind::INTS);
    message.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    message.set_type(Kind::STRING);
    message.set_s(*text);
  } else if (const auto* reference = std::get_if<AttributeReference>(&value)) {
    message.set_ref_attr_name(reference->name);
  } else {
    message.set_type(Kind::TENSOR);
    store(std::get<Tensor>(value), *message.mutable_t());
  }
}

void add_node(::onnx::NodeProto& message, const std::string& op, const Strings& inputs,
              const Strings& outputs, const Properties& attributes) {
  message.set_op_type(op);
  for (const std::string& name : inputs) message.add_input(name);
  for (const std::string& name : outputs) message.add_output(name);
  for (const auto& [name, value] : attributes) add_attribute(*message.add_attribute(), name, value);
}

void add_graph_attribute(::onnx::NodeProto& node, const std::string& name, const ::onnx::GraphProto& graph) {
  ::onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(::onnx::AttributeProto::GRAPH);
  *attribute.mutable_g() = graph;
}

::onnx::GraphProto subgraph(const Strings& inputs, const Strings& outputs) {
  ::onnx::GraphProto graph;
  for (const std::string& name : inputs) graph.add_input()->set_name(name);
  for (const std::string& name : outputs) graph.add_output()->set_name(name);
  return graph;
}

Imported import_bytes(const Scratch& scratch, const std::string& bytes, const Sizes& dims) {
  // A new file: earlier imports still map the old one, and rewriting it would wait for the disk.
  std::filesystem::remove(scratch / "model.onnx");
  return import_model(scratch.write("model.onnx", bytes), {.dims = dims, .names_sizes = true});
}

std::vector<Tensor> run(const Imported& imported, const Tensors& inputs) {
  const GraphFile file(std::make_shared<SourceFile>(SourceFile{"imported.json", imported.graph}));
  const Graph graph = file.build({}).graph;
  Tensors values = inputs;
  for (const TensorFile::Entry& weight : imported.weights) values[weight.name] = weight.load();
  std::vector<NodeId> outputs(graph.outputs.size());
  std::ranges::transform(graph.outputs, outputs.begin(), &Output::node);
  return reference::evaluate(graph, outputs, [&](int index) {
    const Variable& variable = graph.variables[index];
    const auto found = values.find(variable.name);
    return found != values.end() ? found->second : Tensor(graph.type_of(variable.node));
  });
}

std::string difference(const Tensor& found, const Tensor& wanted, double tolerance) {
  if (found.type() != wanted.type()) return cat("expected ", wanted.type(), ", found ", found.type());
  for (int64_t i = 0, count = found.count(); i < count; ++i) {
    const double a = found.at(i).as_real();
    const double b = wanted.at(i).as_real();
    const bool is_near = std::isfinite(b) && std::abs(a - b) <= tolerance * (std::abs(b) + 0.1);
    if (found.at(i) == wanted.at(i) ||
        (is_float(found.dtype()) && (is_near || (std::isnan(a) && std::isnan(b)))))
      continue;
    return cat("expected ", b, " at ", i, ", found ", a);
  }
  return "";
}

TestModel::TestModel(int64_t opset) { message.add_opset_import()->set_version(opset); }

std::string TestModel::input(const Tensor& value) {
  ::onnx::ValueInfoProto& info = *graph().add_input();
  info.set_name(cat("x", inputs.size()));
  ::onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(code_of(value.dtype()));
  ::onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const int64_t size : value.shape()) shape.add_dim()->set_dim_value(size);
  inputs[info.name()] = value;
  return info.name();
}

std::string TestModel::weight(const std::string& name, const Tensor& value) {
  ::onnx::TensorProto& tensor = *graph().add_initializer();
  tensor.set_name(name);
  store(value, tensor);
  return name;
}

std::string TestModel::node(const std::string& op, const Strings& inputs, const Properties& attributes) {
  const std::string name = cat("n", graph().node_size());
  add_node(*graph().add_node(), op, inputs, {name}, attributes);
  return name;
}

Tensor TestModel::random_tensor(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = std::uniform_real_distribution(-2.0, 2.0)(random_);
  return tensor_of({DType::F32, shape}, values);
}

Imported TestModel::imported(const Sizes& dims) const {
  return import_bytes(scratch, message.SerializeAsString(), dims);
}

std::string TestModel::error(const Sizes& dims) const {
  return error_of([&] { imported(dims); });
}

}  // namespace toposc::onnx
