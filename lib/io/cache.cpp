#include "io/cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "io/digest.h"
#include "io/file.h"

namespace toposc {
namespace {

// Entries are spread over folders by their names' first two digits, so a write has only one small folder to
// trim.
constexpr int64_t kShelfBytes = kCacheBytes / 256;

std::optional<std::filesystem::path> cache_entry(std::string_view key) {
  for (const auto& [variable, folder] :
       {std::pair("XDG_CACHE_HOME", "toposc"), std::pair("HOME", ".cache/toposc")}) {
    const char* root = std::getenv(variable);
    if (root == nullptr || root[0] != '/') continue;
    const std::string name = digest(key);
    return std::filesystem::path(root) / folder / name.substr(0, 2) / name;
  }
  return std::nullopt;
}

// It covers the name too, so that one entry cannot pass for another.
std::string checksum_of(const std::filesystem::path& entry, std::string_view value) {
  return digest(entry.filename().string() + digest(value));
}

// Removes the entries that were used longest ago.
void make_room(const std::filesystem::path& shelf, int64_t bytes) {
  std::vector<std::tuple<time_t, int64_t, std::filesystem::path>> entries;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(shelf)) {
    struct stat status = {};
    if (lstat(path.c_str(), &status) != 0) continue;
    entries.emplace_back(std::max(status.st_atime, status.st_mtime), round_up(status.st_size, 4096), path);
  }
  std::ranges::sort(entries, std::greater());
  for (const auto& [used, size, path] : entries) {
    if (bytes += size; bytes > kShelfBytes) std::filesystem::remove(path);
  }
}

}  // namespace

std::optional<std::string> read_cache(std::string_view key) {
  const std::filesystem::path path = cache_entry(key).value_or("");
  std::ifstream file(path, std::ios::binary);
  std::string checksum;
  if (!std::getline(file, checksum)) return std::nullopt;
  std::string value = cat(file.rdbuf());
  return checksum_of(path, value) == checksum ? std::optional(std::move(value)) : std::nullopt;
}

bool write_cache(std::string_view key, std::string_view value) {
  const std::optional<std::filesystem::path> path = cache_entry(key);
  if (!path) return false;
  try {
    const std::string contents = cat(checksum_of(*path, value), "\n", value);
    std::filesystem::create_directories(path->parent_path());
    make_room(path->parent_path(), std::ssize(contents));
    AtomicFile file(*path);
    file.write(contents);
    // Syncing would cost more than compiling, and the checksum covers a crash.
    file.commit_unsynced();
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace toposc
