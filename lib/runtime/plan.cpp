#include "runtime/plan.h"

#include <numeric>

namespace toposc {

int64_t Plan::total_bytes() const { return std::reduce(space_bytes.begin(), space_bytes.end()); }

double Plan::estimated_seconds() const {
  double seconds = 0;
  for (const Launch& launch : launches) seconds += launch.estimated_seconds;
  return seconds;
}

std::vector<int64_t> Plan::live_bytes() const {
  std::vector<int64_t> live(launches.size() + 1);
  for (const Buffer& buffer : buffers) {
    if (buffer.space != Space::Arena) continue;
    live[buffer.first] += buffer.bytes * buffer.copies;
    live[buffer.last + 1] -= buffer.bytes * buffer.copies;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

}  // namespace toposc
