// Blocks a nest's tiles for the caches and the threads.
#include "kernels/cpu_schedule.h"

#include <algorithm>
#include <limits>

#include "base/shape.h"

namespace toposc::kernels {

using expr::Axis;
using expr::only;
using expr::VariableSet;

int64_t CpuSchedule::blocks_along(const expr::Nest& nest, int axis) const {
  return ceil_div(tile.tiles_along(nest, axis), block[axis]);
}

int64_t CpuSchedule::block_count(const expr::Nest& nest, Axis::Kind kind) const {
  int64_t count = 1;
  for (int axis = 0; axis < nest.rank(); ++axis)
    count *= nest.axes[axis].kind == kind ? blocks_along(nest, axis) : 1;
  return count;
}

int64_t CpuSchedule::tiles_per_task(const expr::Nest& nest) const {
  int64_t count = 1;
  for (int axis = 0; axis < nest.rank(); ++axis)
    count *= nest.axes[axis].kind == Axis::Kind::Parallel ? block[axis] : 1;
  return count;
}

namespace {

// Less work than this is done before another thread has heard of it.
constexpr double kFewestSharedCycles = 5000;
constexpr int64_t kTasksPerThread = 8;
// The most terms that one accumulator adds up, which bounds the rounding error.
constexpr int64_t kLongestRun = 1024;

class Blocker {
 public:
  Blocker(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target, int threads)
      : algebra_(algebra),
        nest_(nest),
        target_(target),
        schedule_{choose_register_tile(algebra, nest, target, threads)},
        tile_(schedule_.tile),
        threads_(tile_.cycles >= kFewestSharedCycles ? threads : 1) {
    for (int axis = 0; axis < nest.rank(); ++axis) {
      const Axis::Kind kind = nest.axes[axis].kind;
      (kind == Axis::Kind::Reduced ? reduced_ : schedule_.tile_order).push_back(axis);
      schedule_.block.push_back(kind == Axis::Kind::Serial ? nest.axes[axis].extent : 1);
    }
    std::erase_if(schedule_.tile_order, [&](int axis) { return nest.axes[axis].kind == Axis::Kind::Serial; });
    schedule_.task_order = schedule_.tile_order;
  }

  CpuSchedule run() && {
    const auto factors = factors_of(algebra_, nest_);
    const VariableSet along = tile_.vector_axis < 0 ? 0 : only(tile_.vector_axis);
    if (factors && (factors->left_only & along) != 0) {
      block_contraction(factors->left, factors->right, factors->right_only);
    } else if (factors && (factors->right_only & along) != 0) {
      block_contraction(factors->right, factors->left, factors->left_only);
    } else {
      block_reduction(kLongestRun);
      block_in_order();
    }
    schedule_.threaded = threads_ > 1 && schedule_.block_count(nest_, Axis::Kind::Parallel) > 1;
    return std::move(schedule_);
  }

 private:
  // Gives the axes, innermost first, blocks of about equal size with at most `most` tiles in all.
  void fill(const std::vector<int>& axes, int64_t most) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const int64_t tiles = tile_.tiles_along(nest_, *axis);
      schedule_.block[*axis] = ceil_div(tiles, ceil_div(tiles, std::max<int64_t>(most, 1)));
      most /= tiles;
    }
  }

  int64_t tile_count(const std::vector<int>& axes) const {
    int64_t count = 1;
    for (const int axis : axes) count *= tile_.tiles_along(nest_, axis);
    return count;
  }

  int64_t bytes_of(expr::Expr operand) const {
    return nest_.points(algebra_[operand].variables) * size_of(algebra_[operand].dtype);
  }

  void block_reduction(int64_t most_steps) {
    fill(reduced_, most_steps);
    // Whole squares are transposed into a panel.
    const int along =
        tile_.packed ? transposed_axis(algebra_, nest_, *tile_.packed, tile_.vector_axis, tile_.lanes) : -1;
    if (along >= 0)
      schedule_.block[along] =
          std::min(round_up(schedule_.block[along], tile_.lanes), tile_.tiles_along(nest_, along));
  }

  // Between blocks of the reduction, a task keeps its tiles' sums in scratch memory.
  int64_t most_tiles_per_task() const {
    if (schedule_.block_count(nest_, Axis::Kind::Reduced) == 1) return std::numeric_limits<int64_t>::max();
    const int64_t tile_bytes = tile_.points(nest_.variables_of(Axis::Kind::Parallel)) * target_.vector_bytes;
    return target_.level2_bytes / 8 / tile_bytes;
  }

  void block_in_order() {
    const int64_t tasks =
        threads_ == 1
            ? 1
            : std::min(threads_ * kTasksPerThread,
                       round_up(static_cast<int64_t>(tile_.cycles / kFewestSharedCycles), threads_));
    const bool keeps_sums = schedule_.block_count(nest_, Axis::Kind::Reduced) > 1;
    balance(schedule_.tile_order, keeps_sums ? 1 : ceil_div(tile_count(schedule_.tile_order), tasks), 0);
  }

  // Blocks `axes` so that the slowest thread finishes soonest. A task costs as much as `overhead`
  // more tiles.
  void balance(const std::vector<int>& axes, int64_t most_tiles, double overhead) {
    const int64_t tiles = tile_count(axes);
    const int64_t fewest = ceil_div(tiles, std::clamp<int64_t>(most_tiles, 1, tiles));
    double best_time = std::numeric_limits<double>::infinity();
    int64_t best_size = 1;
    for (int64_t pieces = fewest; pieces <= fewest + (2 * threads_) - 2; ++pieces) {
      fill(axes, ceil_div(tiles, pieces));
      const auto rounds =
          static_cast<double>(ceil_div(schedule_.block_count(nest_, Axis::Kind::Parallel), threads_));
      const double time = rounds * (static_cast<double>(schedule_.tiles_per_task(nest_)) + overhead);
      if (time < 0.99 * best_time) std::tie(best_time, best_size) = std::pair(time, ceil_div(tiles, pieces));
    }
    fill(axes, best_size);
  }

  // A task keeps one panel of the vector operand in cache, and sweeps the other operand's rows past it.
  void block_contraction(expr::Expr panel_operand, expr::Expr row_operand, VariableSet row_axes) {
    const int64_t panel_row_bytes = tile_.span(tile_.vector_axis) * size_of(algebra_[panel_operand].dtype);
    const int64_t panel_bytes = target_.level2_bytes / (tile_.packed ? 16 : 4);
    const int64_t taps = tile_.unroll[reduced_.back()];
    block_reduction(std::min(kLongestRun, panel_bytes / panel_row_bytes / taps));
    std::vector<int> rows;
    std::vector<int> panels;
    for (const int axis : schedule_.tile_order)
      ((row_axes & only(axis)) != 0 ? rows : panels).push_back(axis);
    if (!tile_.packed && bytes_of(panel_operand) <= target_.level1_bytes) return block_in_order();

    // Threads divide the larger operand between them.
    const bool divides_rows = bytes_of(row_operand) > bytes_of(panel_operand);
    int64_t most_tiles = most_tiles_per_task();
    if (divides_rows) {
      std::erase(schedule_.task_order, tile_.vector_axis);
      schedule_.task_order.push_back(tile_.vector_axis);
      const int64_t row_tile_bytes = bytes_of(row_operand) / tile_count(rows);
      most_tiles = std::min({most_tiles, std::max<int64_t>(target_.level2_bytes / 2 / row_tile_bytes, 32),
                             ceil_div(tile_count(rows), threads_)});
    } else {
      schedule_.task_order = panels;
      schedule_.task_order.insert(schedule_.task_order.end(), rows.begin(), rows.end());
    }
    balance(rows, most_tiles, tile_.packed ? 2 : 1);
  }

  expr::Algebra& algebra_;
  const expr::Nest& nest_;
  const CpuTarget& target_;
  CpuSchedule schedule_;
  const RegisterTile& tile_;
  int64_t threads_;
  std::vector<int> reduced_;
};

}  // namespace

CpuSchedule choose_schedule(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target,
                            int threads) {
  return Blocker(algebra, nest, target, threads).run();
}

}  // namespace toposc::kernels
