// The ways of trading time for memory that are worth a try, each list with the likeliest first.
#pragma once

#include "driver/pipeline.h"

namespace toposc {

// With no budget: prices near the fair one.
std::vector<Strategy> lean_strategies(const tensor::Outline& outline);

// Far higher prices. They sometimes find what a target's rough count of bytes rules out.
std::vector<Strategy> dear_strategies(const tensor::Outline& outline);

// How to divide the way down to a target between recomputing and tiling.
struct Mix {
  double tiled_share = 0;  // On a logarithmic scale.
  double left_by_inner_tiles = 0.85;
};
std::vector<Mix> mixes();
// The later mixes differ from these first ones only in how much they recompute.
inline constexpr size_t kBasicMixes = 4;

Strategy aimed_strategy(const tensor::Outline& outline, int64_t arena_bytes, const Mix& mix,
                        int64_t extra_weight_bytes);

}  // namespace toposc
