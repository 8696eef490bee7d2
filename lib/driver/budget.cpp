// The passes trade time for memory by rough models. The search tries several prices or, under a budget,
// several divisions of the work between recomputing and tiling, and judges every try by the plan that it
// really gives.
#include "driver/budget.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/lists.h"
#include "driver/strategies.h"
#include "runtime/team.h"

namespace toposc {
namespace {

// With no budget, a plan's cost is its time times its arena to a power: half the arena is worth 11% of the
// time, or 16% where there are gradients, since the arena is then most of the memory.
constexpr double kMemoryExponent = 0.15;
constexpr double kMemoryExponentWithGradients = 0.22;
constexpr int64_t kNegligibleArena = 256 << 10;
// Bound the search, in tries times stages.
constexpr int64_t kLeanEffort = 4'000;
constexpr int64_t kBudgetEffort = 40'000;

// The passes see neither scratch nor reuse in place, so a miss is corrected, up to this many times in all.
constexpr int kMostAims = 3;
// For the smallest plan, when nothing fits.
constexpr size_t kFrugalMixes = 6;
constexpr int kFrugalSteps = 4;

struct Try {
  Strategy strategy;
  Scheduled scheduled;

  int64_t bytes() const { return scheduled.plan.total_bytes(); }
  int64_t arena() const { return scheduled.plan.bytes_in(Space::Arena); }
  double seconds() const { return scheduled.plan.estimated_seconds(); }
};

void describe_concessions(const Try& lean, Try& chosen) {
  const Plan& before = lean.scheduled.plan;
  Plan& plan = chosen.scheduled.plan;
  const auto recomputed = [](const Plan& of) {
    return std::ranges::count_if(of.launches, &Launch::recomputed);
  };
  if (plan.bytes_in(Space::Weight) < before.bytes_in(Space::Weight))
    plan.concessions.emplace_back("Does more convolutions directly, which takes smaller weights.");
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
        outline_(outline_of(program, settings.machine)),
        stages_(std::ssize(program.body) + 1) {}

  Try run() const {
    std::vector<Strategy> strategies = affordable(lean_strategies(outline_), kLeanEffort);
    const auto lean_count = std::ssize(strategies);
    // A huge graph's first aim runs beside its lean try, so it has to guess what lies outside the arena.
    const int64_t room = budget_ - outline_.outside_bytes;
    if (is_huge() && room > 0)
      strategies.push_back(aimed_strategy(outline_, blind_target(room), mixes_[0], 0));
    std::vector<Try> tries = attempt_all(strategies);
    Try& lean = *std::ranges::min_element(tries.begin(), tries.begin() + lean_count, {},
                                          [&](const Try& candidate) { return lean_cost(candidate); });
    if (budget_ == 0) return std::move(lean);
    if (tries.size() > lean_count && !fits(tries.back())) tries.pop_back();
    Try chosen = fits(lean) ? lean : within_budget(lean, tries);
    chosen.scheduled.plan.unconstrained_seconds = lean.seconds();
    describe_concessions(lean, chosen);
    return chosen;
  }

 private:
  bool fits(const Try& candidate) const { return candidate.bytes() <= budget_; }

  double lean_cost(const Try& candidate) const {
    return candidate.seconds() *
           std::pow(static_cast<double>(candidate.arena() + kNegligibleArena),
                    outline_.has_gradients ? kMemoryExponentWithGradients : kMemoryExponent);
  }

  bool is_huge() const { return stages_ > kLeanEffort; }
  // For an aim that cannot be corrected.
  static int64_t blind_target(int64_t room) { return room - (room / 8); }

  // Only tries that do not depend on the budget may be the smallest, so that it is found again when asked
  // for.
  Try within_budget(const Try& lean, const std::vector<Try>& first_tries) const {
    const auto is_fit = [&](const Try& candidate) { return fits(candidate); };
    if (is_huge() && fits(first_tries.back())) return first_tries.back();
    std::vector<Try> tries = first_tries;
    if (!is_huge()) append(tries, attempt_all(affordable(dear_strategies(outline_), kBudgetEffort / 4)));
    for (const std::vector<Try>& aimed : {aimed_tries(lean), tries_with_smaller_weights(lean)})
      std::ranges::copy_if(aimed, std::back_inserter(tries), is_fit);
    if (std::ranges::none_of(tries, is_fit)) append(tries, frugal_tries(lean));
    return std::move(
        *std::ranges::min_element(tries, {}, [&](const Try& candidate) { return rank(candidate); }));
  }

  Try attempt(const Strategy& strategy) const { return {strategy, place(program_, strategy, settings_, {})}; }

  std::vector<Strategy> affordable(std::vector<Strategy> strategies, int64_t effort) const {
    strategies.resize(std::clamp<int64_t>(effort / stages_, 1, std::ssize(strategies)));
    return strategies;
  }

  std::vector<Try> attempt_all(const std::vector<Strategy>& strategies) const {
    std::vector<Try> tries(strategies.size());
    for_each_in_parallel(tries.size(), [&](size_t i) { tries[i] = attempt(strategies[i]); });
    return tries;
  }

  std::vector<Try> tries_with_smaller_weights(const Try& lean) const {
    const auto is_prepared = [](const Plan::Weight& weight) { return weight.prepare != nullptr; };
    if (std::ranges::none_of(lean.scheduled.plan.weights, is_prepared)) return {};
    Strategy strategy = lean.strategy;
    strategy.extra_weight_bytes = 0;
    const Try plain = attempt(strategy);
    std::vector<Try> tries = aimed_tries(plain);
    strategy.extra_weight_bytes =
        budget_ - (plain.bytes() - plain.arena()) - std::max(lean.arena(), plain.arena());
    if (strategy.extra_weight_bytes > 0) append(tries, aimed_tries(attempt(strategy)));
    return tries;
  }

  // Gives each of the first mixes that the effort allows up to `most_turns` tries.
  std::vector<Try> for_mixes(size_t most_mixes, int64_t most_turns,
                             const std::function<Try(const Mix&, int64_t turns)>& search) const {
    const int64_t most_tries = std::max<int64_t>(kBudgetEffort / stages_, 2);
    const int64_t turns = std::min(most_tries / 2, most_turns);
    std::vector<Try> tries;
    const auto go_up_to = [&](size_t count) {
      const size_t first = tries.size();
      tries.resize(std::min<size_t>({count, most_mixes, static_cast<size_t>(most_tries / turns)}));
      for_each_in_parallel(tries.size() - first,
                           [&](size_t i) { tries[first + i] = search(mixes_[first + i], turns); });
    };
    go_up_to(kBasicMixes);
    if (std::ranges::any_of(tries[0].scheduled.plan.launches, &Launch::recomputed)) go_up_to(mixes_.size());
    return tries;
  }

  // Nearer the budget first, and then faster.
  std::pair<int64_t, double> rank(const Try& candidate) const {
    return {std::max(candidate.bytes(), budget_), candidate.seconds()};
  }

  // Aims lower each time, even after a hit: the passes' models are rough, so that can also give a faster
  // plan.
  Try aim(const Try& start, const Mix& mix, int64_t aims) const {
    const int64_t arena_budget = budget_ - (start.bytes() - start.arena());
    int64_t target = aims == 1 ? blind_target(arena_budget) : arena_budget;
    std::optional<Try> best;
    for (int64_t done = 1; done <= aims && target > 0; ++done) {
      Try next = attempt(aimed_strategy(outline_, target, mix, start.strategy.extra_weight_bytes));
      target -= std::clamp<int64_t>(next.bytes() - budget_, 0, target / 4) + (done * done * target / 32);
      if (!best || rank(next) < rank(*best)) best = std::move(next);
    }
    return std::move(best).value_or(start);
  }

  std::vector<Try> aimed_tries(const Try& start) const {
    if (fits(start) || start.bytes() - start.arena() >= budget_) return {start};
    return for_mixes(mixes_.size(), kMostAims,
                     [&](const Mix& mix, int64_t aims) { return aim(start, mix, aims); });
  }

  // Bisects for the lowest target that is about met. A far lower one would spend time where the peak is not.
  Try smallest_for(const Try& lean, const Mix& mix, int64_t steps) const {
    auto met = static_cast<double>(lean.arena());
    double missed = met / 128;
    std::optional<Try> smallest;
    for (int64_t step = 0; step < steps; ++step) {
      const double target = std::sqrt(met * missed);
      Try next = attempt(aimed_strategy(outline_, static_cast<int64_t>(target) + 1, mix, 0));
      met = std::min(met, static_cast<double>(next.arena()));
      if (met > 1.2 * target) {
        missed = std::max(target, met / 2);
      } else {
        met = std::min(met, target);
      }
      if (!smallest || next.bytes() < smallest->bytes()) smallest = std::move(next);
    }
    return std::move(smallest).value_or(lean);
  }

  std::vector<Try> frugal_tries(const Try& lean) const {
    return for_mixes(kFrugalMixes, kFrugalSteps,
                     [&](const Mix& mix, int64_t steps) { return smallest_for(lean, mix, steps); });
  }

  const tensor::Program& program_;
  const PlanSettings& settings_;
  int64_t budget_;
  tensor::Outline outline_;
  int64_t stages_;
  std::vector<Mix> mixes_ = mixes();
};

}  // namespace

Scheduled choose_plan(const tensor::Program& program, const PlanSettings& settings,
                      const CompileOptions& options) {
  Try chosen = PlanSearch(program, settings, options.budget_bytes).run();
  if (!options.dump_folder.empty()) place(program, chosen.strategy, settings, options);
  return std::move(chosen.scheduled);
}

}  // namespace toposc
