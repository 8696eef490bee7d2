// As much as schedules know of a Vulkan device. Its name spells all of it, so a plan can be made again
// anywhere: "vulkan1.3,cores=132,threads=1024,shared=49152,subgroup=32,f16=16x16x16".
#pragma once

#include <optional>

#include "loop/ir.h"

namespace toposc::kernels {

// The defaults are the limits that Vulkan guarantees, on a mid-range card.
struct GpuTarget {
  int cores = 32;     // Each runs whole workgroups.
  int threads = 128;  // The most in a workgroup.
  int shared_bytes = 16384;
  int subgroup_size = 0;              // Only matrices depend on it.
  std::vector<MatrixShape> matrices;  // One for a dtype, at most.

  std::optional<MatrixShape> matrices_of(DType dtype) const;

  // These are guesses, and only rank schedules.
  static constexpr double kCoreInstructionsPerSecond = 2.5e11;
  static constexpr double kLaunchSeconds = 3e-6;
  int64_t busy_threads() const { return int64_t{1024} * cores; }  // How many keep the device busy.
  double instructions_per_second() const { return kCoreInstructionsPerSecond * cores; }
  double bytes_per_second() const { return 1.25e10 * cores; }
};

// Each size is 8, 16 or 32.
bool is_usable(const MatrixShape& shape);

std::string name_of(const GpuTarget& target);
GpuTarget parse_gpu_target(const std::string& name);

}  // namespace toposc::kernels
