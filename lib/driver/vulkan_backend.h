#pragma once

#include "gpu/gpu.h"
#include "kernels/gpu_target.h"

namespace toposc {

// What plans for the device are made for, when no --target is given.
kernels::GpuTarget target_of(const gpu::DeviceInfo& device);

}  // namespace toposc
