#pragma once

#include "driver/driver.h"
#include "kernels/gpu.h"

namespace toposc {

// Times each kernel's schedules on the device, and gives it and its launches the fastest. With the cache, a
// kernel is timed only once for a device and its driver.
void tune_for_gpu(Plan& plan, std::vector<expr::Kernel>& kernels, const kernels::GpuTarget& target,
                  const CompileOptions& options);

}  // namespace toposc
