#include "report/budget.h"

#include <algorithm>

#include "report/format.h"

namespace toposc::report {

void require_within_budget(const Plan& plan, const Graph& graph) {
  constexpr size_t kLargestShown = 8;
  if (plan.budget_bytes == 0 || plan.total_bytes() <= plan.budget_bytes) return;
  const Report report = make_report(plan, graph);
  std::vector<std::string> parts;
  for (int space = 0; space < kSpaceCount; ++space) {
    const int64_t bytes = report.space_bytes[space];
    if (bytes > 0) parts.push_back(cat(kSpaceNames[space], " ", format_bytes(bytes)));
  }
  throw Error(cat("no plan fits the budget of ", format_bytes(plan.budget_bytes),
                  "; the smallest budget found to fit is ", report.total_bytes, " bytes (",
                  format_bytes(report.total_bytes), ")\nThat plan's parts: ", join(parts),
                  ".\nIts largest tensors at the peak:\n",
                  block_table(report, report.largest_at_peak(true), kLargestShown)),
              {}, ExitStatus::OverBudget);
}

std::vector<CurvePoint> trade_off_curve(int points_between, const std::function<Plan(int64_t)>& plan_within) {
  const auto point_at = [&](int64_t budget) {
    const Plan plan = plan_within(budget);
    return CurvePoint{plan.total_bytes(), plan.bytes_in(Space::Arena), plan.estimated_seconds(),
                      budget > 0 ? budget : plan.total_bytes()};
  };
  std::vector<CurvePoint> points = {point_at(0), point_at(plan_within(1).total_bytes())};
  const int64_t smallest = points.back().total_bytes;
  // Time rises fastest near the smallest plan, so the points draw closer there.
  int64_t excess = points.front().total_bytes - smallest;
  for (int i = 0; i < points_between && excess > 1; ++i) {
    const int64_t budget = smallest + excess * points_between / (points_between + 4);
    points.push_back(point_at(budget));
    excess = std::min(budget, points.back().total_bytes) - smallest;
  }
  std::sort(points.begin(), points.end(), [](const CurvePoint& a, const CurvePoint& b) {
    return std::pair(a.estimated_seconds, a.total_bytes) < std::pair(b.estimated_seconds, b.total_bytes);
  });
  std::vector<CurvePoint> curve;
  for (const CurvePoint& point : points) {
    if (curve.empty() || point.total_bytes < curve.back().total_bytes) curve.push_back(point);
  }
  return curve;
}

std::optional<int64_t> largest_fitting(int64_t start, const std::function<Fit(int64_t)>& try_size) {
  constexpr int64_t kWidestGap = 256;  // Between one valid size and the next.
  std::optional<int64_t> best;
  int64_t low = 1;  // The answer is `best`, or lies from `low` up to, but not including, `high`.
  int64_t high = kLargestDimTried + 1;
  for (int64_t probe = std::clamp<int64_t>(start, low, kLargestDimTried); low < high;) {
    int64_t size = probe;
    Fit fit = try_size(size);
    while (fit == Fit::Invalid && size + 1 < std::min(high, probe + kWidestGap)) fit = try_size(++size);
    if (fit == Fit::Fits) {
      best = size;
      low = size + 1;
    } else {
      high = probe;
    }
    probe = std::min(2 * best.value_or(high), low + (high - low) / 2);
  }
  return best;
}

}  // namespace toposc::report
