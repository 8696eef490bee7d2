#include "io/cache.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "io/digest.h"

namespace toposc {
namespace {

std::optional<std::filesystem::path> cache_entry(std::string_view key) {
  for (const auto& [variable, folder] :
       {std::pair("XDG_CACHE_HOME", "toposc"), std::pair("HOME", ".cache/toposc")}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && root[0] == '/') return std::filesystem::path(root) / folder / digest(key);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> read_cache(std::string_view key) {
  std::ifstream file(cache_entry(key).value_or(""), std::ios::binary);
  std::string checksum;
  if (!std::getline(file, checksum)) return std::nullopt;
  std::string value = cat(file.rdbuf());
  return digest(value) == checksum ? std::optional(std::move(value)) : std::nullopt;
}

// Renamed into place but not synced, which would cost more than compiling: the checksum covers a crash.
void write_cache(std::string_view key, std::string_view value) {
  const std::optional<std::filesystem::path> path = cache_entry(key);
  if (!path) return;
  std::error_code ignored;
  std::filesystem::create_directories(path->parent_path(), ignored);
  const std::filesystem::path working = cat(path->string(), ".", gettid());
  if (std::ofstream(working, std::ios::binary) << digest(value) << '\n' << value << std::flush)
    std::filesystem::rename(working, *path, ignored);
  std::filesystem::remove(working, ignored);
}

}  // namespace toposc
