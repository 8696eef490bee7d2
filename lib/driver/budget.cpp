// The passes trade time for memory at a price, by rough models. The search tries several prices, for each mix
// of tiling and recomputing, and judges every try by the plan that it really gives.
#include "driver/budget.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/lists.h"
#include "runtime/team.h"

namespace toposc {
namespace {

// With no budget, a plan's cost is its time times its arena to this power: half the memory is worth 11%.
constexpr double kMemoryExponent = 0.15;
constexpr int64_t kNegligibleArena = 256 << 10;
// Bound the search, in tries times stages.
constexpr int64_t kLeanEffort = 4'000;
constexpr int64_t kBudgetEffort = 40'000;

struct Mix {
  bool tiles = true;
  bool recomputes = true;
  // The passes see neither scratch nor fragmentation, so it can pay to aim below the budget.
  double aim = 0.9;
};
constexpr std::array<Mix, 6> kMixes = {
    {{true, true}, {false, true}, {true, false}, {true, true, 0.5}, {true, false, 0.5}, {true, true, 0.25}}};
// Prices are the fair one times two to a power, up to this.
constexpr double kHighestPower = 14;

struct Try {
  Strategy strategy;
  Scheduled scheduled;

  int64_t bytes() const { return scheduled.plan.total_bytes(); }
  int64_t arena() const { return scheduled.plan.bytes_in(Space::Arena); }
  double seconds() const { return scheduled.plan.estimated_seconds(); }
  double lean_cost() const {
    return seconds() * std::pow(static_cast<double>(arena() + kNegligibleArena), kMemoryExponent);
  }
};

void describe_concessions(const Try& lean, Try& chosen) {
  const Plan& before = lean.scheduled.plan;
  Plan& plan = chosen.scheduled.plan;
  const auto recomputed = [](const Plan& of) {
    return std::ranges::count_if(of.launches, &Launch::recomputed);
  };
  if (plan.bytes_in(Space::Weight) < before.bytes_in(Space::Weight))
    plan.concessions.emplace_back("Convolves directly, which takes smaller weights.");
  if (recomputed(plan) > recomputed(before))
    plan.concessions.push_back(
        cat("Recomputes in ", recomputed(plan), " launches instead of ", recomputed(before), "."));
  const auto name_at = [](const Plan& of, int launch) {
    return of.nodes[of.launches[launch].nodes.back()].name;
  };
  std::set<std::pair<int64_t, std::string>> known;
  for (const Loop& loop : before.loops) known.emplace(loop.count, name_at(before, loop.first));
  for (const Loop& loop : plan.loops) {
    if (known.contains({loop.count, name_at(plan, loop.first)})) continue;
    plan.concessions.push_back(cat("Runs '", name_at(plan, loop.first), "' to '", name_at(plan, loop.last),
                                   "' in ", loop.count, " tiles."));
  }
}

class PlanSearch {
 public:
  PlanSearch(const tensor::Program& program, const PlanSettings& settings, int64_t budget)
      : program_(program),
        settings_(settings),
        budget_(budget),
        fair_price_(fair_byte_price(program, settings.machine)),
        stages_(std::ssize(program.body) + 1) {}

  Try run() const {
    std::vector<Try> tries = lean_tries();
    Try lean = std::ranges::min(tries, {}, &Try::lean_cost);
    if (budget_ == 0) return lean;
    if (lean.bytes() > budget_) append(tries, aimed_tries(lean));
    const auto fits = [&](const Try& candidate) { return candidate.bytes() <= budget_; };
    if (std::ranges::none_of(tries, fits)) tries = frugal_tries(lean);
    Try chosen = fits(lean) ? lean : std::ranges::min(tries, {}, [&](const Try& candidate) {
      return std::pair(std::max(candidate.bytes(), budget_), candidate.seconds());
    });
    chosen.scheduled.plan.unconstrained_seconds = lean.seconds();
    describe_concessions(lean, chosen);
    return chosen;
  }

 private:
  Try attempt(const Strategy& strategy) const { return {strategy, place(program_, strategy, settings_, {})}; }

  std::vector<Try> attempt_all(std::vector<Strategy> strategies, int64_t effort) const {
    strategies.resize(std::clamp<int64_t>(effort / stages_, 1, std::ssize(strategies)));
    std::vector<Try> tries(strategies.size());
    for_each_in_parallel(tries.size(), [&](size_t i) { tries[i] = attempt(strategies[i]); });
    return tries;
  }

  // Recomputing is a sure loss of time, where tiles often gain some.
  Strategy lean_strategy(double factor) const {
    return {{0, factor * fair_price_ / 2}, {0, factor * fair_price_}, factor >= 1};
  }

  std::vector<Try> lean_tries() const {
    return attempt_all({lean_strategy(1), lean_strategy(2), lean_strategy(0.25), lean_strategy(5)},
                       kLeanEffort);
  }

  Strategy strategy_for(const Mix& mix, int64_t target, double power) const {
    const tensor::MemoryGoal goal = {target, fair_price_ * std::exp2(power)};
    const Strategy lean = lean_strategy(1);
    return {mix.recomputes ? goal : lean.recomputing, mix.tiles ? goal : lean.tiling, true, false};
  }

  // Enlarged weights are given up first. Then, for each mix, this bisects for the lowest price at which it
  // fits.
  std::vector<Try> aimed_tries(const Try& lean) const {
    Strategy plain = lean.strategy;
    plain.enlarges_weights = false;
    const auto is_prepared = [](const Plan::Weight& weight) { return weight.prepare != nullptr; };
    const Try start = std::ranges::any_of(lean.scheduled.plan.weights, is_prepared) ? attempt(plain) : lean;
    const int64_t arena_budget = budget_ - (start.bytes() - start.arena());
    if (arena_budget <= 0 || start.bytes() <= budget_) return {start};
    const int64_t tries = std::max<int64_t>(kBudgetEffort / stages_, 2);
    const int64_t steps = std::clamp<int64_t>(tries / 2, 1, 5);
    std::vector<Try> best(std::min<int64_t>(tries / steps, kMixes.size()), start);
    for_each_in_parallel(best.size(), [&](size_t i) {
      double too_low = 0;
      double enough = kHighestPower;
      for (int step = 0; step < steps; ++step) {
        const double power = (too_low + enough) / 2;
        Try next = attempt(strategy_for(
            kMixes[i], static_cast<int64_t>(kMixes[i].aim * static_cast<double>(arena_budget)) + 1, power));
        (next.bytes() <= budget_ ? enough : too_low) = power;
        if (next.bytes() <= budget_ && (best[i].bytes() > budget_ || next.seconds() < best[i].seconds()))
          best[i] = std::move(next);
      }
    });
    return best;
  }

  // These do not depend on the budget, so the smallest of them is found again when it is asked for.
  std::vector<Try> frugal_tries(const Try& lean) const {
    std::vector<Strategy> strategies;
    for (const int64_t shrink : {16, 4, 64, 2}) {
      for (const double power : {kHighestPower / 2, kHighestPower, kHighestPower / 4}) {
        for (const bool recomputes : {true, false})
          strategies.push_back(strategy_for({true, recomputes}, (lean.arena() / shrink) + 1, power));
      }
    }
    std::vector<Try> tries = attempt_all(std::move(strategies), kBudgetEffort / 2);
    tries.push_back(lean);
    return tries;
  }

  const tensor::Program& program_;
  const PlanSettings& settings_;
  int64_t budget_;
  double fair_price_;
  int64_t stages_;
};

}  // namespace

Scheduled choose_plan(const tensor::Program& program, const PlanSettings& settings,
                      const CompileOptions& options) {
  Try chosen = PlanSearch(program, settings, options.budget_bytes).run();
  if (!options.dump_folder.empty()) place(program, chosen.strategy, settings, options);
  return std::move(chosen.scheduled);
}

}  // namespace toposc
