// Assigns offsets to buffers with known lifetimes, so that no two that are live at once overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace toposc {

struct Lifetime {
  int64_t first = 0;  // Live from `first` to `last`, both included.
  int64_t last = 0;
  int64_t bytes = 0;
};

struct Packing {
  std::vector<int64_t>
      offsets;  // Each is a sum of other buffers' sizes, so aligned sizes give aligned offsets.
  int64_t height = 0;
  int64_t lower_bound = 0;  // The most bytes live at once.
};

// How long to search when the first answers miss the bound. Bounded by work, so the result never varies.
enum class PackingEffort : uint8_t { Normal, Thorough };

Packing pack_buffers(std::span<const Lifetime> buffers, PackingEffort effort = PackingEffort::Normal);

}  // namespace toposc
