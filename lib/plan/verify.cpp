#include "plan/verify.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace toposc {
namespace {

// The outermost loop around each launch whose iterations run at once.
std::vector<const Loop*> parallel_loops(const Plan& plan) {
  std::vector<const Loop*> around(plan.launches.size());
  for (const Loop& loop : plan.loops) {
    if (loop.workers == 1) continue;
    ensure(around[loop.first] == nullptr, "parallel loops do not nest");
    std::fill(around.begin() + loop.first, around.begin() + loop.last + 1, &loop);
  }
  return around;
}

void verify_no_overlap(const Plan& plan) {
  struct Event {
    Space space;
    int64_t time;
    bool opens;
    int64_t begin;
    int64_t end;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  for (const Buffer& buffer : plan.buffers) {
    for (int copy = 0; copy < buffer.copies && buffer.bytes > 0; ++copy) {
      const int64_t begin = buffer.offset + (copy * buffer.copy_stride);
      ensure(begin >= 0 && begin + buffer.bytes <= plan.bytes_in(buffer.space), "a buffer lies in its space");
      events.push_back({buffer.space, buffer.first, true, begin, begin + buffer.bytes});
      events.push_back({buffer.space, buffer.last + 1, false, begin, begin + buffer.bytes});
    }
  }
  std::sort(events.begin(), events.end());
  std::map<int64_t, int64_t> live;
  for (const Event& event : events) {
    if (!event.opens) {
      live.erase(event.begin);
      continue;
    }
    const auto after = live.lower_bound(event.end);
    ensure(after == live.begin() || std::prev(after)->second <= event.begin, "live buffers do not overlap");
    live[event.begin] = event.end;
  }
}

void verify_uses(const Plan& plan) {
  const std::vector<const Loop*> parallel = parallel_loops(plan);
  std::vector<bool> is_written(plan.buffers.size());
  for (int position = 0; position < plan.launches.size(); ++position) {
    const std::vector<Launch::Argument>& arguments = plan.launches[position].arguments;
    for (const Launch::Argument& argument : arguments) {
      const Buffer& buffer = plan.buffers[argument.buffer];
      ensure(!argument.written || (buffer.space != Space::Weight && buffer.space != Space::Input),
             "weights and inputs are only read");
      if (buffer.space != Space::Arena) continue;
      ensure(buffer.first <= position && position <= buffer.last, "a buffer is used only while it is live");
      // A sum over a loop's iterations ignores what it reads in the first.
      ensure(argument.written || is_written[argument.buffer], "a buffer is written before it is read");
      const Loop* loop = parallel[position];
      ensure(loop == nullptr || buffer.copies == loop->workers ||
                 (buffer.first <= loop->first && buffer.last >= loop->last),
             "a buffer that workers share is live through their loop");
    }
    for (const Launch::Argument& argument : arguments) {
      if (argument.written) is_written[argument.buffer] = true;
    }
  }
}

}  // namespace

void verify(const Plan& plan) {
  verify_no_overlap(plan);
  verify_uses(plan);
}

}  // namespace toposc
