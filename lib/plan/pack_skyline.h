// A partial placement that is built from the bottom up, and can be taken back.
//
// Any placement can be settled until each block rests on another or on the ground, so only those are built.
// Each waiting block has a lowest possible offset, and a section's floor is the least of these among its
// blocks. A placement fails once a floor plus the bytes that still wait there passes the capacity.
#pragma once

#include <algorithm>
#include <optional>

#include "plan/pack_problem.h"

namespace toposc::packing {

struct SectionRange {
  int begin = 0;
  int end = 0;

  bool meets(SectionRange other) const { return begin < other.end && other.begin < end; }
  void widen(SectionRange other) { *this = {std::min(begin, other.begin), std::max(end, other.end)}; }
};

class Skyline {
 public:
  // The lowest offset of a block that is placed, and the floor of a section whose blocks all are.
  static constexpr int64_t kDone = INT64_MAX / 2;

  struct Effect {
    SectionRange touched;  // Covers every block that changed.
    // Sections whose waiting blocks can no longer all be placed.
    std::optional<SectionRange> conflict;
  };

  Skyline(const Problem& problem, int64_t capacity);

  // The two choices for a block at the floor of a valley: it stays there, or it goes on a waiting block.
  Effect place(int block);
  Effect lift(int block);

  size_t mark() const { return trail_.size(); }
  void undo(size_t mark);

  // Runs of sections with one floor, under which no waiting block can go. None, once all are placed.
  const std::vector<SectionRange>& valleys();
  const std::vector<int>& blocks_in(int section) const { return blocks_in_[section]; }
  int64_t floor(int section) const { return floor_[section]; }
  int64_t slack(int section) const { return capacity_ - floor_[section] - waiting_bytes_[section]; }
  int64_t lowest(int block) const { return lowest_[block]; }
  bool supported(int block) const { return support_[block] == lowest_[block]; }
  Placement placement() const;
  int64_t work() const { return work_; }

 private:
  void set(int64_t& slot, int64_t value);
  template <typename Visit>
  void visit_waiting_neighbours(int block, Visit visit);
  std::optional<SectionRange> raise_floors(SectionRange sections, int64_t below);

  const Problem& problem_;
  int64_t capacity_;
  std::vector<std::vector<int>> blocks_in_;
  std::vector<int> first_block_;  // The first that begins at each section.

  std::vector<int64_t> lowest_;
  std::vector<int64_t> support_;  // The top of a placed neighbour. Of a placed block, its offset.
  std::vector<int64_t> floor_;
  std::vector<int64_t> waiting_bytes_;
  std::vector<int64_t> links_;  // How many waiting blocks join each section to the one before.

  std::vector<std::pair<int64_t*, int64_t>> trail_;
  std::vector<SectionRange> valleys_;
  int64_t work_ = 0;
};

}  // namespace toposc::packing
