#include "io/module.h"

#include <dlfcn.h>

#include "base/error.h"

namespace toposc {

std::optional<std::filesystem::path> find_module(const char* file) {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const std::filesystem::path& candidate : {folder / file, folder / "../lib/toposc" / file}) {
    if (std::filesystem::exists(candidate)) return candidate;
  }
  return std::nullopt;
}

void* load_symbol(const std::filesystem::path& module, int flags, const char* symbol, const char* purpose) {
  void* handle = dlopen(module.c_str(), flags);
  void* address = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (address == nullptr) fail("cannot load ", purpose, ": ", dlerror());
  return address;
}

}  // namespace toposc
