#pragma once

#include <cstddef>
#include <cstdint>

namespace toposc {

// Mixes integers and enums into a key for a hash table.
class Hasher {
 public:
  template <typename... Parts>
  Hasher& add(Parts... parts) {
    (mix(static_cast<uint64_t>(parts)), ...);
    return *this;
  }
  size_t value() const { return state_; }

 private:
  void mix(uint64_t part) {
    state_ = (state_ ^ part) * 0x9E3779B97F4A7C15;
    state_ ^= state_ >> 29;
  }

  uint64_t state_ = 1;
};

}  // namespace toposc
