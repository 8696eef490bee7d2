#pragma once

#include "driver/pipeline.h"

namespace toposc {

// With no budget, a plan that is fast and, where that costs little time, small. With one, the fastest that
// was found to fit; or if none was, a small one whose own size would be met as a budget.
Scheduled choose_plan(const tensor::Program& program, const PlanSettings& settings,
                      const CompileOptions& options);

}  // namespace toposc
