#pragma once

#include "expr/kernel.h"
#include "kernels/cpu_schedule.h"
#include "kernels/expr_emitter.h"

namespace toposc::kernels {

// A thread's scratch holds the panel, and after it the sums that wait between blocks. In elements.
struct ScratchLayout {
  std::vector<int64_t> panel_strides;  // By axis.
  int64_t panel_count = 0;
  bool holds_sums = false;
  int64_t bytes = 0;
};

ScratchLayout scratch_layout(expr::Algebra& algebra, const expr::Nest& nest, const CpuSchedule& schedule);

// Emits one task of the nest. The builder's memories are the kernel's arguments and then its scratch.
void emit_cpu_task(loop::Builder& builder, expr::Kernel& kernel, const expr::Nest& nest,
                   const CpuSchedule& schedule, loop::Value task);

}  // namespace toposc::kernels
