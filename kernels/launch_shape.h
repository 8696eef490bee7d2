#pragma once

#include "loop/ir.h"

namespace toposc::kernels {

// What a plan must know to launch a kernel. Choosing it is cheap, and needs no code.
struct LaunchShape {
  int64_t tasks = 1;
  // Working memory for each thread, passed as one more argument after the kernel's own. 0: none.
  int64_t scratch_bytes = 0;
  double seconds = 0;  // An estimate.
};

}  // namespace toposc::kernels
