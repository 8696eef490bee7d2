// The passes trade time for memory at a price. The search raises that price until the plan fits, for each
// mix of tiling and recomputing, and judges every try by the plan that it really gives.
#include "driver/budget.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace toposc {
namespace {

constexpr double kPriceStep = 4;
constexpr int kPriceSteps = 8;
// Bounds the search: tries times launches.
constexpr size_t kSearchEffort = 60'000;

struct Mix {
  bool tiles;
  bool recomputes;
  double aim;  // The passes see neither scratch nor fragmentation, so it can pay to aim below the budget.
};
constexpr std::array<Mix, 5> kMixes = {
    {{true, true, 0.9}, {true, false, 0.9}, {false, true, 0.9}, {true, true, 0.6}, {true, false, 0.5}}};

class BudgetSearch {
 public:
  BudgetSearch(const tensor::Program& program, const PlanSettings& settings, const CompileOptions& options,
               const Strategy& lean, const Plan& unconstrained)
      : program_(program),
        settings_(settings),
        budget_(options.budget_bytes),
        arena_budget_(budget_ - (unconstrained.total_bytes() - unconstrained.bytes_in(Space::Arena))),
        unconstrained_arena_(unconstrained.bytes_in(Space::Arena)),
        smallest_bytes_(unconstrained.total_bytes()),
        tries_left_(std::max<int64_t>(kSearchEffort / (unconstrained.launches.size() + 1), 2)),
        lean_(lean),
        smallest_(lean) {
    settings_.effort = PackingEffort::Quick;
  }

  Strategy run() {
    const int64_t tries = tries_left_;
    for (const Mix& mix : kMixes) {
      if (arena_budget_ > 0) climb(mix);
    }
    if (fastest_) return *fastest_;
    // These tries do not depend on the budget, so the smallest of them is found again when it is asked for.
    tries_left_ = tries;
    for (const int64_t shrink : {16, 4, 64, 1 << 20}) {
      for (const int step : {kPriceSteps, kPriceSteps / 2}) {
        for (const bool recomputes : {true, false}) {
          const Strategy strategy = strategy_for({true, recomputes}, unconstrained_arena_ / shrink, step);
          if (const int64_t bytes = attempt(strategy); bytes < smallest_bytes_)
            std::tie(smallest_bytes_, smallest_) = std::pair(bytes, strategy);
        }
      }
    }
    return fastest_.value_or(smallest_);
  }

 private:
  Strategy strategy_for(const Mix& mix, int64_t target, double step) const {
    const tensor::MemoryGoal goal = {target, lean_.tiling.byte_price * std::pow(kPriceStep, step)};
    Strategy strategy = lean_;
    if (mix.tiles) strategy.tiling = goal;
    if (mix.recomputes) strategy.recomputing = goal;
    strategy.recomputes_first = mix.recomputes;
    return strategy;
  }

  // Bisects for the lowest price at which the mix fits.
  void climb(const Mix& mix) {
    const auto target = static_cast<int64_t>(mix.aim * static_cast<double>(arena_budget_));
    double too_low = 0;
    double enough = kPriceSteps;
    while (enough - too_low > 0.5 && tries_left_ > 0) {
      const double step = (too_low + enough) / 2;
      (attempt(strategy_for(mix, target, step)) <= budget_ ? enough : too_low) = step;
    }
  }

  int64_t attempt(const Strategy& strategy) {
    if (tries_left_-- <= 0) return std::numeric_limits<int64_t>::max();
    const Plan plan = place(program_, strategy, settings_, {}).plan;
    if (plan.total_bytes() <= budget_ && (!fastest_ || plan.estimated_seconds() < fastest_seconds_)) {
      fastest_ = strategy;
      fastest_seconds_ = plan.estimated_seconds();
    }
    return plan.total_bytes();
  }

  const tensor::Program& program_;
  PlanSettings settings_;
  int64_t budget_;
  int64_t arena_budget_;
  int64_t unconstrained_arena_;
  int64_t smallest_bytes_;
  int64_t tries_left_;
  Strategy lean_;
  Strategy smallest_;
  std::optional<Strategy> fastest_;
  double fastest_seconds_ = 0;
};

void describe_concessions(const Plan& unconstrained, Plan& plan) {
  const auto recomputed = [](const Plan& of) {
    return std::ranges::count_if(of.launches, &Launch::recomputed);
  };
  if (recomputed(plan) > recomputed(unconstrained)) {
    plan.concessions.push_back(
        cat("Recomputes in ", recomputed(plan), " launches instead of ", recomputed(unconstrained), "."));
  }
  const auto name_at = [](const Plan& of, int launch) {
    return of.nodes[of.launches[launch].nodes.back()].name;
  };
  for (const Loop& loop : plan.loops) {
    const auto is_same = [&](const Loop& other) {
      return other.count == loop.count && name_at(unconstrained, other.first) == name_at(plan, loop.first);
    };
    if (std::ranges::any_of(unconstrained.loops, is_same)) continue;
    plan.concessions.push_back(cat("Runs '", name_at(plan, loop.first), "' to '", name_at(plan, loop.last),
                                   "' in ", loop.count, " tiles."));
  }
}

}  // namespace

Scheduled place_within_budget(tensor::Program program, const PlanSettings& settings,
                              const CompileOptions& options) {
  const tensor::MemoryGoal modest = {0, fair_byte_price(program, settings.machine)};
  // Recomputing is a sure loss of time, where tiles often gain some.
  const Strategy lean = {{0, modest.byte_price / 2}, modest};
  if (options.budget_bytes == 0) return place(std::move(program), lean, settings, options);
  const Scheduled unconstrained = place(program, lean, settings, options);
  Scheduled chosen = unconstrained;
  if (unconstrained.plan.total_bytes() > options.budget_bytes) {
    const Strategy strategy = BudgetSearch(program, settings, options, lean, unconstrained.plan).run();
    chosen = place(std::move(program), strategy, settings, options);
    describe_concessions(unconstrained.plan, chosen.plan);
  }
  chosen.plan.unconstrained_seconds = unconstrained.plan.estimated_seconds();
  return chosen;
}

}  // namespace toposc
