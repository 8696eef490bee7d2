#pragma once

#include "graph/builder.h"

namespace toposc::lang {

// The gradients of the step's loss over all ranks, in f32 or f64; absent for a weight that it does not depend
// on. They are summed in buckets, each as soon as the backward pass has filled it. The buckets depend on the
// weights alone, so ranks agree on them whatever their processors and batches.
Values gradients_over_ranks(Value loss, const Values& weights);

}  // namespace toposc::lang
