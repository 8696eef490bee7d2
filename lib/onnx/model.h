// An ONNX file as plain structs, so that only the reader sees protobuf.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "io/file.h"

namespace toposc::onnx {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Strings = std::vector<std::string>;

struct GraphDef;

// Something valid that toposc lacks. It is an error only if an output needs it.
struct Unsupported {
  std::string reason;
};

// In a function's body: the value of one of the call's attributes.
struct AttributeReference {
  std::string name;
};

using Property = std::variant<Unsupported, int64_t, double, std::string, Ints, Floats, Strings, Tensor,
                              std::shared_ptr<const GraphDef>, AttributeReference>;
using Properties = std::map<std::string, Property, std::less<>>;

struct NodeDef {
  std::string name;
  std::string domain;  // Empty for ONNX's own.
  std::string op;
  std::string overload;
  Strings inputs;  // An empty name stands for one that is left out, among outputs too.
  Strings outputs;
  Properties attributes;
};

struct InputDef {
  std::string name;
  std::variant<Unsupported, DType> dtype;
  std::vector<std::variant<int64_t, std::string>> shape;  // A size with no name is called INPUT_AXIS.
};

struct Initializer {
  std::string name;
  Property value;  // A Tensor, or Unsupported.
};

struct GraphDef {
  std::string name;
  std::vector<InputDef> inputs;  // Without those that have an initializer.
  std::vector<Initializer> initializers;
  std::vector<NodeDef> nodes;
  Strings outputs;
};

struct FunctionDef {
  GraphDef body;
  Properties defaults;
  std::optional<int64_t> opset;
};

// The part of a file that each mapped tensor lies in, by the tensor's address.
using Mappings = std::map<const std::byte*, MappedFile>;

struct Model {
  GraphDef graph;
  int64_t opset = 0;                             // Of ONNX's own domain.
  std::map<std::string, FunctionDef> functions;  // By `qualified_name`.
  Mappings mappings;
};

// "Relu", "com.example.Block", "com.example.Block:overload".
std::string qualified_name(const NodeDef& node);

// The dtype of a TensorProto.DataType.
std::variant<Unsupported, DType> dtype_of_code(int64_t code);

// Weights are mapped, not read.
Model read_model(const std::filesystem::path& path);

}  // namespace toposc::onnx
