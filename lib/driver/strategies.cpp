#include "driver/strategies.h"

#include <algorithm>
#include <cmath>

namespace toposc {
namespace {

// Against the fair price of a byte.
constexpr double kDearestRecomputing = 1024;
constexpr double kDearestWithLargeWeights = 64;

// Recomputing is a sure loss of time, where tiles often gain some.
tensor::MemoryGoal recomputing_at(const tensor::Outline& outline, double factor) {
  return {0, factor * outline.fair_byte_price / 2};
}

tensor::MemoryGoal tiling_at(const tensor::Outline& outline, double factor) {
  return {0, factor * outline.fair_byte_price};
}

}  // namespace

std::vector<Strategy> lean_strategies(const tensor::Outline& outline) {
  std::vector<Strategy> strategies;
  for (const double factor : {1.0, 2.0, 0.25, 5.0})
    strategies.push_back({recomputing_at(outline, factor), tiling_at(outline, factor), factor >= 1});
  return strategies;
}

std::vector<Strategy> dear_strategies(const tensor::Outline& outline) {
  std::vector<Strategy> strategies;
  for (const double tiling : {16, 64, 8, 256, 32, 4096}) {
    for (const double recomputing : {1.0, std::min(tiling / 4, 8.0)}) {
      strategies.push_back({recomputing_at(outline, recomputing), tiling_at(outline, tiling), true,
                            tiling > kDearestWithLargeWeights ? 0 : INT64_MAX});
    }
  }
  return strategies;
}

std::vector<Mix> mixes() {
  std::vector<Mix> all = {{0}, {1}, {1, 0.25}, {1, 0.5}, {0.5}, {0.5, 0.25}};
  for (const double sixteenths : {4, 12, 6, 10, 2, 14, 5, 7}) all.push_back({sixteenths / 16});
  return all;
}

Strategy aimed_strategy(const tensor::Outline& outline, int64_t arena_bytes, const Mix& mix,
                        int64_t extra_weight_bytes) {
  const auto target = static_cast<double>(arena_bytes);
  const double way = std::max(1.0, static_cast<double>(outline.peak_bytes) / target);
  const tensor::MemoryGoal recomputing = {static_cast<int64_t>(target * std::pow(way, mix.tiled_share)),
                                          kDearestRecomputing * outline.fair_byte_price};
  const tensor::MemoryGoal tiling = {arena_bytes, outline.fair_byte_price, mix.left_by_inner_tiles};
  return {mix.tiled_share < 1 ? recomputing : recomputing_at(outline, 1), tiling, true, extra_weight_bytes};
}

}  // namespace toposc
