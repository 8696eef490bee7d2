// Loops that stay loops in the plan.
#pragma once

#include <functional>

#include "onnx/draft.h"

namespace toposc::onnx {

// Gives the next carries and then the values to stack, from the carries and then a slice of each sequence.
using ScanBody = std::function<Terms(const Terms& arguments)>;

// Loops over the first axis of the sequences, of which there is at least one. Gives the last carries and then
// the stacks. `body` is called once.
Terms scan(const Terms& carries, const Terms& sequences, const ScanBody& body);

// The nodes outside a body that it reads, for each of the draft's bodies.
std::vector<Terms> find_captures(Draft& draft, const std::vector<int>& uses);

}  // namespace toposc::onnx
