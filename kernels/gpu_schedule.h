// How a nest's points are dealt to workgroups and their threads.
#pragma once

#include <algorithm>
#include <variant>

#include "kernels/gpu.h"

namespace toposc::kernels {

// This many neighbouring f32s are one access of 16 bytes.
inline constexpr int kRun = 4;

// Each run of parallel points goes to a team of threads, which share its reductions. Fits any nest.
struct GpuTeams {
  int size = 1;
  bool is_adjacent = true;  // Neighbouring threads are of one team, or else take neighbouring points.
  int run = 1;
  int term_run = 1;   // Neighbouring terms that one thread takes.
  int unrolled = 1;   // Runs that a team takes at a time, to have several loads in flight.
  int64_t chunk = 1;  // Points that a workgroup takes in all.
  // A scatter's point goes to several threads. Each looks at every serial step, and takes those whose
  // address, divided by `owner_stride`, is its own modulo `owners`: each place is still updated in order.
  int64_t owners = 1;
  int64_t owner_stride = 1;
  int64_t steps_per_wave = 1;

  int points_at_a_time(int workgroup_size) const { return workgroup_size / size * run * unrolled; }
};

// A Kernel::Series. The chunks of its nests are the same rows.
struct GpuSeries {
  std::vector<GpuTeams> nests;
  int64_t steps_per_wave = 1;
};

// A workgroup takes a tile of a contraction's result, and its operands pass through shared memory in slabs.
struct GpuTiles {
  struct Side {
    expr::Expr operand{};
    expr::VariableSet axes = 0;  // The parallel axes that only this operand varies along.
    bool is_left = false;
    bool runs_along_depth = false;  // Its loads are closest together along a reduced axis.
    int fetch_run = 1;              // Neighbours in that direction that one thread loads.
    int threads = 1;
    int registers = 1;
    int run = 1;             // A thread's registers come in runs of neighbours.
    int subgroups = 1;       // With matrices.
    int resident_terms = 0;  // If not 0, the caller puts this many in shared memory, and none is fetched.

    int size() const { return threads * registers; }
  };
  Side rows;
  Side columns;
  int depth = 1;    // Reduced points in a slab.
  int buffers = 1;  // With two, a slab is stored while the one before it is read.
  std::optional<MatrixShape> matrices;

  // In elements of shared memory. A line there is one term of a side; for matrices it is pairs of whatever
  // was fetched together. The padding spreads lines over the banks, and keeps runs aligned.
  int pitch(const Side& side) const;
  int count_of(const Side& side) const;
  int buffer_count() const { return count_of(columns) + (rows.resident_terms == 0 ? count_of(rows) : 0); }
  int sums_pitch() const { return columns.size() + kRun; }  // Of matrices on their way to the threads.
  int shared_count() const;                                 // Without a resident side.
};

// A workgroup takes a tile of rows through all the keys, a block at a time, by two products with the same
// rows.
struct GpuSoftmax {
  GpuTiles scores;   // Its columns are a block of keys.
  GpuTiles mixture;  // Its rows' operand is the block's weights, which follow the slabs in shared memory.

  int weights_start() const { return std::max(scores.shared_count(), mixture.shared_count()); }
  int shared_count() const { return weights_start() + mixture.count_of(mixture.rows); }
};

struct GpuSchedule {
  std::variant<GpuTeams, GpuSeries, GpuTiles, GpuSoftmax> layout;
  int workgroup_size = 1;
  int64_t workgroups = 1;  // In each wave.
  int64_t waves = 1;
  double seconds = 0;  // Of computing, as if memory kept up.
};
using GpuSchedules = std::vector<GpuSchedule>;

// All that the schedules of teams need to know of a nest.
struct TeamWork {
  TeamWork(const expr::Algebra& algebra, const expr::Nest& nest);

  int64_t outputs;
  int64_t length;        // Of its reductions.
  int64_t per_term = 0;  // Instructions, or 0 with no reduction.
  int64_t per_store;
  bool is_adjacent = true;
  bool has_runs = false;  // Along its terms if it has some and is adjacent, and else along its points.
};

// Each adds those that suit the nest at that size of workgroup.
void add_team_schedules(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target,
                        int workgroup_size, GpuSchedules& schedules);
void add_tile_schedules(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target,
                        int workgroup_size, GpuSchedules& schedules);
void add_softmax_schedules(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target,
                           int workgroup_size, GpuSchedules& schedules);
void add_series_schedules(std::span<const TeamWork> nests, const expr::Kernel::Series& series,
                          const GpuTarget& target, int workgroup_size, GpuSchedules& schedules);

// Where estimates tie, the first is best.
std::vector<int> workgroup_sizes(const GpuTarget& target);

// A schedule for each of the kernel's series, or else for each of its variants.
struct GpuLaunch {
  GpuSchedules schedules;
  int64_t workgroups = 0;
  int64_t waves = 1;
  double seconds = 0;

  int workgroup_size() const { return schedules.front().workgroup_size; }
};

// Those that are worth timing, best first.
std::vector<GpuLaunch> rank_gpu_launches(const expr::Kernel& kernel, const GpuTarget& target);

}  // namespace toposc::kernels
