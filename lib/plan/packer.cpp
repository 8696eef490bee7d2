#include "plan/packer.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "plan/pack_first_fit.h"
#include "plan/pack_search.h"

namespace toposc {
namespace packing {
namespace {

// A unit of search work takes about a nanosecond.
struct Allowance {
  int64_t tolerance_per_mille;  // A height this far above the bound is good enough.
  int first_fit_rounds;
  int64_t search_per_block;
  int64_t search_in_all;
};

constexpr std::array<Allowance, 2> kAllowances = {{
    {2, 3, 50'000, 30'000'000},
    {0, 6, 5'000'000, 1'000'000'000},
}};

// Past this, each order is tried once and no more.
constexpr int64_t kFirstFitWork = 50'000'000;
constexpr int kSearchAttempts = 6;

// Heights worth reaching: none below `best` is of use, and any up to `enough` ends the effort.
struct Goal {
  int64_t best = 0;
  int64_t enough = 0;
};

// What first fit places first: blocks at the busiest moments, the largest, or the longest.
constexpr int kOrderCount = 4;
std::vector<int> first_order(const Problem& problem, const std::vector<int64_t>& peaks, int kind) {
  std::vector<std::tuple<int64_t, int64_t, int>> keys;
  for (int i = 0; i < std::ssize(problem.blocks); ++i) {
    const Block& block = problem.blocks[i];
    const std::array<std::pair<int64_t, int64_t>, kOrderCount> ranks = {{{peaks[i], block.bytes},
                                                                         {block.length(), block.bytes},
                                                                         {block.bytes, 0},
                                                                         {peaks[i], block.length()}}};
    keys.emplace_back(-ranks[kind].first, -ranks[kind].second, i);
  }
  std::sort(keys.begin(), keys.end());
  std::vector<int> order(keys.size());
  std::transform(keys.begin(), keys.end(), order.begin(), [](const auto& key) { return std::get<2>(key); });
  return order;
}

// Moves the blocks that stuck out above `height` to the front of the order.
void promote(std::vector<int>& order, const Problem& problem, const Placement& placement, int64_t height) {
  std::vector<int> above;
  std::vector<int> below;
  for (const int i : order)
    (placement.offsets[i] + problem.blocks[i].bytes > height ? above : below).push_back(i);
  order = std::move(above);
  order.insert(order.end(), below.begin(), below.end());
}

Placement best_first_fit(const Problem& problem, Goal goal, int rounds) {
  const std::vector<int64_t> peaks = peak_loads(problem);
  FirstFit first_fit(problem);
  std::array<std::vector<int>, kOrderCount> orders;
  Placement best;
  for (int pass = 0; pass < rounds * kOrderCount && best.height > goal.enough; ++pass) {
    std::vector<int>& order = orders[pass % kOrderCount];
    if (pass < kOrderCount) {
      order = first_order(problem, peaks, pass);
    } else if (first_fit.work() > kFirstFitWork) {
      break;
    }
    Placement placement = first_fit.place(order);
    promote(order, problem, placement, goal.best);
    if (placement.height < best.height) best = std::move(placement);
  }
  return best;
}

// Half of the work goes to the best height, where the search prunes most. The rest goes to bisection.
void improve_by_search(Placement& placement, const Problem& problem, Goal goal, int64_t work) {
  int64_t missed = goal.best - 1;
  for (int attempt = 0; attempt <= kSearchAttempts && placement.height > std::max(goal.enough, missed + 1);
       ++attempt) {
    const int64_t capacity = attempt == 0 ? goal.best : missed + (placement.height - missed) / 2;
    if (auto found = search(problem, capacity, attempt == 0 ? work / 2 : work / 2 / kSearchAttempts)) {
      placement = std::move(*found);
    } else {
      missed = capacity;
    }
  }
}

}  // namespace
}  // namespace packing

Packing pack_buffers(std::span<const Lifetime> buffers, PackingEffort effort) {
  const packing::Allowance& allowance = packing::kAllowances[static_cast<size_t>(effort)];
  const std::vector<packing::Problem> problems = packing::independent_problems(buffers);
  Packing result{std::vector<int64_t>(buffers.size())};
  for (const packing::Problem& problem : problems) {
    result.lower_bound = std::max(result.lower_bound, *std::ranges::max_element(problem.load));
  }
  const int64_t near_bound = result.lower_bound + result.lower_bound / 1000 * allowance.tolerance_per_mille;
  for (const packing::Problem& problem : problems) {
    const packing::Goal goal{std::max(result.height, result.lower_bound),
                             std::max(result.height, near_bound)};
    const int64_t work_per_block =
        std::min(allowance.search_per_block, allowance.search_in_all / std::ssize(buffers));
    packing::Placement placement = packing::best_first_fit(problem, goal, allowance.first_fit_rounds);
    packing::improve_by_search(placement, problem, goal, work_per_block * std::ssize(problem.blocks));
    result.height = std::max(result.height, placement.height);
    for (size_t i = 0; i < problem.blocks.size(); ++i) {
      result.offsets[problem.blocks[i].buffer] = placement.offsets[i];
    }
  }
  return result;
}

}  // namespace toposc
