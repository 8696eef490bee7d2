// Files of named tensors: safetensors, NumPy's .npz and .npy.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace toposc {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  struct Entry {
    std::string name;  // Empty in an .npy file.
    // Maps the tensor, read-only, or decodes it if it is compressed, big-endian or in Fortran order. Only
    // this fails on a dtype that toposc lacks, so such a tensor does no harm where nothing asks for it.
    std::function<Tensor()> load;
  };
  std::vector<Entry> entries;
  Metadata metadata;
};

// Goes by the file's content, not its name. A `model.safetensors.index.json` stands for all its shards.
TensorFile open_tensor_file(const std::filesystem::path& path);

// Fails unless the extension names a format that can hold `count` tensors, and the file can be written.
void check_tensor_destination(const std::filesystem::path& path, size_t count);

// Atomically, in the format that the extension names.
void save_tensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

void save_safetensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors,
                      const Metadata& metadata = {});

}  // namespace toposc
