// The primitives that move elements. None takes an empty operand.
#pragma once

#include "graph/primitive.h"
#include "stablehlo/writer.h"

namespace toposc::stablehlo {

Value view(Writer& out, const primitive::View& how, Value x, const Shape& shape);
Value fold(Writer& out, const primitive::Window& window, const Value& operand, const Shape& shape);
Value gather(Writer& out, int batch_rank, const Value& table, const Value& indices, const Shape& shape);
Value scatter(Writer& out, const primitive::Scatter& how, const Value& table, const Value& indices,
              const Value& updates);

}  // namespace toposc::stablehlo
