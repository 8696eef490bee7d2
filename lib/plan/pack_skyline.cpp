#include "plan/pack_skyline.h"

#include <algorithm>
#include <numeric>

namespace toposc::packing {

Skyline::Skyline(const Problem& problem, int64_t capacity)
    : problem_(problem),
      capacity_(capacity),
      blocks_in_(problem.load.size()),
      first_block_(problem.load.size() + 1),
      lowest_(problem.blocks.size()),
      support_(problem.blocks.size()),
      floor_(problem.load.size()),
      waiting_bytes_(problem.load),
      links_(problem.load.size() + 1) {
  for (int i = 0; i < std::ssize(problem.blocks); ++i) {
    const Block& block = problem.blocks[i];
    ++first_block_[block.begin + 1];
    for (int section = block.begin; section < block.end; ++section) {
      blocks_in_[section].push_back(i);
      if (section > block.begin) ++links_[section];
    }
    work_ += block.length();
  }
  std::partial_sum(first_block_.begin(), first_block_.end(), first_block_.begin());
}

void Skyline::set(int64_t& slot, int64_t value) {
  if (slot == value) return;
  trail_.emplace_back(&slot, slot);
  slot = value;
  work_ += 2;
}

void Skyline::undo(size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

template <typename Visit>
void Skyline::visit_waiting_neighbours(int block, Visit visit) {
  const auto consider = [&](int other) {
    ++work_;
    if (other != block && lowest_[other] != kDone) visit(other);
  };
  const Block& self = problem_.blocks[block];
  for (const int other : blocks_in_[self.begin]) consider(other);
  for (int other = first_block_[self.begin + 1]; other < first_block_[self.end]; ++other) consider(other);
}

std::optional<SectionRange> Skyline::raise_floors(SectionRange sections, int64_t below) {
  for (int section = sections.begin; section < sections.end; ++section) {
    ++work_;
    if (floor_[section] >= below) continue;
    int64_t least = kDone;
    for (const int block : blocks_in_[section]) {
      ++work_;
      least = std::min(least, lowest_[block]);
      if (least == floor_[section]) break;
    }
    set(floor_[section], least);
    if (least != kDone && slack(section) < 0) return SectionRange{section, section + 1};
  }
  return std::nullopt;
}

Skyline::Effect Skyline::place(int block) {
  const Block& self = problem_.blocks[block];
  const SectionRange own{self.begin, self.end};
  const int64_t top = lowest_[block] + self.bytes;
  set(lowest_[block], kDone);
  for (int section = own.begin; section < own.end; ++section) {
    set(waiting_bytes_[section], waiting_bytes_[section] - self.bytes);
    if (section > own.begin) set(links_[section], links_[section] - 1);
  }
  SectionRange touched = own;
  visit_waiting_neighbours(block, [&](int other) {
    if (lowest_[other] > top) return;
    set(lowest_[other], top);
    set(support_[other], top);
    touched.widen({problem_.blocks[other].begin, problem_.blocks[other].end});
  });
  return {touched, raise_floors(touched, top)};
}

Skyline::Effect Skyline::lift(int block) {
  const Block& self = problem_.blocks[block];
  const SectionRange own{self.begin, self.end};
  int64_t perch = kDone;
  visit_waiting_neighbours(
      block, [&](int other) { perch = std::min(perch, lowest_[other] + problem_.blocks[other].bytes); });
  if (perch + self.bytes > capacity_) return {own, own};
  set(lowest_[block], perch);
  return {own, raise_floors(own, perch)};
}

const std::vector<SectionRange>& Skyline::valleys() {
  valleys_.clear();
  work_ += problem_.sections();
  for (int begin = 0, end = 1; begin < problem_.sections(); begin = end++) {
    const int64_t level = floor_[begin];
    if (level == kDone) continue;
    while (links_[end] > 0 && floor_[end] == level) ++end;
    const bool walled_before = links_[begin] == 0 || floor_[begin - 1] > level;
    const bool walled_after = links_[end] == 0 || floor_[end] > level;
    if (walled_before && walled_after) valleys_.push_back({begin, end});
  }
  return valleys_;
}

Placement Skyline::placement() const {
  Placement placement{support_, 0};
  for (size_t i = 0; i < support_.size(); ++i) {
    placement.height = std::max(placement.height, support_[i] + problem_.blocks[i].bytes);
  }
  return placement;
}

}  // namespace toposc::packing
