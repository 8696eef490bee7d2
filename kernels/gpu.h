// Kernels for a GPU: a task is a workgroup, and every value is a scalar or a subgroup's matrix.
#pragma once

#include "expr/kernel.h"
#include "kernels/gpu_target.h"
#include "kernels/launch_shape.h"

namespace toposc::kernels {

// Into how many pieces to cut each of `outputs` reductions over `length` points, for a second launch to
// combine: enough to fill the device, and to bound both rounding error and any invocation's loops.
int64_t gpu_reduction_pieces(const GpuTarget& target, int64_t outputs, int64_t length, bool is_contraction);

// Whether a nest with a softmax is better as one launch than as several.
bool gpu_takes_softmax(const expr::Algebra& algebra, const expr::Nest& nest);

// How many values of Kernel::choice are worth timing. None of them changes what memory the kernel needs.
int gpu_choice_count(const expr::Kernel& kernel, const GpuTarget& target);

LaunchShape gpu_launch_shape(const expr::Kernel& kernel, const GpuTarget& target);
std::string describe_gpu_schedule(const expr::Kernel& kernel, const GpuTarget& target);
loop::Function generate_gpu(const expr::Kernel& kernel, const GpuTarget& target);

}  // namespace toposc::kernels
