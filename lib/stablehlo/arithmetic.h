// The primitives that compute. Where StableHLO leaves a case to the implementation, as it does a division by
// zero or a cast that overflows, that case is spelled out.
#pragma once

#include "graph/primitive.h"
#include "stablehlo/writer.h"

namespace toposc::stablehlo {

Value map(Writer& out, ScalarOp op, Values operands, DType result);
// The body of a reduction or a scatter.
Region combiner(Writer& out, ScalarOp op, DType dtype);
Value reduce(Writer& out, ScalarOp op, const Value& x, const Shape& axes);
Value contract(Writer& out, const primitive::Contract& how, Value left, Value right, const Type& type);

}  // namespace toposc::stablehlo
