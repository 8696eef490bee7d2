#pragma once

#include "expr/kernel.h"
#include "tensor/program.h"

namespace toposc::tensor {

struct StageKernel {
  expr::Kernel kernel;
  std::vector<ValueId> arguments;
};

// The stage over flat buffers. `loop_counts` are those of the loops around it, outermost first.
StageKernel to_kernel(Program& program, const Stage& stage, std::span<const int64_t> loop_counts);

// Joins neighbouring axes that every index walks as one, so that short ones still fill vectors.
void coalesce_axes(expr::Kernel& kernel);

// Whether the kernel is still right when the two arguments are one buffer.
bool may_overwrite(const expr::Kernel& kernel, int written, int read);

}  // namespace toposc::tensor
