#include "plan/packer.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "plan/pack_first_fit.h"

namespace toposc {
namespace packing {
namespace {

using Priority = std::pair<double, double> (*)(const Block&);

constexpr std::array<Priority, 3> kPriorities = {
    [](const Block& block) { return std::pair<double, double>(block.bytes, block.length()); },
    [](const Block& block) { return std::pair<double, double>(block.length(), block.bytes); },
    [](const Block& block) {
      return std::pair<double, double>(static_cast<double>(block.bytes) * block.length(), block.length());
    },
};

std::vector<int> order_by(const Problem& problem, Priority priority) {
  std::vector<int> order(problem.blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair(priority(problem.blocks[a]), b) > std::pair(priority(problem.blocks[b]), a);
  });
  return order;
}

Placement solve(const Problem& problem, int64_t goal, PackingEffort effort) {
  FirstFit first_fit(problem);
  Placement best;
  for (const Priority priority : kPriorities) {
    std::vector<int> order = order_by(problem, priority);
    for (int round = 0; round < (effort == PackingEffort::Quick ? 1 : 3) && best.height > goal; ++round) {
      const Placement placement = first_fit.place(order);
      if (placement.height < best.height) best = placement;
      std::vector<int> over;
      std::vector<int> under;
      for (const int i : order)
        (placement.offsets[i] + problem.blocks[i].bytes > goal ? over : under).push_back(i);
      order = std::move(over);
      order.insert(order.end(), under.begin(), under.end());
    }
  }
  return best;
}

}  // namespace
}  // namespace packing

Packing pack_buffers(std::span<const Lifetime> buffers, PackingEffort effort) {
  const std::vector<packing::Problem> problems = packing::independent_problems(buffers);
  Packing result{std::vector<int64_t>(buffers.size())};
  for (const packing::Problem& problem : problems) {
    result.lower_bound = std::max(result.lower_bound, std::ranges::max(problem.load));
  }
  for (const packing::Problem& problem : problems) {
    const packing::Placement placement =
        packing::solve(problem, std::max(result.lower_bound, result.height), effort);
    result.height = std::max(result.height, placement.height);
    for (size_t i = 0; i < problem.blocks.size(); ++i) {
      result.offsets[problem.blocks[i].buffer] = placement.offsets[i];
    }
  }
  return result;
}

}  // namespace toposc
