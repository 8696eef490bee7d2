#include "plan/pack_first_fit.h"

#include <algorithm>
#include <bit>

namespace toposc::packing {
namespace {

// Beyond this average a block goes on top of the others, so that fragmentation cannot make a pass quadratic.
constexpr int64_t kStepsPerBlock = 1000;

}  // namespace

FirstFit::FirstFit(const Problem& problem)
    : problem_(problem),
      leaves_(static_cast<int>(std::bit_ceil(problem.load.size()))),
      nodes_(2 * static_cast<size_t>(leaves_)) {}

void FirstFit::insert(Ranges& ranges, Range range) {
  const auto first = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](const Range& other) { return other.end < range.begin; });
  auto last = first;
  while (last != ranges.end() && last->begin <= range.end) ++last;
  if (first == last) {
    ranges.insert(first, range);
    return;
  }
  *first = {std::min(first->begin, range.begin), std::max((last - 1)->end, range.end)};
  ranges.erase(first + 1, last);
}

// Visits the largest nodes that the block covers, and those that it covers in part.
template <typename Visit>
void FirstFit::visit_nodes(const Block& block, Visit visit) {
  const int begin = block.begin + leaves_;
  const int end = block.end + leaves_;
  for (int left = begin, right = end; left < right; left /= 2, right /= 2) {
    if (left % 2 != 0) visit(nodes_[left++], true);
    if (right % 2 != 0) visit(nodes_[--right], true);
  }
  for (int level = 1; (begin >> level) > 0; ++level) {
    const int inside = (1 << level) - 1;
    const int left = (begin & inside) != 0 ? begin >> level : 0;
    const int right = (end & inside) != 0 ? end >> level : 0;
    if (left != 0) visit(nodes_[left], false);
    if (right != 0 && right != left) visit(nodes_[right], false);
  }
}

int64_t FirstFit::lowest_gap(const Block& block, int64_t work_limit) {
  obstacles_.clear();
  int64_t top = 0;
  visit_nodes(block, [&](const Node& node, bool covered) {
    ++work_;
    const Ranges& ranges = covered ? node.somewhere : node.throughout;
    if (ranges.empty()) return;
    obstacles_.emplace_back(ranges);
    top = std::max(top, ranges.back().end);
  });
  int64_t offset = 0;
  while (work_ < work_limit) {
    const int64_t tried = offset;
    for (std::span<const Range>& ranges : obstacles_) {
      size_t passed = 0;
      for (; passed < ranges.size() && ranges[passed].begin < offset + block.bytes; ++passed) {
        offset = std::max(offset, ranges[passed].end);
      }
      ranges = ranges.subspan(passed);
      work_ += 1 + static_cast<int64_t>(passed);
    }
    if (offset == tried) return offset;
  }
  return top;
}

Placement FirstFit::place(std::span<const int> order) {
  for (Node& node : nodes_) {
    node.throughout.clear();
    node.somewhere.clear();
  }
  Placement placement{std::vector<int64_t>(order.size()), 0};
  int64_t work_limit = work_;
  for (const int index : order) {
    const Block& block = problem_.blocks[index];
    work_limit += kStepsPerBlock;
    const int64_t offset = lowest_gap(block, work_limit);
    const Range range{offset, offset + block.bytes};
    visit_nodes(block, [&](Node& node, bool covered) {
      insert(node.somewhere, range);
      if (covered) insert(node.throughout, range);
    });
    placement.offsets[index] = offset;
    placement.height = std::max(placement.height, range.end);
  }
  return placement;
}

}  // namespace toposc::packing
