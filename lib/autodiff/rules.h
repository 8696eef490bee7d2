// The derivative of each primitive. Both functions give a cotangent for each of a node's inputs, which is
// absent if it is zero or not `wanted`.
#pragma once

#include "graph/builder.h"

namespace toposc::lang {

// Not for Composites, Scans or Results.
Values input_cotangents(Value node, Value cotangent, const std::vector<bool>& wanted);

// `cotangents` are those of the Scan's results. Makes the Scan stack what the backward loop needs.
Values scan_cotangents(Value loop, const Values& cotangents, const std::vector<bool>& wanted);

}  // namespace toposc::lang
