#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace toposc {

using Shape = std::vector<int64_t>;

// Far above any real tensor, and low enough that sums of byte counts cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 44;

// Fails on a negative size, or on more than kMaxElements.
int64_t element_count(const Shape& shape);
std::vector<int64_t> row_major_strides(const Shape& shape);
std::string to_string(const Shape& shape);  // "[2, 3]"

struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Type& type);  // "f32[2, 3]"

constexpr int64_t floor_div(int64_t a, int64_t positive) {
  return (a / positive) - (a % positive < 0 ? 1 : 0);
}
constexpr int64_t floor_mod(int64_t a, int64_t positive) { return a - (floor_div(a, positive) * positive); }
constexpr int64_t ceil_div(int64_t a, int64_t positive) { return -floor_div(-a, positive); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace toposc
