// The packing problem with time reduced to sections: the moments at which a maximal set of buffers is live.
// Two buffers are live at once exactly if they share a section.
#pragma once

#include "plan/packer.h"

namespace toposc::packing {

struct Block {
  int begin = 0;  // Covers the sections from `begin` up to, but not including, `end`.
  int end = 0;
  int64_t bytes = 0;
  int buffer = 0;  // Which of the caller's it is.

  int length() const { return end - begin; }
};

struct Problem {
  std::vector<Block> blocks;  // In order of `begin`.
  std::vector<int64_t> load;  // The bytes live in each section.

  int sections() const { return static_cast<int>(load.size()); }
};

struct Placement {
  std::vector<int64_t> offsets;  // Of each block.
  int64_t height = INT64_MAX;
};

// Cuts wherever no buffer is live, which gives problems that can be solved apart. Drops empty buffers.
std::vector<Problem> independent_problems(std::span<const Lifetime> buffers);

// For each block, the greatest load among its sections.
std::vector<int64_t> peak_loads(const Problem& problem);

}  // namespace toposc::packing
