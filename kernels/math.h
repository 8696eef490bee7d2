// Scalar ops in terms of the few that the loop IR's back ends have.
#pragma once

#include "loop/builder.h"

namespace toposc::math {

// Any op of base/scalar.h, on any dtype and any number of lanes. Casts to and from f16 and bf16 are taken;
// other ops on those two are not, but for Select and Bitcast.
loop::Value apply(loop::Builder& builder, ScalarOp op, DType result,
                  const std::vector<loop::Value>& operands);

}  // namespace toposc::math
