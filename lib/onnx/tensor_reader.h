#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "io/file.h"
#include "onnx/model.h"

namespace onnx {
class TensorProto;
class SparseTensorProto;
}  // namespace onnx

namespace toposc::onnx {

// Decodes the tensors of one model. Each result is a Tensor or Unsupported; a damaged one is an Error.
class TensorReader {
 public:
  explicit TensorReader(MappedFile model) : model_(std::move(model)) {}

  // `raw_data`, if given, lies in the model's file and stands for the message's field of that name.
  Property read(const ::onnx::TensorProto& proto, std::optional<std::string_view> raw_data = {});
  Property read(const ::onnx::SparseTensorProto& proto);
  const Mappings& mappings() const { return mappings_; }

 private:
  Tensor mapped(const MappedFile& file, const Type& type, uint64_t offset, std::string_view name);
  Tensor read_elements(const ::onnx::TensorProto& proto, const Type& type,
                       std::optional<std::string_view> raw_data);
  Tensor read_external(const ::onnx::TensorProto& proto, const Type& type);
  const MappedFile& open_external(const std::string& location);

  MappedFile model_;
  Mappings mappings_;
  std::map<std::string, MappedFile> external_;
};

}  // namespace toposc::onnx
