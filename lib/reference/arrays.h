// What each primitive computes, on whole tensors. `type` is the result's.
#pragma once

#include <span>

#include "graph/primitive.h"

namespace toposc::reference {

Tensor iota(const Type& type);
Tensor map(ScalarOp op, std::span<const Tensor> operands, const Type& type);
Tensor view(const primitive::View& view, const Tensor& base, const Shape& shape);
Tensor fold(const primitive::Window& window, const Tensor& operand, const Type& type);
Tensor concat(int axis, std::span<const Tensor> parts, const Type& type);
// Sums of floats, here and in `fold` and `contract`, are accumulated in f64.
Tensor reduce(const primitive::Reduce& reduction, const Tensor& operand, const Type& type);
Tensor contract(const primitive::Contract& labels, const Tensor& left, const Tensor& right, const Type& type);
Tensor gather(int batch_rank, const Tensor& table, const Tensor& indices, const Type& type);
Tensor scatter(const primitive::Scatter& how, const Tensor& table, const Tensor& indices,
               const Tensor& updates);

Tensor copy_of(const Tensor& tensor);

}  // namespace toposc::reference
