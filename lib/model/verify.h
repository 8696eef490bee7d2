// Holds a device to the reference interpreter.
#pragma once

#include "model/model.h"

namespace toposc {

// Where `found` first strays from `expected` by more than rounding explains, as a phrase. Empty if nowhere.
// An f32 tensor is held to the graph's precision, since an operand may have been rounded the other way.
std::string describe_difference(const Tensor& expected, const Tensor& found, DType precision = DType::F32);

// Takes one step, and compares its outputs and its new state with what the reference makes of the same
// inputs and old state. If they differ, fails with ExitStatus::ResultsDiffer and the first node that does.
void verified_step(Model& model, Session& session, const TensorMap& inputs);

}  // namespace toposc
