#pragma once

#include "graph/graph.h"

namespace toposc {

// Rounds both operands of each f32 Contract to the graph's precision. The sums stay f32, as does all else. No
// derivative may be taken afterwards, and nodes change their ids.
void round_products(Graph& graph);

}  // namespace toposc
