// A zip archive of .npy files.
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>

#include "io/formats.h"

namespace toposc {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";
constexpr size_t kZipChunk = size_t{1} << 30;  // The library counts bytes in an int.
constexpr uint64_t kMaxDeflateRatio = 1032;

struct ZipMember {
  std::string name;
  unz64_file_pos position;
  unz_file_info64 info;
};

Tensor read_member(const MappedFile& file, unzFile archive, const ZipMember& member) {
  const auto damaged = [&] { fail("the archive's '", member.name, "' is damaged"); };
  if (member.info.uncompressed_size / kMaxDeflateRatio > file.size()) damaged();
  if (unzGoToFilePos64(archive, &member.position) != UNZ_OK || unzOpenCurrentFile(archive) != UNZ_OK)
    damaged();
  const Type type{DType::U8, {static_cast<int64_t>(member.info.uncompressed_size)}};
  if (member.info.compression_method == 0) {
    return file.tensor(type, unzGetCurrentFileZStreamPos64(archive), member.name);
  }
  Tensor bytes(type);
  for (std::span<std::byte> rest = bytes.bytes(); !rest.empty();) {
    const int count = unzReadCurrentFile(archive, rest.data(), std::min(rest.size(), kZipChunk));
    if (count <= 0) damaged();
    rest = rest.subspan(count);
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) damaged();  // Compares the checksum.
  return bytes;
}

ZipMember current_member(unzFile archive) {
  ZipMember member{};
  unzGetCurrentFileInfo64(archive, &member.info, nullptr, 0, nullptr, 0, nullptr, 0);
  member.name.resize(member.info.size_filename);
  unzGetCurrentFileInfo64(archive, nullptr, member.name.data(), member.name.size(), nullptr, 0, nullptr, 0);
  unzGetFilePos64(archive, &member.position);
  return member;
}

bool append_to_member(zipFile archive, std::span<const std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += kZipChunk) {
    if (zipWriteInFileInZip(archive, &bytes[at], std::min(bytes.size() - at, kZipChunk)) != ZIP_OK)
      return false;
  }
  return true;
}

bool write_member(zipFile archive, const NamedTensor& array) {
  constexpr int kUtf8Names = 1 << 11;
  const std::string header = npy_header(array.tensor.type());
  zip_fileinfo info{};
  info.tmz_date = {0, 0, 0, 1, 0, 1980};  // A fixed date, so that equal results are equal files.
  return zipOpenNewFileInZip4_64(archive, cat(array.name, kMemberSuffix).c_str(), &info, nullptr, 0, nullptr,
                                 0, nullptr, 0, 0, 0, 0, 0, 0, nullptr, 0, 0, kUtf8Names,
                                 /*zip64=*/1) == ZIP_OK &&
         append_to_member(archive, std::as_bytes(std::span(header))) &&
         append_to_member(archive, array.tensor.bytes()) && zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

TensorFile read_npz(const MappedFile& file) {
  const std::shared_ptr<void> archive(unzOpen64(file.path().c_str()), unzClose);
  if (!archive) fail("the .npz archive is truncated or damaged");
  TensorFile result;
  if (file.text().starts_with("PK\5\6")) return result;  // An empty archive.
  int status = unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
    const ZipMember member = current_member(archive.get());
    if (member.name.ends_with("data.pkl"))
      fail("this is a PyTorch pickle; save it with safetensors.torch.save_file");
    if (!member.name.ends_with(kMemberSuffix)) continue;
    result.entries.push_back({member.name.substr(0, member.name.size() - kMemberSuffix.size()),
                              [=] { return decode_npy(read_member(file, archive.get(), member)); }});
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) fail("the .npz archive is damaged");
  return result;
}

void save_npz(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  AtomicFile file(path);
  zipFile archive = zipOpen64(file.working_path().c_str(), APPEND_STATUS_CREATE);
  bool written = archive != nullptr;
  for (const NamedTensor& array : tensors) written = written && write_member(archive, array);
  if (zipClose(archive, nullptr) != ZIP_OK || !written) throw file_error(path, "cannot write the archive");
  file.commit();
}

}  // namespace toposc
