#pragma once

#include <memory>

#include "runtime/plan.h"

namespace toposc {

// Fails if this processor lacks what the plan's target has. `poison_arena` fills it with NaN before each
// step.
std::unique_ptr<Session> open_on_cpu(const Plan& plan, const std::vector<KernelCode>& code,
                                     const WeightFiller& fill_weight, bool poison_arena);

}  // namespace toposc
