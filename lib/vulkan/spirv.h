// Loop IR as a SPIR-V compute shader, and what the runtime must know to launch one.
#pragma once

#include <array>

#include "loop/ir.h"
#include "runtime/plan.h"

namespace toposc::vulkan {

// All that a shader is given: 128 bytes, the most that every device takes. Buffers are passed by address,
// since a descriptor may cover as little as 128 MiB.
struct PushConstants {
  static constexpr int kAddressCount = 11;
  // Of a kernel's arguments, how many are passed directly. The next address is of a table of the others.
  static constexpr size_t direct_count(size_t arguments) {
    return arguments <= kAddressCount ? arguments : kAddressCount - 1;
  }

  std::array<uint64_t, kAddressCount> addresses{};
  std::array<uint32_t, kDeepestLoop> counters{};
  uint32_t first_task = 0;
  uint32_t zero = 0;  // One that the driver cannot see, and so cannot fold `x * 0` with.
};
static_assert(sizeof(PushConstants) == 128);

// Every buffer's address is a multiple of this.
inline constexpr int kBufferAlignment = 16;

// Every value of the function has one lane. Accesses to neighbouring elements are joined where they can be.
KernelCode to_spirv(const loop::Function& function);

struct ShaderTraits {
  std::vector<uint32_t> capabilities;
  // As in loop::Function.
  int64_t wave = 0;
  int workgroup_size = 0;
  MatrixShape matrices;
  int subgroup_size = 0;
  int64_t shared_bytes = 0;

  bool has_matrices() const { return matrices.rows != 0; }
};
ShaderTraits traits_of(const KernelCode& shader);

}  // namespace toposc::vulkan
