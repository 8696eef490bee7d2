// Data-parallel training. Each rank runs the same graph on its own rows of a step, and the step minimises the
// mean of the ranks' losses, weighted by their rows.
#pragma once

#include "graph/builder.h"

namespace toposc {

// The input that tells a rank its part in a step. By default it is the only rank.
inline constexpr std::string_view kRankRowsInput = "distributed.rows";
struct RankRows {
  int64_t first = 0;
  int64_t own = 1;  // 0 if a short last step has none left for this rank.
  int64_t total = 1;

  Tensor as_tensor() const;
};

// The states that each rank has its own value of, such as a recurrent layer's, by index in Graph::variables.
std::vector<int> states_of_one_rank(const Graph& graph);

}  // namespace toposc

namespace toposc::lang {

// Whether nodes added now can see the other ranks' values. Those in a scan cannot.
bool spans_ranks(Builder& builder);

// This rank's fraction of the step's rows.
Value rank_share(Builder& builder, DType dtype);
// Where this rank's `count` elements would start, were the ranks' tensors joined along the batch.
Value rank_offset(Builder& builder, int64_t count);
// x, or zeros on a rank that has no rows.
Value unless_idle(Value x);

// The parts, which have one float dtype, travel together.
Values sum_over_ranks(const Values& parts);

}  // namespace toposc::lang
