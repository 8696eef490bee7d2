#include "base/shape.h"

#include <algorithm>

#include "base/error.h"

namespace toposc {

int64_t element_count(const Shape& shape) {
  int64_t bound = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape ", to_string(shape), " has a negative size");
    empty |= size == 0;
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) || bound > kMaxElements) {
      fail("shape ", to_string(shape), " is too large: the limit is 2^44 elements");
    }
  }
  return empty ? 0 : bound;
}

std::vector<int64_t> row_major_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string to_string(const Shape& shape) { return cat("[", join(shape), "]"); }

std::ostream& operator<<(std::ostream& out, const Type& type) {
  return out << type.dtype << to_string(type.shape);
}

}  // namespace toposc
