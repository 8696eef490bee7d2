// The readers and writers behind tensor_file.h.
#pragma once

#include "io/file.h"
#include "io/tensor_file.h"

namespace toposc {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

TensorFile read_safetensors(const MappedFile& file);
void write_safetensors(const std::function<void(std::span<const std::byte>)>& write,
                       std::span<const NamedTensor> tensors, const Metadata& metadata);
TensorFile read_safetensors_index(const std::filesystem::path& path);

// Decodes the bytes of an .npy file, sharing their memory where the layout allows.
Tensor decode_npy(const Tensor& bytes);
// What precedes the elements of a tensor of this type.
std::string npy_header(const Type& type);

TensorFile read_npz(const MappedFile& file);
void save_npz(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

}  // namespace toposc
