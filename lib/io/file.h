#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/tensor.h"

namespace toposc {

// An Error about a file as a whole, which reads "PATH: error: MESSAGE".
Error file_error(const std::filesystem::path& path, const std::string& message);

// A file's bytes, read-only and paged in as they are touched. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }
  size_t size() const { return size_; }

  MappedFile part(size_t offset, size_t size) const;

  // The tensor that lies at `offset`. Its pages stop being resident when its last copy goes, so weights
  // that are consumed one at a time never take a second copy of the file. Fails if the file ends first.
  Tensor tensor(const Type& type, uint64_t offset, std::string_view name) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

// Reads a file or a pipe whole, and refuses more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, int64_t limit);

// The descriptor that "/dev/stdout" or "/dev/stderr" names, or -1. Such a path may lead to a file that the
// shell is appending to, which must be neither replaced nor cut short.
int standard_descriptor(const std::filesystem::path& path);

// A file that appears whole at `commit`, or not at all: until then, whatever had its name is untouched.
// It has no name until then, so a process that is killed leaves nothing behind, on file systems that allow
// that. Devices and pipes are written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // For a library that opens the file itself.
  const std::filesystem::path& working_path() const { return working_path_; }
  bool is_file() const { return !destination_.empty(); }
  void commit();
  // For a file that a crash of the whole machine may damage.
  void commit_unsynced();

 private:
  void open_working_file();
  void link_into_place() const;
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path destination_;  // With links followed. Empty for a device or a pipe.
  std::filesystem::path working_path_;
  int descriptor_ = -1;
  bool has_name_ = false;  // The working file is in the destination's folder, and has yet to be renamed.
};

void write_file(const std::filesystem::path& path, std::string_view text);  // Atomically.

// Fails now if writing `path` would fail later, so that no long job is lost to a misspelt folder.
void check_writable(const std::filesystem::path& path);

}  // namespace toposc
