#include "report/budget.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "sample.h"

namespace toposc::report {
namespace {

TEST_CASE("a plan over its budget names the budget that fits and the largest tensors") {
  Sample sample = make_sample();
  sample.plan.budget_bytes = 1472;
  CHECK_NOTHROW(require_within_budget(sample.plan, sample.graph));
  sample.plan.budget_bytes = 1471;
  try {
    require_within_budget(sample.plan, sample.graph);
    FAIL("it fits");
  } catch (const Error& error) {
    CHECK(error.status == ExitStatus::OverBudget);
    CHECK(error.what() == doctest::Contains("the smallest budget found to fit is 1472 bytes"));
    CHECK(error.what() == doctest::Contains("models/sample.json:6:2  \"b\": {add}"));
  }
}

TEST_CASE("the curve runs from the fastest plan to the smallest, and drops those that are beaten") {
  const std::vector<std::pair<int64_t, double>> plans = {{1000, 1}, {600, 3}, {300, 2}, {100, 5}};
  const std::vector<CurvePoint> curve = trade_off_curve(7, [&](int64_t budget) {
    const auto fits = [&](const auto& plan) { return budget == 0 || plan.first <= budget; };
    const auto [bytes, seconds] = *std::find_if(plans.begin(), plans.end() - 1, fits);
    return Plan{.launches = {{.estimated_seconds = seconds}}, .space_bytes = {0, 0, 0, 0, bytes}};
  });
  std::vector<int64_t> totals(curve.size());
  std::ranges::transform(curve, totals.begin(), &CurvePoint::total_bytes);
  CHECK(totals == std::vector<int64_t>{1000, 300, 100});
  CHECK(curve.back().budget_bytes == 100);
}

TEST_CASE("the largest size that fits is found from any start, among sizes that are valid") {
  for (const int64_t multiple : {1, 12, 64}) {
    for (const int64_t limit : {0, 1, 11, 12, 100, 767, 768, 123'456}) {
      CAPTURE(multiple);
      CAPTURE(limit);
      const std::optional<int64_t> found = largest_fitting(192, [&](int64_t size) {
        if (size % multiple != 0) return Fit::Invalid;
        return size <= limit ? Fit::Fits : Fit::TooLarge;
      });
      CHECK(found.value_or(0) == limit / multiple * multiple);
    }
  }
  CHECK(largest_fitting(1, [](int64_t) { return Fit::Fits; }) == kLargestDimTried);
}

}  // namespace
}  // namespace toposc::report
