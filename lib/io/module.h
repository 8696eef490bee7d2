// The parts of toposc that need a large library are modules, loaded only when they are used.
#pragma once

#include <filesystem>
#include <optional>

namespace toposc {

// Beside the program in a build folder, and in the library folder once installed.
std::optional<std::filesystem::path> find_module(const char* file);

// `flags` are dlopen's. `purpose` names the module in an error.
void* load_symbol(const std::filesystem::path& module, int flags, const char* symbol, const char* purpose);

}  // namespace toposc
