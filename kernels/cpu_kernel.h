#pragma once

#include "base/cpu_target.h"
#include "expr/kernel.h"
#include "kernels/launch_shape.h"
#include "loop/ir.h"

namespace toposc::kernels {

LaunchShape cpu_launch_shape(expr::Kernel kernel, const CpuTarget& target);
loop::Function generate_cpu(expr::Kernel kernel, const CpuTarget& target);

// A line for each variant, with the tile and the blocks that were chosen.
std::string describe_cpu_schedule(expr::Kernel kernel, const CpuTarget& target);

// See tensor::Machine::reduction_pieces.
int64_t cpu_reduction_pieces(int64_t outputs, int64_t length, bool is_contraction, int threads);

}  // namespace toposc::kernels
