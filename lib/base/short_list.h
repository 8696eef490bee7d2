// Lists of a few plain items, for the passes' innermost loops, where allocating would take most of the time.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace toposc {

// Items that lie elsewhere. Unlike a span, it compares by content, and a parameter can be given `{a, b}`.
template <typename T>
struct ListView : std::span<const T> {
  using std::span<const T>::span;
  ListView(std::span<const T> items) : std::span<const T>(items) {}  // NOLINT(google-explicit-constructor)
  ListView(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}

  operator std::vector<T>() const {
    return {this->begin(), this->end()};
  }  // NOLINT(google-explicit-constructor)
  friend bool operator==(ListView a, ListView b) { return std::ranges::equal(a, b); }
};

// Lives on the stack for as long as it is short.
template <typename T>
class ShortList {
 public:
  ShortList() = default;
  ShortList(const ShortList&) = delete;
  ShortList& operator=(const ShortList&) = delete;

  void push_back(const T& item) {
    if (size_ == near_.size()) far_.assign(near_.begin(), near_.end());
    if (size_ >= near_.size()) {
      far_.push_back(item);
    } else {
      near_[size_] = item;
    }
    ++size_;
  }
  std::span<T> items() { return {far_.empty() ? near_.data() : far_.data(), size_}; }

 private:
  std::array<T, 12> near_;
  std::vector<T> far_;
  size_t size_ = 0;
};

}  // namespace toposc

template <typename T>
inline constexpr bool std::ranges::enable_borrowed_range<toposc::ListView<T>> = true;
