#pragma once

#include <cstdint>
#include <functional>

#include "expr/nest.h"

namespace toposc::tensor {

// As much as the passes know of a device. The rates are one thread's, and need only be roughly right.
struct Machine {
  int threads = 1;
  int vector_bytes = 32;
  bool packs_weights = true;     // In panels one vector wide.
  bool stages_operands = false;  // A contraction copies them anyway, and so can pad or widen them.
  double cross_lane_cost = 8;    // Vector instructions to sum a vector's lanes.
  int64_t private_cache_bytes = 512 << 10;
  int64_t shared_cache_bytes = 8 << 20;
  double operations_per_second = 5e10;  // Lane operations; a multiply-add is one.
  double private_cache_rate = 1e11;     // Bytes per second.
  double shared_cache_rate = 4e10;
  double memory_rate = 1.5e10;
  double launch_seconds = 5e-8;
  double barrier_seconds = 6e-7;  // For a launch that threads share.
  // For a byte that one launch writes and the next reads, when threads share either: some change caches.
  double migration_seconds = 7.5e-11;
  // Into how many partial results to cut each of `outputs` reductions of `length` terms, when `threads`
  // are free to share them.
  std::function<int64_t(int64_t outputs, int64_t length, bool is_contraction, int threads)> reduction_pieces;
  // Whether it runs this nest, which has a softmax, well. If unset, it runs none.
  std::function<bool(const expr::Algebra&, const expr::Nest&)> takes_softmax;

  // The time to move a byte when a thread works on `footprint` bytes at a time.
  double seconds_per_byte(double footprint) const {
    const auto share_beyond = [&](double capacity) { return footprint / (footprint + capacity); };
    const double past_private = share_beyond(static_cast<double>(private_cache_bytes) / 2);
    const double past_shared = share_beyond(static_cast<double>(shared_cache_bytes) / 2);
    return (1 / private_cache_rate) + (past_private * past_private / shared_cache_rate) +
           (past_shared * past_shared / memory_rate);
  }
};

// What a thread loses on each row of a tensor when it writes a run of so many bytes, and another thread the
// next. If they share no line, their prefetchers still take each other's.
inline double interleaved_row_seconds(int64_t run_bytes) { return run_bytes % 64 == 0 ? 2e-8 : 6e-8; }

}  // namespace toposc::tensor
