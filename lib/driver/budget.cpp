// The passes trade time for memory by rough models. The search tries several prices or, under a budget,
// several divisions of the work between recomputing and tiling, and judges every try by the plan that it
// really gives.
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
  // How much of the way down to a budget is left to tiles, on a logarithmic scale.
  double tiled_share = 0;
  double left_by_inner_tiles = 0.85;
};
// The likeliest come first. Those after kMixesWithoutRecomputing differ from them only in what they
// recompute.
constexpr std::array<Mix, 14> kMixes = {{{0},
                                         {1},
                                         {1, 0.25},
                                         {1, 0.5},
                                         {0.5},
                                         {0.5, 0.25},
                                         {0.25},
                                         {0.75},
                                         {0.375},
                                         {0.625},
                                         {0.125},
                                         {0.875},
                                         {0.3125},
                                         {0.4375}}};
constexpr size_t kMixesWithoutRecomputing = 4;
// The passes see neither scratch nor reuse in place, so a miss is corrected, up to this many times in all.
constexpr int kMostAims = 3;
constexpr size_t kFrugalMixes = 6;
constexpr int kFrugalSteps = 4;
// Against the fair price of a byte.
constexpr double kDearestRecomputing = 1024;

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
    std::vector<Strategy> strategies =
        affordable({lean_strategy(1), lean_strategy(2), lean_strategy(0.25), lean_strategy(5)}, kLeanEffort);
    const auto lean_count = std::ssize(strategies);
    // A huge graph's first aim runs beside its lean try, so it has to guess what lies outside the arena.
    const int64_t room = budget_ - outline_.outside_bytes;
    if (is_huge() && room > 0) strategies.push_back(strategy_for(blind_target(room), kMixes[0], 0));
    std::vector<Try> tries = attempt_all(strategies);
    Try& lean = *std::ranges::min_element(tries.begin(), tries.begin() + lean_count, {}, &Try::lean_cost);
    if (budget_ == 0) return std::move(lean);
    if (tries.size() > lean_count && !fits(tries.back())) tries.pop_back();
    Try chosen = fits(lean) ? lean : within_budget(lean, tries);
    chosen.scheduled.plan.unconstrained_seconds = lean.seconds();
    describe_concessions(lean, chosen);
    return chosen;
  }

 private:
  bool fits(const Try& candidate) const { return candidate.bytes() <= budget_; }

  bool is_huge() const { return stages_ > kLeanEffort; }
  // For an aim that cannot be corrected.
  static int64_t blind_target(int64_t room) { return room - (room / 8); }

  // Only tries that do not depend on the budget may be the smallest, so that it is found again when asked
  // for.
  Try within_budget(const Try& lean, const std::vector<Try>& first_tries) const {
    const auto is_fit = [&](const Try& candidate) { return fits(candidate); };
    const auto rank = [&](const Try& candidate) {
      return std::pair(std::max(candidate.bytes(), budget_), candidate.seconds());
    };
    if (is_huge() && fits(first_tries.back())) return first_tries.back();
    std::vector<Try> tries = is_huge() ? std::vector<Try>() : priced_tries();
    append(tries, first_tries);
    for (const std::vector<Try>& aimed : {aimed_tries(lean), tries_with_smaller_weights(lean)})
      std::ranges::copy_if(aimed, std::back_inserter(tries), is_fit);
    if (std::ranges::none_of(tries, is_fit)) append(tries, frugal_tries(lean));
    return std::move(*std::ranges::min_element(tries, {}, rank));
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

  // Recomputing is a sure loss of time, where tiles often gain some.
  Strategy lean_strategy(double factor) const {
    return {{0, factor * outline_.fair_byte_price / 2}, {0, factor * outline_.fair_byte_price}, factor >= 1};
  }

  // A price on every byte near the peak sometimes finds what a target's rough count of bytes rules out.
  std::vector<Try> priced_tries() const {
    std::vector<Strategy> strategies;
    for (const double factor : {16, 64, 8, 256, 32, 4096}) {
      for (const double recomputing : {1.0, std::min(factor, 32.0) / 4})
        strategies.push_back({lean_strategy(recomputing).recomputing, lean_strategy(factor).tiling, true,
                              factor > 64 ? 0 : INT64_MAX});
    }
    return attempt_all(affordable(std::move(strategies), kBudgetEffort / 4));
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

  Strategy strategy_for(int64_t target, const Mix& mix, int64_t extra_weight_bytes) const {
    const double way = std::max(1.0, static_cast<double>(outline_.peak_bytes) / static_cast<double>(target));
    const auto before_tiling =
        static_cast<int64_t>(static_cast<double>(target) * std::pow(way, mix.tiled_share));
    const tensor::MemoryGoal recomputing = {before_tiling, kDearestRecomputing * outline_.fair_byte_price};
    return {mix.tiled_share < 1 ? recomputing : lean_strategy(1).recomputing,
            {target, outline_.fair_byte_price, mix.left_by_inner_tiles},
            true,
            extra_weight_bytes};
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
                           [&](size_t i) { tries[first + i] = search(kMixes[first + i], turns); });
    };
    go_up_to(kMixesWithoutRecomputing);
    if (std::ranges::any_of(tries[0].scheduled.plan.launches, &Launch::recomputed)) go_up_to(kMixes.size());
    return tries;
  }

  // The first try that fits, or else the last.
  Try aim(const Try& start, const Mix& mix, int64_t aims) const {
    const int64_t arena_budget = budget_ - (start.bytes() - start.arena());
    int64_t target = aims == 1 ? blind_target(arena_budget) : arena_budget;
    for (int64_t done = 1;; ++done) {
      Try next = attempt(strategy_for(target, mix, start.strategy.extra_weight_bytes));
      target -= std::min(next.bytes() - budget_, target / 4) + (done * done * target / 32);
      if (fits(next) || done == aims || target <= 0) return next;
    }
  }

  std::vector<Try> aimed_tries(const Try& start) const {
    if (fits(start) || start.bytes() - start.arena() >= budget_) return {start};
    return for_mixes(kMixes.size(), kMostAims,
                     [&](const Mix& mix, int64_t aims) { return aim(start, mix, aims); });
  }

  // Bisects for the lowest target that is about met. A far lower one would spend time where the peak is not.
  Try smallest_for(const Try& lean, const Mix& mix, int64_t steps) const {
    auto met = static_cast<double>(lean.arena());
    double missed = met / 128;
    std::optional<Try> smallest;
    for (int64_t step = 0; step < steps; ++step) {
      const double target = std::sqrt(met * missed);
      Try next = attempt(strategy_for(static_cast<int64_t>(target) + 1, mix, 0));
      met = std::min(met, static_cast<double>(next.arena()));
      if (met > 1.2 * target)
        missed = std::max(target, met / 2);
      else
        met = std::min(met, target);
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
};

}  // namespace

Scheduled choose_plan(const tensor::Program& program, const PlanSettings& settings,
                      const CompileOptions& options) {
  Try chosen = PlanSearch(program, settings, options.budget_bytes).run();
  if (!options.dump_folder.empty()) place(program, chosen.strategy, settings, options);
  return std::move(chosen.scheduled);
}

}  // namespace toposc
