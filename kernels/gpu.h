// Kernels for a GPU: a task is a workgroup, and every value is a scalar.
#pragma once

#include "expr/kernel.h"
#include "kernels/launch_shape.h"

namespace toposc::kernels {

// The limits are those that Vulkan guarantees, so that one plan runs on every device. The rates are those
// of a mid-range card, and only rank schedules.
struct GpuTarget {
  int workgroup_size = 128;  // A power of two.
  int64_t shared_bytes = 16384;
  int64_t busy_threads = 32768;  // How many it takes to keep the device busy.
  double instructions_per_second = 8e12;
  double bytes_per_second = 4e11;
  double launch_seconds = 3e-6;
};

// Into how many pieces to cut each of `outputs` reductions over `length` points, for a second launch to
// combine: enough to fill the device, and to bound both rounding error and any invocation's loops.
int64_t gpu_reduction_pieces(const GpuTarget& target, int64_t outputs, int64_t length, bool is_contraction);

// Whether a nest with a softmax is better as one launch than as several.
bool gpu_takes_softmax(const expr::Algebra& algebra, const expr::Nest& nest);

LaunchShape gpu_launch_shape(const expr::Kernel& kernel, const GpuTarget& target);
loop::Function generate_gpu(const expr::Kernel& kernel, const GpuTarget& target);

}  // namespace toposc::kernels
