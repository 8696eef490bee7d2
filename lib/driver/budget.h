#pragma once

#include "driver/pipeline.h"

namespace toposc {

// The plan with the least estimated time among those found within `options.budget_bytes`. If there is none,
// a small one, whose own size would be met as a budget.
Scheduled place_within_budget(tensor::Program program, const PlanSettings& settings,
                              const CompileOptions& options);

}  // namespace toposc
