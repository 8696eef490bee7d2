#pragma once

#include "report/report.h"

namespace toposc::report {

struct NamedNodes {
  std::vector<Node> nodes;
  std::vector<int> of_plan;  // Where each of Plan::nodes is among them.
  std::map<std::string, int> of_variable;
};

// Gathers the primitives that a step needs into the nodes that the user wrote, and adds those that only the
// plan knows, such as the nodes of a scan's body.
NamedNodes gather_nodes(const Graph& graph, const Plan& plan);

}  // namespace toposc::report
