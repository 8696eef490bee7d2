#pragma once

#include <cstddef>
#include <cstdint>

namespace toposc {

inline constexpr int64_t kCacheLineBytes = 64;

// Zeroed memory straight from the system, with `margin` readable bytes on either side.
class Pages {
 public:
  explicit Pages(int64_t bytes, int64_t margin = 0);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }
  void make_executable() const;  // And no longer writable.

 private:
  std::byte* mapping_ = nullptr;
  size_t mapped_bytes_ = 0;
  std::byte* data_ = nullptr;
};

}  // namespace toposc
