#include "io/tensor_file.h"

#include "io/formats.h"

namespace toposc {
namespace {

// Errors in a file's content are raised without its name.
template <typename Action>
auto naming_file(const std::filesystem::path& path, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.location.file) throw;
    throw file_error(path, error.what());
  }
}

TensorFile read_any_format(const MappedFile& file) {
  const std::string_view text = file.text();
  if (text.starts_with(kNpyMagic)) {
    const auto load = [file] {
      return decode_npy(file.tensor({DType::U8, {std::ssize(file.text())}}, 0, ""));
    };
    return {{{"", load}}, {}};
  }
  if (text.starts_with("PK\3\4") || text.starts_with("PK\5\6")) return read_npz(file);
  if (text.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer; fetch the file with 'git lfs pull'");
  if (file.path().extension() == ".json") return read_safetensors_index(file.path());
  return read_safetensors(file);
}

}  // namespace

TensorFile open_tensor_file(const std::filesystem::path& path) {
  TensorFile file = naming_file(path, [&] { return read_any_format(MappedFile(path)); });
  for (TensorFile::Entry& entry : file.entries) {
    entry.load = [path, load = std::move(entry.load)] { return naming_file(path, load); };
  }
  return file;
}

void check_tensor_destination(const std::filesystem::path& path, size_t count) {
  const std::filesystem::path extension = path.extension();
  if (extension != ".safetensors" && extension != ".npz" && extension != ".npy") {
    throw file_error(path, "expected a name that ends in .safetensors, .npz or .npy");
  }
  if (extension == ".npy" && count != 1) {
    throw file_error(
        path, cat("an .npy file holds one tensor, and there are ", count, "; use .npz or .safetensors"));
  }
  check_writable(path);
}

void save_tensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  check_tensor_destination(path, tensors.size());
  if (path.extension() == ".safetensors") return save_safetensors(path, tensors);
  // NumPy has no bf16, and f32 holds every bf16 exactly.
  std::vector<NamedTensor> arrays(tensors.begin(), tensors.end());
  for (NamedTensor& array : arrays) {
    if (array.tensor.dtype() == DType::BF16) array.tensor = array.tensor.cast(DType::F32);
  }
  if (path.extension() == ".npz") return save_npz(path, arrays);
  AtomicFile file(path);
  file.write(npy_header(arrays[0].tensor.type()));
  file.write(arrays[0].tensor.bytes());
  file.commit();
}

}  // namespace toposc
