// One step of a graph as a StableHLO module:
//
//   main(inputs..., state...) -> (outputs..., next state..., fault)
//
// Fixed weights are constants. There is a fault only if the graph has checks: it is 0, or the number from 1
// of the first check that failed.
#pragma once

#include "graph/graph.h"

namespace toposc::stablehlo {

inline constexpr int kFormatVersion = 1;

// The variables that main takes, by their indices in Graph::variables.
std::vector<int> arguments_of(const Graph& graph);

// `weights` gives a variable's value, by its index. `sink` is given the text, piece by piece.
void write_module(const Graph& graph, const std::function<Tensor(int)>& weights,
                  const std::function<void(std::string_view)>& sink);

}  // namespace toposc::stablehlo
