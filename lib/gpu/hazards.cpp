#include "gpu/hazards.h"

#include <algorithm>
#include <map>

namespace toposc::gpu {
namespace {

class ByteSet {
 public:
  bool meets(const Buffer& buffer) const {
    const auto next = ends_.upper_bound({buffer.space, buffer.offset});
    return buffer.bytes > 0 && next != ends_.end() && next->first.first == buffer.space &&
           next->second < buffer.offset + buffer.bytes;
  }

  void add(const Buffer& buffer) {
    int64_t begin = buffer.offset;
    int64_t end = begin + buffer.bytes;
    while (meets(buffer)) {
      const auto met = ends_.upper_bound({buffer.space, buffer.offset});
      begin = std::min(begin, met->second);
      end = std::max(end, met->first.second);
      ends_.erase(met);
    }
    if (begin < end) ends_[{buffer.space, end}] = begin;
  }

 private:
  std::map<std::pair<Space, int64_t>, int64_t> ends_;  // Where each disjoint range ends, to where it begins.
};

class TurnWalker {
 public:
  TurnWalker(const Plan& plan, const std::function<void(const Turn&)>& visit) : plan_(plan), visit_(visit) {}

  void walk(int first, int last, size_t next_loop, int64_t repeats) {
    for (int launch = first; launch <= last; ++launch) {
      if (next_loop == plan_.loops.size() || plan_.loops[next_loop].first != launch) {
        visit_({launch, counters_, repeats, needs_barrier(plan_.launches[launch])});
        continue;
      }
      const Loop& loop = plan_.loops[next_loop];
      for (counters_.push_back(0); counters_.back() < loop.count; ++counters_.back()) {
        walk(launch, loop.last, next_loop + 1, repeats * loop.count);
      }
      counters_.pop_back();
      launch = loop.last;
      while (next_loop < plan_.loops.size() && plan_.loops[next_loop].first <= loop.last) ++next_loop;
    }
  }

 private:
  bool needs_barrier(const Launch& launch) {
    const bool has_hazard = std::ranges::any_of(launch.arguments, [&](const Launch::Argument& argument) {
      const Buffer& buffer = plan_.buffers[argument.buffer];
      return written_.meets(buffer) || (argument.written && read_.meets(buffer));
    });
    if (has_hazard) read_ = written_ = {};
    for (const Launch::Argument& argument : launch.arguments) {
      (argument.written ? written_ : read_).add(plan_.buffers[argument.buffer]);
    }
    return has_hazard;
  }

  const Plan& plan_;
  const std::function<void(const Turn&)>& visit_;
  std::vector<uint32_t> counters_;
  ByteSet read_;  // Since the last barrier.
  ByteSet written_;
};

}  // namespace

void for_each_turn(const Plan& plan, const std::function<void(const Turn&)>& visit) {
  TurnWalker(plan, visit).walk(0, static_cast<int>(plan.launches.size()) - 1, 0, 1);
}

CommandCounts count_commands(const Plan& plan) {
  CommandCounts counts;
  for_each_turn(plan, [&](const Turn& turn) {
    ++counts.dispatches;
    counts.barriers += int{turn.needs_barrier};
  });
  return counts;
}

}  // namespace toposc::gpu
