// Questions about a budget, answered by planning again with other budgets or other sizes.
#pragma once

#include <functional>

#include "report/report.h"

namespace toposc::report {

// If the plan exceeds its budget, fails with ExitStatus::OverBudget, the smallest budget that was found to
// fit, and the largest tensors at the peak.
void require_within_budget(const Plan& plan, const Graph& graph);

// Plans that trade time for memory, from the fastest to the smallest; none is beaten on both counts.
// `plan_within` takes a budget, or 0 for none, and gives the smallest plan if none fits.
std::vector<CurvePoint> trade_off_curve(int points_between,
                                        const std::function<Plan(int64_t budget)>& plan_within);

inline constexpr int64_t kLargestDimTried = int64_t{1} << 30;

enum class Fit : uint8_t { Fits, TooLarge, Invalid };

// The largest size that fits, taking memory to grow with size. `start` must be valid; other sizes need not
// be, as when a width must divide into heads. Empty if none fits.
std::optional<int64_t> largest_fitting(int64_t start, const std::function<Fit(int64_t size)>& try_size);

}  // namespace toposc::report
