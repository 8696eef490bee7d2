// How a nest runs on a CPU. Maps, reductions and contractions share one scheme, and differ only in the
// numbers: a register tile is unrolled along some axes and vectorised along one, and a task is a block of
// tiles.
//
//   for each block of the reduced axes:
//     copy the `packed` operand's part into a panel
//     for each tile of the task:
//       accumulate over the block in registers; after the last block, evaluate and store
#pragma once

#include "base/cpu_target.h"
#include "expr/nest.h"

namespace toposc::kernels {

// A window, as in a depthwise convolution: one step along `axis` moves a load as far as `taps` taps do.
struct Slide {
  int axis = 0;
  int64_t taps = 1;
};

struct RegisterTile {
  int vector_axis = -1;
  int lanes = 1;
  std::vector<int64_t> unroll;  // By axis; whole vectors along the vector axis.
  int64_t chains = 1;           // Separate sums along the innermost reduced axis, to hide latency.
  std::optional<expr::Expr> packed;
  // If set, unrolled taps of neighbouring points share their loads, and the taps' weights stay in registers.
  std::optional<Slide> slide;
  double cycles = 0;  // For the whole nest, on one thread.

  int64_t span(int axis) const { return unroll[axis] * (axis == vector_axis ? lanes : 1); }
  int64_t tiles_along(const expr::Nest& nest, int axis) const;
  // The product of the unroll factors of those axes.
  int64_t points(expr::VariableSet variables) const;
};

// Whether the stores' values take so long a chain of arithmetic that up to this many should be interleaved.
bool is_heavy(const expr::Algebra& algebra, const expr::Nest& nest);
inline constexpr int64_t kMostInterleaved = 4;

RegisterTile choose_register_tile(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target,
                                  int threads);

struct CpuSchedule {
  RegisterTile tile;
  std::vector<int> task_order;  // The parallel axes, outermost first, across tasks,
  std::vector<int> tile_order;  // and within a task.
  // Tiles in a task along a parallel axis, and steps in a block along a reduced one.
  std::vector<int64_t> block;
  bool threaded = false;

  int64_t blocks_along(const expr::Nest& nest, int axis) const;
  int64_t block_count(const expr::Nest& nest, expr::Axis::Kind kind) const;
  int64_t tiles_per_task(const expr::Nest& nest) const;
};

CpuSchedule choose_schedule(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target,
                            int threads);

// The reduced axis along which the packed operand is transposed into its panel, or -1.
int transposed_axis(expr::Algebra& algebra, const expr::Nest& nest, expr::Expr operand, int vector_axis,
                    int lanes);

}  // namespace toposc::kernels
