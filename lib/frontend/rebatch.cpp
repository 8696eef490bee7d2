#include "frontend/rebatch.h"

#include <algorithm>

namespace toposc::frontend {

Shape rebatched(Shape target, const Shape& written, const Shape& actual) {
  const auto [was, now] = std::ranges::mismatch(written, actual);
  if (was == written.end() || now == actual.end() || *was == 0) return target;
  const int64_t count = element_count(written);
  const int64_t outer = element_count({written.begin(), was});
  int64_t known = 1;
  for (const int64_t size : target) {
    if (size > 0 && __builtin_mul_overflow(known, size, &known)) return target;
  }
  const bool infers = std::ranges::count(target, -1) > 0;
  if (count % known != 0 || (!infers && known != count)) return target;
  int64_t before = 1;
  for (int64_t& size : target) {
    const int64_t extent = size == -1 ? count / known : size;
    if (before * extent > outer) {
      if (size != -1 && before * extent % (outer * *was) == 0) size = size / *was * *now;
      break;
    }
    before *= extent;
  }
  return target;
}

}  // namespace toposc::frontend
