// Eight bytes give the length of a JSON header, which gives each tensor's type and place in what follows.
#include <cctype>
#include <cstring>
#include <set>

#include "io/formats.h"
#include "io/json.h"

namespace toposc {
namespace {

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr size_t kLengthBytes = sizeof(uint64_t);

// The format's dtypes are ours, in capitals.
std::string safetensors_name(DType dtype) {
  std::string name(name_of(dtype));
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

DType safetensors_dtype(const std::string& dtype, const std::string& name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (safetensors_name(static_cast<DType>(i)) == dtype) return static_cast<DType>(i);
  }
  fail("'", name, "' has the dtype ", dtype, ", which toposc does not have");
}

TensorFile::Entry read_entry(const MappedFile& file, const JsonDocument& header, const JsonMember& member) {
  const std::string& dtype = header.string(header.member(member.value, "dtype"));
  Shape shape;
  for (const Json& size : header.list(header.member(member.value, "shape")))
    shape.push_back(header.integer(size));
  const Json& offsets = header.member(member.value, "data_offsets");
  if (header.list(offsets).size() != 2) header.expected("two offsets", offsets);
  const int64_t begin = header.integer(header.list(offsets)[0]);
  const int64_t end = header.integer(header.list(offsets)[1]);
  if (begin < 0 || end < begin) fail("the offsets of '", member.key, "' are out of order");
  const size_t data_start = kLengthBytes + header.source()->text.size();
  if (static_cast<uint64_t>(end) > file.size() - data_start) {
    fail("the file is truncated: it ends at byte ", file.size(), ", and '", member.key, "' at ",
         data_start + end);
  }
  const auto load = [=, name = member.key] {
    const Type type{safetensors_dtype(dtype, name), shape};
    if (type.bytes() != end - begin) fail("'", name, "' is ", type, ", but has ", end - begin, " bytes");
    return file.tensor(type, data_start + begin, name);
  };
  return {member.key, load};
}

TensorFile read_header(const MappedFile& file, std::string_view text) {
  const JsonDocument header(
      std::make_shared<SourceFile>(SourceFile{file.path().string(), std::string(text)}));
  TensorFile result;
  for (const JsonMember& member : header.object(header.root())) {
    if (member.key != kMetadataKey) {
      result.entries.push_back(read_entry(file, header, member));
    } else if (const auto* notes = member.value.as<Json::Object>()) {
      for (const JsonMember& note : *notes) result.metadata[note.key] = header.string(note.value);
    }
  }
  return result;
}

}  // namespace

TensorFile read_safetensors(const MappedFile& file) {
  if (file.size() <= kLengthBytes || file.text()[kLengthBytes] != '{')
    fail("expected a safetensors, .npz or .npy file");
  uint64_t length = 0;
  std::memcpy(&length, file.text().data(), kLengthBytes);
  if (length > file.size() - kLengthBytes) fail("the file is truncated: it ends inside its header");
  if (length > kMaxJsonBytes) fail("the header is larger than the limit of ", format_bytes(kMaxJsonBytes));
  try {
    return read_header(file, file.text().substr(kLengthBytes, length));
  } catch (const Error& error) {
    if (error.location.line == 0) throw;
    fail("the safetensors header is damaged: ", error.what());
  }
}

TensorFile read_safetensors_index(const std::filesystem::path& path) {
  const JsonDocument index(
      std::make_shared<SourceFile>(SourceFile{path.string(), read_file(path, kMaxJsonBytes)}));
  std::set<std::string> seen;
  TensorFile result;
  for (const JsonMember& member : index.object(index.member(index.root(), "weight_map"))) {
    const std::string& shard = index.string(member.value);
    if (shard.find('/') != std::string::npos || shard.ends_with(".json")) {
      index.expected("the name of a safetensors file beside this one", member.value);
    }
    if (!seen.insert(shard).second) continue;
    for (auto& entry : open_tensor_file(path.parent_path() / shard).entries)
      result.entries.push_back(std::move(entry));
  }
  return result;
}

void write_safetensors(const std::function<void(std::span<const std::byte>)>& write,
                       std::span<const NamedTensor> tensors, const Metadata& metadata) {
  // The format allows no gaps, so the widest dtypes go first to keep every tensor aligned.
  std::vector<NamedTensor> ordered;
  for (const int size : {8, 4, 2, 1}) {
    for (const NamedTensor& named : tensors) {
      if (size_of(named.tensor.dtype()) == size) ordered.push_back(named);
    }
  }
  std::vector<std::string> notes;
  for (const auto& [key, value] : metadata) notes.push_back(cat(json_string(key), ":", json_string(value)));
  std::vector<std::string> members;
  if (!notes.empty()) members.push_back(cat(json_string(kMetadataKey), ":{", join(notes, ","), "}"));
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == kMetadataKey) fail("safetensors reserves the name ", name);
    const int64_t end = offset + tensor.type().bytes();
    members.push_back(cat(json_string(name), R"(:{"dtype":")", safetensors_name(tensor.dtype()),
                          R"(","shape":[)", join(tensor.shape(), ","), R"(],"data_offsets":[)", offset, ",",
                          end, "]}"));
    offset = end;
  }
  std::string header = cat("{", join(members, ","), "}");
  header.resize(round_up(std::ssize(header), kLengthBytes), ' ');
  const uint64_t length = header.size();
  write(std::as_bytes(std::span(&length, 1)));
  write(std::as_bytes(std::span(header)));
  for (const NamedTensor& named : ordered) write(named.tensor.bytes());
}

void save_safetensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors,
                      const Metadata& metadata) {
  AtomicFile file(path);
  write_safetensors([&](std::span<const std::byte> bytes) { file.write(bytes); }, tensors, metadata);
  file.commit();
}

}  // namespace toposc
