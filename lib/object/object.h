// A model as an object file and a C header, for a program that has no toposc in it.
#pragma once

#include "driver/driver.h"

namespace toposc::object {

// Plans for one thread of a CPU. The state's bytes include what the object keeps beside the state.
Scheduled schedule(const Graph& graph, CompileOptions options);

// The memory that the object asks of its caller: the plan's arena, and then its state.
int64_t arena_bytes(const Plan& plan);

std::filesystem::path header_path(const std::filesystem::path& object);
// Fails unless both files can be written, and no header but one of toposc's would be replaced.
void check_destination(const std::filesystem::path& object);
// Symbols and macros are named after the file: net.o has `net_run` and `NET_ARENA_BYTES`.
void save(const std::filesystem::path& object, const Graph& graph, const VariableValues& values,
          const Scheduled& scheduled, CompileOptions options);

}  // namespace toposc::object
