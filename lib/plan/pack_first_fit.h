#pragma once

#include "plan/pack_problem.h"

namespace toposc::packing {

// Puts each block in turn in the lowest gap that holds it. The gaps come from a segment tree over the
// sections whose nodes hold merged address ranges, so a solid stack of any height is passed in one step.
class FirstFit {
 public:
  explicit FirstFit(const Problem& problem);

  Placement place(std::span<const int> order);
  // Steps taken by every call so far.
  int64_t work() const { return work_; }

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };
  using Ranges = std::vector<Range>;  // Sorted, and none touches the next.
  struct Node {
    Ranges throughout;  // Of blocks that cover this node's sections, but not all of its parent's.
    Ranges somewhere;   // Of those, and of the blocks further down.
  };

  static void insert(Ranges& ranges, Range range);
  template <typename Visit>
  void visit_nodes(const Block& block, Visit visit);
  int64_t lowest_gap(const Block& block, int64_t work_limit);

  const Problem& problem_;
  int leaves_;
  std::vector<Node> nodes_;
  std::vector<std::span<const Range>> obstacles_;
  int64_t work_ = 0;
};

}  // namespace toposc::packing
