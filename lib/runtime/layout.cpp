#include <algorithm>
#include <cstring>

#include "runtime/plan.h"

namespace toposc {
namespace {

// Calls `move(position in the buffer, position in the tensor)` for each element that is not padding.
template <typename Move>
class LayoutWalk {
 public:
  LayoutWalk(const Layout& layout, Move move)
      : layout_(layout), move_(move), left_(layout.shape), strides_(row_major_strides(layout.shape)) {}

  void visit(size_t level, int64_t packed, int64_t plain) {
    const auto [extent, stride, axis] = layout_.digits[level];
    const int64_t step = stride / strides_[axis];
    const int64_t left = left_[axis];
    const int64_t count = std::min(extent, step == 1 ? left : ceil_div(left, step));
    packed *= extent;
    if (level + 1 == layout_.digits.size()) {
      for (int64_t i = 0; i < count; ++i) move_(packed + i, plain + (i * stride));
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      left_[axis] = left - (i * step);
      visit(level + 1, packed + i, plain + (i * stride));
    }
    left_[axis] = left;
  }

 private:
  const Layout& layout_;
  Move move_;
  Shape left_;  // By axis: the elements from the current position to its end.
  std::vector<int64_t> strides_;
};

template <size_t kSize, bool kPacks>
void copy_sized(const Layout& layout, const std::byte* from, std::byte* to) {
  const auto move = [=](int64_t packed, int64_t plain) {
    std::memcpy(to + ((kPacks ? packed : plain) * kSize), from + ((kPacks ? plain : packed) * kSize), kSize);
  };
  LayoutWalk(layout, move).visit(0, 0, 0);
}

template <bool kPacks>
void copy_elements(const Type& type, const Layout& layout, const std::byte* from, std::byte* to) {
  if (type.count() == 0) return;
  if (layout.digits.empty()) {
    std::memmove(to, from, type.bytes());
    return;
  }
  switch (size_of(type.dtype)) {
    case 1:
      return copy_sized<1, kPacks>(layout, from, to);
    case 2:
      return copy_sized<2, kPacks>(layout, from, to);
    case 4:
      return copy_sized<4, kPacks>(layout, from, to);
    default:
      return copy_sized<8, kPacks>(layout, from, to);
  }
}

}  // namespace

void pack(const Tensor& tensor, const Layout& layout, std::byte* buffer) {
  copy_elements<true>(tensor.type(), layout, tensor.data(), buffer);
}
void unpack(const std::byte* buffer, const Layout& layout, const Tensor& tensor) {
  copy_elements<false>(tensor.type(), layout, buffer, tensor.data());
}

}  // namespace toposc
