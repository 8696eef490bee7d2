#include "graph/ranks.h"

#include <algorithm>

#include "base/lists.h"
#include "graph/algebra.h"

namespace toposc {

Tensor RankRows::as_tensor() const {
  Tensor tensor({DType::I64, {3}});
  int64_t index = 0;
  for (const int64_t rows : {first, own, total}) tensor.set(index++, Scalar::integer(DType::I64, rows));
  return tensor;
}

std::vector<int> states_of_one_rank(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(readers); ++id) {
    if (graph.nodes[id].as<primitive::SumOverRanks>() != nullptr) continue;
    for (const NodeId input : graph.dependencies(id)) readers[input].push_back(id);
  }
  std::vector<NodeId> pending;
  for (const Variable& variable : graph.variables) {
    if (variable.role == Role::Input) pending.push_back(variable.node);
    if (variable.next != kNoNode) readers[variable.next].push_back(variable.node);
  }
  std::vector<bool> differs(graph.nodes.size());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!differs[id]) append(pending, readers[id]);
    differs[id] = true;
  }
  std::vector<int> states = first_integers(graph.variables.size());
  std::erase_if(states, [&](int index) {
    return graph.variables[index].next == kNoNode || !differs[graph.variables[index].node];
  });
  return states;
}

}  // namespace toposc

namespace toposc::lang {
namespace {

struct RowValues {
  Value first;
  Value own;
  Value total;
};

RowValues rank_rows(Builder& builder) {
  const std::vector<Variable>& variables = builder.graph().variables;
  const auto known = std::ranges::find_if(variables, [](const Variable& variable) {
    return variable.internal && variable.name == kRankRowsInput;
  });
  const Type type = RankRows().as_tensor().type();
  const Value rows = known != variables.end()
                         ? builder.value(known->node)
                         : builder.declare({.name = std::string(kRankRowsInput),
                                            .internal = true,
                                            .initial = [](uint64_t) { return RankRows().as_tensor(); }},
                                           type);
  return {pick(rows, 0, 0), pick(rows, 0, 1), pick(rows, 0, 2)};
}

}  // namespace

bool spans_ranks(Builder& builder) { return builder.graph().distributed && builder.iterations().empty(); }

Value rank_share(Builder& builder, DType dtype) {
  const RowValues rows = rank_rows(builder);
  return cast(cast(rows.own, widened(dtype)) / cast(rows.total, widened(dtype)), dtype);
}

Value rank_offset(Builder& builder, int64_t count) {
  const RowValues rows = rank_rows(builder);
  return rows.first * count / rows.own;
}

Value unless_idle(Value x) { return select(rank_rows(x.builder()).own > 0, x, 0); }

Values sum_over_ranks(const Values& parts) {
  const DType dtype = parts.front().dtype();
  Values wide;
  int64_t count = 0;
  for (const Value part : parts) {
    wide.push_back(cast(part, widened(dtype)));
    count += part.count();
  }
  const Value all = parts.front().builder().add(primitive::SumOverRanks{}, wide, {widened(dtype), {count}});
  Values sums;
  int64_t offset = 0;
  for (const Value part : parts) {
    sums.push_back(cast(reshape(slice(all, 0, offset, part.count()), part.shape()), dtype));
    offset += part.count();
  }
  return sums;
}

}  // namespace toposc::lang
