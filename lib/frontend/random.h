#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace toposc {

// SplitMix64. Unlike the standard library's distributions, it gives the same numbers everywhere.
class Random {
 public:
  // Each name has a stream of its own, so that adding a parameter leaves the others as they were.
  Random(uint64_t seed, std::string_view name) : state_(seed) {
    for (const unsigned char letter : name) state_ = bits() ^ letter;
    state_ = bits();
  }

  uint64_t bits() {
    uint64_t x = state_ += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }
  uint64_t below(uint64_t count) { return bits() % count; }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }  // In [0, 1).
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  uint64_t state_;
};

}  // namespace toposc
