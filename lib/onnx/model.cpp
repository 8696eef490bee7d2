#include "onnx/model.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx.pb.h>

#include <climits>
#include <unordered_set>

#include "onnx/tensor_reader.h"

namespace toposc::onnx {
namespace {

namespace proto = ::onnx;
using Payloads = std::vector<std::string_view>;

// Fields that are newer than the schema may be, and are then found among a message's unknown ones.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

[[noreturn]] void fail_to_parse() { fail("it is cut short, damaged or another kind of file"); }

void merge(google::protobuf::MessageLite& message, std::string_view bytes) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  if (!message.MergeFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) fail_to_parse();
}

// Gives the payloads of one field of a message without copying them. The other fields go into `rest`.
Payloads take_field(std::string_view bytes, int number, google::protobuf::MessageLite* rest) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  Payloads payloads;
  for (int start = 0; start < std::ssize(bytes); start = stream.CurrentPosition()) {
    const uint32_t tag = stream.ReadTag();
    if (tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      int size = 0;
      if (!stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size)) fail_to_parse();
      payloads.push_back(bytes.substr(stream.CurrentPosition() - size, size));
    } else {
      if (!Wire::SkipField(&stream, tag)) fail_to_parse();
      if (rest != nullptr) merge(*rest, bytes.substr(start, stream.CurrentPosition() - start));
    }
  }
  return payloads;
}

// Serialising again finds a field whether or not the schema knows it.
Strings newer_field(const google::protobuf::MessageLite& message, int number) {
  const std::string bytes = message.SerializeAsString();
  const Payloads payloads = take_field(bytes, number, nullptr);
  return {payloads.begin(), payloads.end()};
}

std::string overload_of(const google::protobuf::MessageLite& message, int number) {
  const Strings found = newer_field(message, number);
  return found.empty() ? "" : found.back();
}

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::optional<int64_t> own_opset(const google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& sets) {
  for (const proto::OperatorSetIdProto& set : sets) {
    if (plain_domain(set.domain()).empty()) return set.version();
  }
  return std::nullopt;
}

InputDef read_input(const proto::ValueInfoProto& info) {
  InputDef input{.name = info.name(), .dtype = Unsupported{"only tensors can be inputs"}};
  if (!info.type().has_tensor_type()) return input;
  const proto::TypeProto::Tensor& type = info.type().tensor_type();
  input.dtype = dtype_of_code(type.elem_type());
  if (!type.has_shape()) input.dtype = Unsupported{"it does not say how many axes it has"};
  for (const proto::TensorShapeProto::Dimension& size : type.shape().dim()) {
    if (size.has_dim_value() && size.dim_value() >= 0) {
      input.shape.emplace_back(size.dim_value());
    } else {
      const bool named = !size.dim_param().empty() && size.dim_param() != "?";
      input.shape.emplace_back(named ? size.dim_param() : cat(info.name(), "_", input.shape.size()));
    }
  }
  return input;
}

// Recurses on subgraphs, whose nesting protobuf's parser has bounded.
class ModelReader {
 public:
  explicit ModelReader(const MappedFile& file) : file_(file), tensors_(file) {}

  Model read() {
    if (file_.size() > INT_MAX) fail("over 2 GiB, the weights must be external data");
    proto::ModelProto message;
    const Payloads graphs = take_field(file_.text(), proto::ModelProto::kGraphFieldNumber, &message);
    if (graphs.size() != 1) fail("expected one graph, found ", graphs.size());
    if (message.opset_import().empty()) fail("it names no opset, so it may be cut short");
    Model model{.graph = read_main_graph(graphs[0]), .opset = own_opset(message.opset_import()).value_or(1)};
    for (const proto::FunctionProto& function : message.functions()) {
      const NodeDef call{.domain = plain_domain(function.domain()),
                         .op = function.name(),
                         .overload = overload_of(function, kFunctionOverloadField)};
      model.functions[qualified_name(call)] = read_function(function);
    }
    model.mappings = tensors_.mappings();
    return model;
  }

 private:
  // Leaves the initializers' bytes in the file, where the parser would copy them.
  GraphDef read_main_graph(std::string_view bytes) {
    proto::GraphProto message;
    std::vector<Initializer> initializers;
    for (const auto payload : take_field(bytes, proto::GraphProto::kInitializerFieldNumber, &message)) {
      proto::TensorProto tensor;
      const Payloads raw = take_field(payload, proto::TensorProto::kRawDataFieldNumber, &tensor);
      initializers.push_back(
          {tensor.name(), raw.empty() ? tensors_.read(tensor) : tensors_.read(tensor, raw.back())});
    }
    return read_graph(message, std::move(initializers));
  }

  GraphDef read_graph(const proto::GraphProto& message, std::vector<Initializer> initializers = {}) {
    GraphDef graph{.name = message.name(), .initializers = std::move(initializers)};
    for (const auto& tensor : message.initializer()) {
      graph.initializers.push_back({tensor.name(), tensors_.read(tensor)});
    }
    for (const auto& tensor : message.sparse_initializer()) {
      graph.initializers.push_back({tensor.values().name(), tensors_.read(tensor)});
    }
    std::unordered_set<std::string_view> initialized;
    for (const Initializer& initializer : graph.initializers) initialized.insert(initializer.name);
    for (const auto& input : message.input()) {
      if (!initialized.contains(input.name())) graph.inputs.push_back(read_input(input));
    }
    for (const auto& node : message.node()) graph.nodes.push_back(read_node(node));
    for (const auto& output : message.output()) graph.outputs.push_back(output.name());
    return graph;
  }

  FunctionDef read_function(const proto::FunctionProto& message) {
    FunctionDef function{.body = {.outputs = {message.output().begin(), message.output().end()}},
                         .opset = own_opset(message.opset_import())};
    for (const std::string& name : message.input()) function.body.inputs.push_back({.name = name});
    for (const auto& node : message.node()) function.body.nodes.push_back(read_node(node));
    for (const std::string& bytes : newer_field(message, kFunctionDefaultsField)) {
      proto::AttributeProto attribute;
      merge(attribute, bytes);
      function.defaults[attribute.name()] = read_attribute(attribute);
    }
    return function;
  }

  NodeDef read_node(const proto::NodeProto& message) {
    NodeDef node{.name = message.name(),
                 .domain = plain_domain(message.domain()),
                 .op = message.op_type(),
                 .inputs = {message.input().begin(), message.input().end()},
                 .outputs = {message.output().begin(), message.output().end()}};
    if (!node.domain.empty()) node.overload = overload_of(message, kNodeOverloadField);
    for (const auto& attribute : message.attribute()) {
      node.attributes[attribute.name()] = read_attribute(attribute);
    }
    return node;
  }

  Property read_attribute(const proto::AttributeProto& message) {
    if (!message.ref_attr_name().empty()) return AttributeReference{message.ref_attr_name()};
    switch (message.type()) {
      case proto::AttributeProto::INT:
        return int64_t{message.i()};
      case proto::AttributeProto::FLOAT:
        return double{message.f()};
      case proto::AttributeProto::STRING:
        return message.s();
      case proto::AttributeProto::INTS:
        return Ints(message.ints().begin(), message.ints().end());
      case proto::AttributeProto::FLOATS:
        return Floats(message.floats().begin(), message.floats().end());
      case proto::AttributeProto::STRINGS:
        return Strings(message.strings().begin(), message.strings().end());
      case proto::AttributeProto::TENSOR:
        return tensors_.read(message.t());
      case proto::AttributeProto::SPARSE_TENSOR:
        return tensors_.read(message.sparse_tensor());
      case proto::AttributeProto::GRAPH:
        return std::make_shared<const GraphDef>(read_graph(message.g()));
      default:
        return Unsupported{cat("the attribute '", message.name(), "' is of an unsupported kind")};
    }
  }

  MappedFile file_;
  TensorReader tensors_;
};

}  // namespace

std::string qualified_name(const NodeDef& node) {
  return node.domain + (node.domain.empty() ? "" : ".") + node.op + (node.overload.empty() ? "" : ":") +
         node.overload;
}

Model read_model(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return ModelReader(file).read();
  } catch (const Error& error) {
    if (error.location.file) throw;
    throw file_error(path, cat("not a valid ONNX model: ", error.what()));
  }
}

}  // namespace toposc::onnx
