// How a nest's points are dealt to workgroups and their threads.
#pragma once

#include <algorithm>
#include <variant>

#include "kernels/gpu.h"

namespace toposc::kernels {

// Each parallel point goes to a team of threads, which share its reductions. Fits any nest.
struct GpuTeams {
  int size = 1;
  bool is_adjacent = true;  // Neighbouring threads are of one team, or else take neighbouring points.
  int points = 1;           // That each team takes, to have several loads in flight.
  // A scatter's point goes to several threads. Each looks at every serial step, and takes those whose
  // address, divided by `owner_stride`, is its own modulo `owners`: each place is still updated in order.
  int64_t owners = 1;
  int64_t owner_stride = 1;
  int64_t steps_per_wave = 1;
};

// A workgroup takes a tile of a contraction's result, and its operands pass through shared memory.
struct GpuTiles {
  struct Side {
    expr::Expr operand{};
    expr::VariableSet axes = 0;  // The parallel axes that only this operand varies along.
    int threads = 1;
    int registers = 1;
    bool is_left = false;
    bool runs_along_depth = false;  // Its loads are closest together along a reduced axis.

    int size() const { return threads * registers; }
    // In shared memory. The padding spreads a column over the banks and keeps runs of four aligned.
    int pitch() const { return size() + 4; }
  };
  Side rows;
  Side columns;
  int depth = 1;     // Reduced points in shared memory at a time.
  int unrolled = 1;  // Reduced points in each iteration of the innermost loop.

  int64_t shared_count() const { return int64_t{depth} * (rows.pitch() + columns.pitch()); }
};

// A workgroup takes a tile of rows through all the keys, a block at a time, by two products with the same
// rows.
struct GpuSoftmax {
  GpuTiles scores;   // Its columns are a block of keys.
  GpuTiles mixture;  // Its rows' operand is the block's weights, which follow the slabs in shared memory.

  int weights_start() const {
    return std::max(static_cast<int>(scores.shared_count()), mixture.depth * mixture.columns.pitch());
  }
  int64_t shared_count() const { return weights_start() + (scores.columns.size() * scores.rows.pitch()); }
};

struct GpuSchedule {
  std::variant<GpuTeams, GpuTiles, GpuSoftmax> layout;
  int64_t workgroups = 1;  // In each wave.
  int64_t waves = 1;
  double seconds = 0;  // Of computing, as if memory kept up.
};

GpuSchedule schedule_for_gpu(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target);

}  // namespace toposc::kernels
