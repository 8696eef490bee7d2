#include "runtime/plan.h"

#include <numeric>

namespace toposc {

int64_t Plan::total_bytes() const { return std::reduce(space_bytes.begin(), space_bytes.end()); }

double Plan::estimated_seconds() const {
  double seconds = 0;
  for (const Launch& launch : launches) seconds += launch.estimated_seconds;
  return seconds;
}

Error error_for(const Plan& plan, const Fault& fault) {
  const Provenance& node = plan.nodes[fault.node];
  Location location = {nullptr, node.line, node.column};
  if (!node.file.empty()) location.file = std::make_shared<SourceFile>(SourceFile{node.file});
  return Error(cat("node '", node.name, "': ", fault.message), location);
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
