// Rough times and sizes, by which the passes trade one for the other.
#pragma once

#include "tensor/dataflow.h"
#include "tensor/passes.h"

namespace toposc::tensor {

// The time that one thread takes for the stage when its operands are in cache.
double stage_seconds(const Program& program, const Machine& machine, const Nest& nest);

// Each value's bytes, times how likely it is to matter: only what is live near a peak sets the arena's size.
std::unordered_map<ValueId, double> weigh_values(const Program& program, const Dataflow& flow);

}  // namespace toposc::tensor
