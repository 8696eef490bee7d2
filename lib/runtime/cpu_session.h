#pragma once

#include <memory>

#include "runtime/cpu_image.h"

namespace toposc {

// Fails if this processor lacks what the plan's target has. `poison_arena` fills it with NaN before each
// step.
std::unique_ptr<Session> open_on_cpu(const Plan& plan, const std::vector<KernelCode>& code,
                                     const WeightFiller& fill_weight, bool poison_arena);

// One more session of an image, with its own state, arena and threads.
std::unique_ptr<Session> open_on_cpu(std::shared_ptr<const CpuImage> image);

}  // namespace toposc
