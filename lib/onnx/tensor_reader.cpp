#include "onnx/tensor_reader.h"

#include <onnx.pb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

namespace toposc::onnx {
namespace {

namespace fs = std::filesystem;

// A sparse tensor is made dense, which its size in the file does not bound.
constexpr int64_t kMaxSparseElements = int64_t{1} << 30;

void check_length(const std::string& name, const Type& type, uint64_t expected, uint64_t found,
                  std::string_view unit) {
  if (found != expected) fail("'", name, "', ", type, ", needs ", expected, " ", unit, ", but has ", found);
}

// Narrow types lie in the low bytes of a wider field's elements.
template <typename Field>
Tensor from_field(const std::string& name, const Type& type, const Field& field) {
  check_length(name, type, type.count(), field.size(), "elements");
  Tensor tensor(type);
  const size_t size = size_of(type.dtype);
  for (int i = 0; i < field.size(); ++i) std::memcpy(tensor.data() + (i * size), &field[i], size);
  return tensor;
}

uint64_t parse_byte_count(const ::onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("expected the ", entry.key(), " of external data to be a number, found '", text, "'");
  }
  return count;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

Tensor with_plain_bools(const Tensor& tensor) {
  const auto is_plain = [](std::byte byte) { return byte <= std::byte{1}; };
  if (tensor.dtype() != DType::Bool || std::ranges::all_of(tensor.bytes(), is_plain)) return tensor;
  Tensor plain(tensor.type());
  std::ranges::transform(tensor.bytes(), plain.data(), [](std::byte b) { return std::min(b, std::byte{1}); });
  return plain;
}

}  // namespace

std::variant<Unsupported, DType> dtype_of_code(int64_t code) {
  // Those that toposc has go by its names for them.
  constexpr std::array kNames = {"undefined",
                                 "f32",
                                 "u8",
                                 "i8",
                                 "u16",
                                 "i16",
                                 "i32",
                                 "i64",
                                 "string",
                                 "bool",
                                 "f16",
                                 "f64",
                                 "u32",
                                 "u64",
                                 "complex64",
                                 "complex128",
                                 "bf16",
                                 "float8e4m3fn",
                                 "float8e4m3fnuz",
                                 "float8e5m2",
                                 "float8e5m2fnuz",
                                 "uint4",
                                 "int4",
                                 "float4e2m1",
                                 "float8e8m0",
                                 "uint2",
                                 "int2"};
  const std::string name = code >= 0 && code < std::ssize(kNames) ? kNames[code] : cat("number ", code);
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  return Unsupported{cat("the element type ", name, " is not supported")};
}

Property TensorReader::read(const ::onnx::TensorProto& proto, std::optional<std::string_view> raw_data) {
  const auto dtype = dtype_of_code(proto.data_type());
  if (const auto* unsupported = std::get_if<Unsupported>(&dtype)) return *unsupported;
  const Type type{std::get<DType>(dtype), Shape(proto.dims().begin(), proto.dims().end())};
  return with_plain_bools(read_elements(proto, type, raw_data));
}

Property TensorReader::read(const ::onnx::SparseTensorProto& proto) {
  Property values = read(proto.values());
  Property indices = read(proto.indices());
  if (!std::holds_alternative<Tensor>(values)) return values;
  if (!std::holds_alternative<Tensor>(indices)) return indices;
  const Tensor& elements = std::get<Tensor>(values);
  const Tensor& places = std::get<Tensor>(indices);
  const Type type{elements.dtype(), Shape(proto.dims().begin(), proto.dims().end())};
  if (type.count() > kMaxSparseElements) {
    return Unsupported{cat("a sparse tensor may have at most ", kMaxSparseElements, " elements")};
  }
  // Each place is one offset, or one index for each axis.
  const Shape extents = places.shape().size() == 2 ? type.shape : Shape{type.count()};
  const std::string& name = proto.values().name();
  check_length(name, type, elements.count() * extents.size(), places.count(), "indices");
  Tensor dense(type);
  for (int64_t i = 0, next = 0; i < elements.count(); ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      const int64_t index = places.at(next++).as_integer();
      if (index < 0 || index >= extent) fail("'", name, "', ", type, ", has the index ", index);
      offset = (offset * extent) + index;
    }
    dense.set(offset, elements.at(i));
  }
  return dense;
}

Tensor TensorReader::mapped(const MappedFile& file, const Type& type, uint64_t offset,
                            std::string_view name) {
  Tensor tensor = file.tensor(type, offset, name);
  // Tensors of external data may start at one place, so the part runs to the file's end.
  mappings_.try_emplace(tensor.data(), file.part(offset, file.size() - offset));
  return tensor;
}

Tensor TensorReader::read_elements(const ::onnx::TensorProto& proto, const Type& type,
                                   std::optional<std::string_view> raw_data) {
  const std::string& name = proto.name();
  if (proto.data_location() == ::onnx::TensorProto::EXTERNAL) return read_external(proto, type);
  if (raw_data) {
    check_length(name, type, type.bytes(), raw_data->size(), "bytes");
    return mapped(model_, type, raw_data->data() - model_.text().data(), name);
  }
  if (proto.has_raw_data()) {
    check_length(name, type, type.bytes(), proto.raw_data().size(), "bytes");
    Tensor tensor(type);
    std::memcpy(tensor.data(), proto.raw_data().data(), proto.raw_data().size());
    return tensor;
  }
  switch (type.dtype) {
    case DType::F32:
      return from_field(name, type, proto.float_data());
    case DType::F64:
      return from_field(name, type, proto.double_data());
    case DType::I64:
      return from_field(name, type, proto.int64_data());
    case DType::U32:
    case DType::U64:
      return from_field(name, type, proto.uint64_data());
    default:
      return from_field(name, type, proto.int32_data());
  }
}

Tensor TensorReader::read_external(const ::onnx::TensorProto& proto, const Type& type) {
  std::string location;
  uint64_t offset = 0;
  for (const ::onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_byte_count(entry);
    if (entry.key() == "length") {
      check_length(proto.name(), type, type.bytes(), parse_byte_count(entry), "bytes");
    }
  }
  return mapped(open_external(location), type, offset, proto.name());
}

const MappedFile& TensorReader::open_external(const std::string& location) {
  if (const auto found = external_.find(location); found != external_.end()) return found->second;
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path path = model_.path().parent_path() / relative;
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  // A download cache links the model and its data to two files in one other folder.
  const bool inside = lies_in(target, fs::canonical(fs::absolute(model_.path()).parent_path())) ||
                      target.parent_path() == fs::canonical(model_.path()).parent_path();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || !inside) {
    throw file_error(model_.path(),
                     cat("external data must be inside the model's folder, but '", location, "' is not"));
  }
  return external_.emplace(location, MappedFile(path)).first->second;
}

}  // namespace toposc::onnx
