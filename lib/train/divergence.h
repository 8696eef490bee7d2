// Finds where a NaN comes from.
#pragma once

#include "train/checkpoint.h"
#include "train/runner.h"

namespace toposc {

bool any_has_nan(const TensorMap& tensors);

// The step that made a NaN has overwritten the state that it started from. Keeping a copy at every step
// would slow all runs, so this one goes again from `start`, to the same bits, until the first step whose loss
// is not finite or whose new state has a NaN. The reference interpreter takes that step, and the error names
// the node where the value arises.
[[noreturn]] void explain_divergence(BatchRunner& runner, Batches& batches, Ranks& ranks,
                                     const Checkpoint& start, int64_t noticed_step);

}  // namespace toposc
