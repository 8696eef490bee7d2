#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace toposc {

// A family of processors. Its name fixes all that a plan depends on, so the cache sizes are those of its
// smaller members, and not this machine's.
struct CpuTarget {
  std::string_view name;
  std::string_view triple;
  std::string_view llvm_cpu;
  std::string_view features;  // For people.
  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t level1_bytes = 32 << 10;
  int64_t level2_bytes = 256 << 10;
  bool converts_f16 = true;
};

std::span<const CpuTarget> cpu_targets();
std::vector<std::string_view> cpu_target_names();
bool runs_here(const CpuTarget& target);
// An empty name, or "native", means the best target that runs here.
const CpuTarget& find_cpu_target(std::string_view name);

// Kernels may read, and ignore, this much before and after any buffer, which spares them masks at the
// edges. The runtime maps it around each space; pages that are never written take no memory.
inline constexpr int64_t kReadMarginBytes = 256 << 10;

// The bytes that are safe to read around one buffer: fewer where the memory is a caller's.
struct Margins {
  int64_t before = kReadMarginBytes;
  int64_t after = kReadMarginBytes;
};

}  // namespace toposc
