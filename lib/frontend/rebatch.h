#pragma once

#include "base/shape.h"

namespace toposc::frontend {

// The target of a reshape that was written for an operand of the shape `written`, when the operand's batch
// axis has another size. The axis of the target that holds the batch grows or shrinks with it.
Shape rebatched(Shape target, const Shape& written, const Shape& actual);

}  // namespace toposc::frontend
