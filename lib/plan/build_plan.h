#pragma once

#include <functional>

#include "expr/kernel.h"
#include "kernels/launch_shape.h"

#include "tensor/machine.h"
#include "tensor/program.h"

namespace toposc {

struct PlanSettings {
  tensor::Machine machine;
  std::function<kernels::LaunchShape(const expr::Kernel&)> launch_shape;
  int64_t least_alignment = 1;  // Of any buffer.
  // If set, it may reorder and join the launches before buffers are placed, at some cost in memory.
  std::function<void(Plan&, std::vector<expr::Kernel>&)> arrange;
};

// Makes a launch of each stage and a buffer of each value, and places the buffers. The distinct kernels are
// appended to `kernels`.
Plan build_plan(tensor::Program& program, const PlanSettings& settings, std::vector<expr::Kernel>& kernels);

}  // namespace toposc
