// Checks derivatives against central differences, with every float of the graph widened to f64.
#pragma once

#include "reference/interpreter.h"

namespace toposc::reference {

struct GradientCheck {
  std::string variable;
  // The derivative along one direction, found both ways: the first that disagrees, or else the last.
  double derivative = 0;
  double difference = 0;
  bool agrees = true;
};

// One result for each float input and unfrozen parameter that `y` reads. A `y` of several elements is summed
// with random weights. `probes` is the number of random directions to try for each variable.
std::vector<GradientCheck> check_gradients(const Graph& graph, NodeId y, const Variables& variables,
                                           uint64_t seed, int probes = 3);

}  // namespace toposc::reference
