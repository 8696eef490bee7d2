#pragma once

#include <ostream>

#include "base/dtype.h"

namespace toposc {

// What a subgroup multiplies in one instruction: rows x depth by depth x columns, of `dtype`, summed in f32.
struct MatrixShape {
  DType dtype = DType::F16;
  int rows = 0;
  int columns = 0;
  int depth = 0;
  bool operator==(const MatrixShape&) const = default;
};

// "f16=16x8x16".
inline std::ostream& operator<<(std::ostream& out, const MatrixShape& shape) {
  return out << shape.dtype << '=' << shape.rows << 'x' << shape.columns << 'x' << shape.depth;
}

}  // namespace toposc
