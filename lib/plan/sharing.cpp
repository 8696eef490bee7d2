#include "plan/sharing.h"

#include <algorithm>
#include <map>

#include "tensor/layout.h"

namespace toposc {
namespace {

double interleaving_seconds(tensor::Program& program, const expr::Nest& nest, const Loop& loop, int depth) {
  double seconds = 0;
  for (const expr::Store& store : nest.stores) {
    const tensor::Value& value = program.values[store.target];
    const expr::Index address = address_of(program.algebra, value, store.indices);
    const int64_t points = nest.points(program.algebra[address].variables);
    const int64_t run = program.algebra.stride(address, expr::kFirstCounter + depth).value_or(0);
    if (run <= 0 || run >= points) continue;
    seconds += static_cast<double>(points) / static_cast<double>(run) *
               tensor::interleaved_row_seconds(run * size_of(value.type.dtype));
  }
  return seconds / static_cast<double>(ceil_div(loop.count, loop.workers));
}

}  // namespace

double SharingCost::seconds(const expr::Nest& nest, const Place& place) {
  if (machine_.threads == 1) return 0;
  for (const expr::Store& store : nest.stores) writing_jobs_[store.target] = place.job;
  const double fetching = fetching_seconds(nest, place);
  if (place.parallel_loop == nullptr) return fetching / machine_.threads;
  return fetching + interleaving_seconds(program_, nest, *place.parallel_loop, place.parallel_depth);
}

double SharingCost::fetching_seconds(const expr::Nest& nest, const Place& place) const {
  const expr::VariableSet counter = expr::only(expr::kFirstCounter + place.parallel_depth);
  std::map<tensor::ValueId, int64_t> counts;
  for (const expr::Expr load : nest.loads(program_.algebra)) {
    const expr::Node& node = program_.algebra[load];
    // What every tile reads is fetched once, and not in each round.
    const bool is_reread = place.parallel_loop != nullptr && (node.variables & counter) == 0;
    if (is_reread || program_.values[node.source].space != Space::Arena ||
        writing_jobs_[node.source] == place.job)
      continue;
    counts[node.source] =
        std::max(counts[node.source], elements_reached(program_.algebra, nest, node.indices));
  }
  double bytes = 0;
  for (const auto& [value, count] : counts) {
    const Type& type = program_.values[value].type;
    // The rest has left the writer's cache by then, which kernels count for themselves.
    const double still_near = std::min(
        1.0, static_cast<double>(machine_.private_cache_bytes) / static_cast<double>((2 * type.bytes()) + 1));
    bytes += still_near * static_cast<double>(std::min(count, type.count()) * size_of(type.dtype));
  }
  return bytes * machine_.migration_seconds;
}

}  // namespace toposc
