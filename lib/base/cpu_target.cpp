#include "base/cpu_target.h"

#include <array>

#include "base/error.h"

namespace toposc {
namespace {

constexpr std::string_view kX86 = "x86_64-unknown-linux-gnu";
constexpr std::string_view kArm = "aarch64-unknown-linux-gnu";

// Best first.
constexpr std::array<CpuTarget, 8> kTargets = {{
    {"x86-64-v4", kX86, "x86-64-v4", "AVX-512 F, BW, CD, DQ and VL", 64, 32, 32 << 10, 1 << 20},
    {"x86-64-v3", kX86, "x86-64-v3", "AVX2, FMA, F16C and BMI2", 32, 16, 32 << 10, 512 << 10},
    {"x86-64-v2", kX86, "x86-64-v2", "SSE4.2 and POPCNT", 16, 16, 32 << 10, 256 << 10, false},
    {"aarch64", kArm, "generic", "AArch64 with NEON", 16, 32, 32 << 10, 512 << 10},
    {"cortex-a53", kArm, "cortex-a53", "AArch64 with NEON", 16, 32, 32 << 10, 128 << 10},
    {"cortex-a72", kArm, "cortex-a72", "AArch64 with NEON", 16, 32, 32 << 10, 256 << 10},
    {"cortex-a76", kArm, "cortex-a76", "Armv8.2 with NEON", 16, 32, 64 << 10, 512 << 10},
    {"neoverse-n1", kArm, "neoverse-n1", "Armv8.2 with NEON", 16, 32, 64 << 10, 1 << 20},
}};

}  // namespace

std::span<const CpuTarget> cpu_targets() { return kTargets; }

std::vector<std::string_view> cpu_target_names() {
  std::vector<std::string_view> names;
  for (const CpuTarget& target : kTargets) names.push_back(target.name);
  return names;
}

bool runs_here(const CpuTarget& target) {
#if defined(__x86_64__)
  const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool v3 =
      v2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool v4 = v3 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return (target.name == "x86-64-v4" && v4) || (target.name == "x86-64-v3" && v3) ||
         (target.name == "x86-64-v2" && v2);
#elif defined(__aarch64__)
  return target.triple == kArm;
#else
  return false;
#endif
}

const CpuTarget& find_cpu_target(std::string_view name) {
  const bool wants_native = name.empty() || name == "native";
  for (const CpuTarget& target : kTargets) {
    if (wants_native ? runs_here(target) : target.name == name) return target;
  }
  const std::vector<std::string_view> names = cpu_target_names();
  if (wants_native) fail("this processor is none of the supported targets: ", join(names));
  throw Error(cat("unknown target '", name, "'; the targets are ", join(names)), {}, ExitStatus::BadUsage);
}

}  // namespace toposc
