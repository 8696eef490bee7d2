#include "kernels/gpu_schedule.h"

#include <algorithm>
#include <bit>

#include "base/shape.h"

namespace toposc::kernels {
namespace {

using expr::Algebra;
using expr::Axis;
using expr::Expr;
using expr::Nest;
using expr::VariableSet;

// These bound how long an invocation loops. Lavapipe silently stops at 65,535 iterations, a desktop driver
// resets a device that is busy for seconds, and a running sum loses a bit each time its length doubles.
constexpr int64_t kLongestContraction = 8192;
constexpr int64_t kLongestReduction = 65536;
constexpr int64_t kLongestThreadSum = 512;
constexpr int64_t kLongestWave = 16384;

constexpr int kInstructionsPerLoad = 6;  // Its address included.

int64_t instructions_in(const Algebra& algebra, std::span<const Expr> walked) {
  int64_t total = 1;
  for (const Expr expr : walked) {
    total += algebra[expr].kind == expr::Node::Kind::Load ? kInstructionsPerLoad : cost_of(algebra[expr]);
  }
  return total;
}

// With too few threads to fill the device, a launch takes as long as one of them does.
double seconds_for(const GpuTarget& target, int64_t workgroups, int64_t instructions_per_thread) {
  const int64_t threads = std::max(workgroups * target.workgroup_size, target.busy_threads);
  return static_cast<double>(threads) * static_cast<double>(instructions_per_thread) /
         target.instructions_per_second;
}

// Whether most loads that vary along the reduced axes take their shortest steps along one of those.
bool runs_along_reduction(const Algebra& algebra, const Nest& nest, std::span<const Expr> walked) {
  const VariableSet reduced = nest.variables_of(Axis::Kind::Reduced);
  int votes = 0;
  for (const Expr expr : walked) {
    const expr::Node& node = algebra[expr];
    if (node.kind != expr::Node::Kind::Load || (node.variables & reduced) == 0) continue;
    const std::vector<expr::Term>& terms = algebra[node.indices[0]].terms;
    const auto shortest =
        std::ranges::min_element(terms, {}, [](const expr::Term& term) { return std::abs(term.scale); });
    votes += (algebra[shortest->atom].variables & reduced) != 0 ? 1 : -1;
  }
  return votes > 0;
}

int team_size(const GpuTarget& target, int64_t outputs, int64_t length, bool is_adjacent) {
  constexpr int64_t kCoalesced = 32;  // Threads whose neighbouring loads are served together.
  const int64_t to_fill = std::min(ceil_div(target.busy_threads, std::max<int64_t>(outputs, 1)),
                                   is_adjacent || outputs < 8 ? target.workgroup_size : kCoalesced / 2);
  const int64_t wanted =
      std::max({to_fill, is_adjacent ? kCoalesced : 1, ceil_div(length, kLongestThreadSum)});
  const int64_t useful = std::clamp<int64_t>(length / 4, 1, target.workgroup_size);
  return static_cast<int>(std::bit_floor<uint64_t>(std::min(wanted, useful)));
}

void choose_owners(const Algebra& algebra, const Nest& nest, const GpuTarget& target, GpuTeams& teams) {
  constexpr int64_t kStepsPerOwner = 16;
  if (nest.stores.size() != 1) return;
  const VariableSet serial = nest.variables_of(Axis::Kind::Serial);
  const expr::Sum& address = algebra[nest.stores[0].indices[0]];
  int64_t stride = INT64_MAX;
  for (const expr::Term& term : address.terms) {
    if ((algebra[term.atom].variables & serial) != 0) stride = std::min(stride, std::abs(term.scale));
  }
  const int64_t outputs = std::max<int64_t>(nest.points(nest.variables_of(Axis::Kind::Parallel)), 1);
  const int64_t owners = std::min({target.busy_threads / outputs, (address.max - address.min) / stride + 1,
                                   nest.points(serial) / kStepsPerOwner, int64_t{64}});
  if (owners < 2) return;
  teams.owners = static_cast<int64_t>(std::bit_floor<uint64_t>(owners));
  teams.owner_stride = stride;
}

GpuSchedule schedule_teams(const Algebra& algebra, const Nest& nest, const GpuTarget& target) {
  const int64_t outputs = nest.points(nest.variables_of(Axis::Kind::Parallel));
  const int64_t length = nest.points(nest.variables_of(Axis::Kind::Reduced));
  const int64_t steps = nest.points(nest.variables_of(Axis::Kind::Serial));
  const std::vector<Expr> bodies = nest.walk_reductions(algebra);
  const int64_t per_store = instructions_in(algebra, nest.walk_stores(algebra));
  GpuTeams teams;
  if (steps > 1) {
    teams.steps_per_wave = std::clamp<int64_t>(kLongestWave / (length + 1), 1, steps);
    choose_owners(algebra, nest, target, teams);
  } else if (!nest.reductions.empty()) {
    teams.is_adjacent = runs_along_reduction(algebra, nest, bodies);
    teams.size = team_size(target, outputs, length, teams.is_adjacent);
  } else if (outputs >= 8 * target.busy_threads && per_store < 64) {
    teams.points = 4;
  }
  const int64_t workgroups =
      ceil_div(outputs * teams.owners, int64_t{teams.points} * target.workgroup_size / teams.size);
  const int64_t per_point = (ceil_div(length, teams.size) * instructions_in(algebra, bodies)) + per_store;
  return {teams, workgroups, ceil_div(steps, teams.steps_per_wave),
          seconds_for(target, workgroups, steps * teams.points * per_point)};
}

// Tries every shape of tile against a count of the instructions that one thread runs.
class GpuTileSearch {
 public:
  GpuTileSearch(const Algebra& algebra, const Nest& nest, const expr::Factors& factors,
                const GpuTarget& target)
      : nest_(nest),
        target_(target),
        element_bytes_(size_of(algebra[factors.left].dtype)),
        length_(nest.points(nest.variables_of(Axis::Kind::Reduced))),
        per_store_(instructions_in(algebra, nest.walk_stores(algebra))) {
    GpuTiles::Side left = {factors.left, factors.left_only};
    GpuTiles::Side right = {factors.right, factors.right_only};
    left.is_left = true;
    if (left.axes > right.axes) std::swap(left, right);  // Columns get the innermost axis.
    const auto measure = [&](GpuTiles::Side& side) {
      const std::vector<Expr> walked = algebra.walk({&side.operand, 1});
      side.runs_along_depth = runs_along_reduction(algebra, nest, walked);
      return instructions_in(algebra, walked);
    };
    per_row_ = measure(left);
    per_column_ = measure(right);
    tiles_ = {left, right};
  }

  void improve(GpuSchedule& best) {
    for (tiles_.rows.threads = 2; tiles_.rows.threads < target_.workgroup_size; tiles_.rows.threads *= 2) {
      tiles_.columns.threads = target_.workgroup_size / tiles_.rows.threads;
      for (const int row_registers : {1, 2, 4, 8}) {
        for (const int column_registers : {1, 2, 4, 8}) {
          tiles_.rows.registers = row_registers;
          tiles_.columns.registers = column_registers;
          consider(best);
        }
      }
    }
  }

 private:
  void consider(GpuSchedule& best) {
    constexpr int64_t kWaitInstructions = 100;  // What two barriers and a trip to memory are worth.
    const GpuTiles::Side& rows = tiles_.rows;
    const GpuTiles::Side& columns = tiles_.columns;
    tiles_.depth = length_ <= 8 || element_bytes_ > 4 ? 8 : 16;
    const int64_t exchange_bytes = int64_t{4} * target_.workgroup_size;  // Another variant may need them.
    if (tiles_.shared_count() * element_bytes_ > target_.shared_bytes - exchange_bytes) return;
    const auto loads = [&](const GpuTiles::Side& side) {
      return ceil_div(int64_t{side.size()} * tiles_.depth, target_.workgroup_size);
    };
    const int64_t products = int64_t{rows.registers} * columns.registers;
    const int64_t per_step = (tiles_.depth * (products + rows.registers + columns.registers)) +
                             (loads(rows) * per_row_) + (loads(columns) * per_column_) + kWaitInstructions;
    const VariableSet batch = nest_.variables_of(Axis::Kind::Parallel) & ~rows.axes & ~columns.axes;
    const int64_t workgroups = nest_.points(batch) * ceil_div(nest_.points(rows.axes), rows.size()) *
                               ceil_div(nest_.points(columns.axes), columns.size());
    const double seconds = seconds_for(
        target_, workgroups, (ceil_div(length_, tiles_.depth) * per_step) + (products * per_store_));
    if (seconds < best.seconds) best = {tiles_, workgroups, 1, seconds};
  }

  const Nest& nest_;
  const GpuTarget& target_;
  int element_bytes_;
  int64_t length_;
  int64_t per_store_;
  int64_t per_row_ = 0;
  int64_t per_column_ = 0;
  GpuTiles tiles_;
};

}  // namespace

GpuSchedule schedule_for_gpu(const Algebra& algebra, const Nest& nest, const GpuTarget& target) {
  GpuSchedule best = schedule_teams(algebra, nest, target);
  const std::optional<expr::Factors> factors = factors_of(algebra, nest);
  const int64_t length = nest.points(nest.variables_of(Axis::Kind::Reduced));
  if (factors && factors->left_only != 0 && factors->right_only != 0 && length > 0 &&
      length <= 4 * kLongestContraction && nest.variables_of(Axis::Kind::Serial) == 0 &&
      algebra[factors->left].dtype != DType::Bool) {
    GpuTileSearch(algebra, nest, *factors, target).improve(best);
  }
  return best;
}

int64_t gpu_reduction_pieces(const GpuTarget& target, int64_t outputs, int64_t length, bool is_contraction) {
  // A thread of a tile takes about 16 outputs, and a team of up to a workgroup takes one.
  const int64_t threads = is_contraction ? outputs / 16 : outputs * target.workgroup_size;
  const int64_t shortest = is_contraction ? 256 : 4096;
  const int64_t to_fill = std::min(target.busy_threads / std::max<int64_t>(threads, 1), length / shortest);
  const int64_t least = ceil_div(length, is_contraction ? kLongestContraction : kLongestReduction);
  return std::max({to_fill >= 4 ? to_fill : 1, least});  // Fewer do not pay for the second launch.
}

}  // namespace toposc::kernels
