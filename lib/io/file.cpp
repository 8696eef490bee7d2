#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "io/digest.h"

namespace toposc {
namespace {

namespace fs = std::filesystem;

Error system_failure(const fs::path& path, std::string_view action) {
  return file_error(path, cat("cannot ", action, ": ", std::generic_category().message(errno)));
}

struct OpenFile {
  explicit OpenFile(const fs::path& path) : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor < 0) throw system_failure(path, "read it");
    fstat(descriptor, &status);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  int descriptor;
  struct stat status = {};
};

// Touching a page maps its neighbours too, so whole pages go. Whoever shares one reads it in again.
void release_pages(std::byte* data, size_t size) {
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  madvise(data - into_page, size + into_page, MADV_DONTNEED);
}

}  // namespace

Error file_error(const fs::path& path, const std::string& message) {
  return Error(message, {std::make_shared<SourceFile>(SourceFile{path.string(), ""})});
}

MappedFile::MappedFile(const fs::path& path) : path_(path) {
  const OpenFile file(path);
  if (!S_ISREG(file.status.st_mode))
    throw file_error(path, "expected a file, found a folder, pipe or device");
  size_ = file.status.st_size;
  if (size_ == 0) throw file_error(path, "the file is empty");
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
  if (address == MAP_FAILED) throw system_failure(path, "map it");
  data_.reset(static_cast<std::byte*>(address), [size = size_](std::byte* data) { munmap(data, size); });
}

MappedFile MappedFile::part(size_t offset, size_t size) const {
  ensure(offset <= size_ && size <= size_ - offset, "a part of a file lies inside it");
  MappedFile part = *this;
  part.data_ = {data_, data_.get() + offset};
  part.size_ = size;
  return part;
}

Tensor MappedFile::tensor(const Type& type, uint64_t offset, std::string_view name) const {
  const auto bytes = static_cast<size_t>(type.bytes());
  if (offset > size_ || bytes > size_ - offset) {
    throw file_error(path_, cat("the file is truncated: it ends at byte ", size_, ", before the end of '",
                                name, "', ", type));
  }
  const auto release = [mapping = data_, bytes](std::byte* data) { release_pages(data, bytes); };
  return {type, std::shared_ptr<std::byte>(data_.get() + offset, release)};
}

std::string read_file(const fs::path& path, int64_t limit) {
  const OpenFile file(path);
  std::string text;
  std::array<char, 1 << 16> block;
  while (std::max<int64_t>(file.status.st_size, std::ssize(text)) <= limit) {
    const ssize_t count = read(file.descriptor, block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) text.append(block.data(), count);
    if (count < 0 && errno != EINTR) throw system_failure(path, "read it");
  }
  throw file_error(path, cat("the file is larger than the limit of ", format_bytes(limit)));
}

int standard_descriptor(const fs::path& path) {
  if (path == "/dev/stdout" || path == "/dev/fd/1") return STDOUT_FILENO;
  return path == "/dev/stderr" || path == "/dev/fd/2" ? STDERR_FILENO : -1;
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path), working_path_(path) {
  struct stat existing = {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (const int standard = standard_descriptor(path); standard >= 0) {
    descriptor_ = dup(standard);
  } else if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    destination_ = exists ? fs::canonical(path) : path;
    open_working_file();
    if (exists && descriptor_ >= 0) fchmod(descriptor_, existing.st_mode & ACCESSPERMS);
  }
  if (descriptor_ < 0) fail_to_write();
}

void AtomicFile::open_working_file() {
  const fs::path folder = destination_.parent_path() / ".";
  descriptor_ = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  working_path_ = cat("/proc/self/fd/", descriptor_);
  if (descriptor_ >= 0) return;
  // NFS has no nameless files.
  working_path_ = folder / cat(".toposc-", std::hex, std::random_device()(), ".tmp");
  descriptor_ = open(working_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  has_name_ = descriptor_ >= 0;
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (has_name_) unlink(working_path_.c_str());
}

void AtomicFile::fail_to_write() const { throw system_failure(path_, "write it"); }

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count >= 0) bytes = bytes.subspan(count);
    if (count < 0 && errno != EINTR) fail_to_write();
  }
}

void AtomicFile::commit() {
  if (is_file() && fsync(descriptor_) != 0) fail_to_write();
  commit_unsynced();
}

void AtomicFile::commit_unsynced() {
  if (!is_file()) return;
  if (!has_name_) return link_into_place();
  if (rename(working_path_.c_str(), destination_.c_str()) != 0) fail_to_write();
  has_name_ = false;
}

// A link cannot replace a file, so replacing takes a second name for a moment. That name depends only on the
// destination, so the next write clears up after a kill in that moment.
void AtomicFile::link_into_place() const {
  const auto link_as = [&](const fs::path& name) {
    if (linkat(AT_FDCWD, working_path_.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
    if (errno != EEXIST) fail_to_write();
    return false;
  };
  if (link_as(destination_)) return;
  const fs::path staged =
      destination_.parent_path() / cat(".toposc-", digest(destination_.filename().string()), ".tmp");
  // What has that name is a whole file, of a writer that came earlier.
  const auto rename_staged = [&] {
    if (rename(staged.c_str(), destination_.c_str()) != 0 && errno != ENOENT) fail_to_write();
  };
  while (!link_as(staged)) rename_staged();
  rename_staged();
}

void write_file(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

void check_writable(const fs::path& path) {
  // Opening a pipe only to close it would end its reader.
  if (std::error_code ignored; !fs::is_fifo(path, ignored)) const AtomicFile trial(path);
}

}  // namespace toposc
