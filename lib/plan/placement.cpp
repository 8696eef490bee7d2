#include "plan/placement.h"

#include <algorithm>

#include "base/lists.h"
#include "plan/packer.h"

namespace toposc {
namespace {

// Smaller buffers outside the arena lie end to end, so that their space is the sum of their sizes.
constexpr int64_t kSmallestAligned = 4096;

void place_outside_arena(Plan& plan, int64_t least_alignment) {
  const auto alignment = [&](const Buffer& buffer) {
    const bool wants_line = buffer.bytes >= kSmallestAligned || buffer.bytes % kArenaAlignment == 0;
    return std::max<int64_t>(least_alignment, wants_line ? kArenaAlignment : size_of(buffer.type.dtype));
  };
  std::vector<int> order = first_integers(plan.buffers.size());
  std::ranges::sort(order, {}, [&](int id) {
    const Buffer& buffer = plan.buffers[id];
    return std::tuple(buffer.bytes % kArenaAlignment != 0, -alignment(buffer), id);
  });
  for (const int id : order) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.space == Space::Arena) continue;
    int64_t& end = plan.space_bytes[static_cast<size_t>(buffer.space)];
    buffer.offset = round_up(end, alignment(buffer));
    end = buffer.offset + buffer.bytes;
  }
}

// Buffers that are placed relative to each other, and then as one.
struct Cluster {
  std::vector<int> buffers;
  int first = 0;
  int last = 0;
};

// A loop's workers do not keep in step, so each has a block of its own for as long as the loop runs.
std::vector<Cluster> clusters_of(const Plan& plan) {
  std::vector<Cluster> clusters;
  std::vector<int> cluster_at(plan.launches.size(), -1);
  for (const Loop& loop : plan.loops) {
    if (loop.workers == 1) continue;
    std::fill(cluster_at.begin() + loop.first, cluster_at.begin() + loop.last + 1, clusters.size());
    clusters.push_back({{}, loop.first, loop.last});
  }
  for (int id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.space != Space::Arena) continue;
    if (buffer.copies > 1 && cluster_at[buffer.first] >= 0) {
      clusters[cluster_at[buffer.first]].buffers.push_back(id);
    } else {
      clusters.push_back({{id}, buffer.first, buffer.last});
    }
  }
  std::erase_if(clusters, [](const Cluster& cluster) { return cluster.buffers.empty(); });
  return clusters;
}

int64_t place_within(Plan& plan, const Cluster& cluster) {
  std::vector<Lifetime> lifetimes;
  for (const int id : cluster.buffers)
    lifetimes.push_back({plan.buffers[id].first, plan.buffers[id].last, plan.buffers[id].bytes});
  const Packing packing = lifetimes.size() == 1 ? Packing{{0}, lifetimes[0].bytes} : pack_buffers(lifetimes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    Buffer& buffer = plan.buffers[cluster.buffers[i]];
    buffer.offset = packing.offsets[i];
    buffer.copy_stride = buffer.copies > 1 ? packing.height : 0;
  }
  return packing.height * plan.buffers[cluster.buffers[0]].copies;
}

}  // namespace

void place_buffers(Plan& plan, int64_t least_alignment) {
  place_outside_arena(plan, least_alignment);
  const std::vector<Cluster> clusters = clusters_of(plan);
  std::vector<Lifetime> lifetimes;
  for (const Cluster& cluster : clusters)
    lifetimes.push_back({cluster.first, cluster.last, place_within(plan, cluster)});
  const Packing packing = pack_buffers(lifetimes);
  for (size_t i = 0; i < clusters.size(); ++i) {
    for (const int id : clusters[i].buffers) plan.buffers[id].offset += packing.offsets[i];
  }
  plan.space_bytes[static_cast<size_t>(Space::Arena)] = packing.height;
}

}  // namespace toposc
