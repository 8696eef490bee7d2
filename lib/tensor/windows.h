// Strided windows as index maps.
#pragma once

#include "tensor/stage_writer.h"

namespace toposc::tensor {

// The tensor `base`, of shape `base_shape`, seen through a window of shape `shape`.
Expr lower_view(Algebra& algebra, StageWriter& writer, const primitive::View& view, Expr base,
                const Shape& base_shape, const Shape& shape);

// The adjoint: each element of the base gathers the window's elements that lie on it, so nothing scatters.
Expr lower_fold(Algebra& algebra, StageWriter& writer, const primitive::Window& window, Expr operand,
                const Shape& window_shape, const Shape& base_shape);

}  // namespace toposc::tensor
