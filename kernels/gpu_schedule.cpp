#include "kernels/gpu_schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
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
constexpr int64_t kMostIterations = 60000;

constexpr int kInstructionsPerLoad = 6;     // Its address included.
constexpr int64_t kWaitInstructions = 100;  // What two barriers and a trip to memory are worth.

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

// Whether most loads that vary along the reduced variables take their shortest steps along one of those.
bool runs_along(const Algebra& algebra, std::span<const Expr> walked, VariableSet reduced) {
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
    teams.is_adjacent = runs_along(algebra, bodies, nest.variables_of(Axis::Kind::Reduced));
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

// Of one thread, given what an element of each operand takes.
int64_t instructions_per_slab(const GpuTarget& target, const GpuTiles& tiles, int64_t per_row,
                              int64_t per_column) {
  const auto loads = [&](const GpuTiles::Side& side) {
    return ceil_div(int64_t{side.size()} * tiles.depth, target.workgroup_size);
  };
  const int64_t rows = tiles.rows.registers;
  const int64_t columns = tiles.columns.registers;
  return (tiles.depth * ((rows * columns) + rows + columns)) + (loads(tiles.rows) * per_row) +
         (loads(tiles.columns) * per_column) + kWaitInstructions;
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
      side.runs_along_depth = runs_along(algebra, walked, nest.variables_of(Axis::Kind::Reduced));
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
    const GpuTiles::Side& rows = tiles_.rows;
    const GpuTiles::Side& columns = tiles_.columns;
    tiles_.depth = length_ <= 8 || element_bytes_ > 4 ? 8 : 16;
    const int64_t exchange_bytes = int64_t{4} * target_.workgroup_size;  // Another variant may need them.
    if (tiles_.shared_count() * element_bytes_ > target_.shared_bytes - exchange_bytes) return;
    const int64_t products = int64_t{rows.registers} * columns.registers;
    const int64_t per_step = instructions_per_slab(target_, tiles_, per_row_, per_column_);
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

constexpr int kKeyBlock = 32;
constexpr int kKeyThreads = 8;  // That share a row.
constexpr int kMostColumns = 128;
constexpr int kSoftmaxSlab = 16;

// The operands of a nest with a softmax, and how its parallel axes divide.
struct SoftmaxShape {
  SoftmaxShape(const Algebra& algebra, const Nest& nest)
      : keys(nest.variables_of(Axis::Kind::Reduced)), blocks(ceil_div(nest.points(keys), kKeyBlock)) {
    const expr::Node& scoring = algebra[nest.reductions[expr::kProducts].body];
    const expr::Node& mixing = algebra[nest.reductions[expr::kMixture].body];
    ensure(scoring.is_product() && mixing.is_product(), "a softmax lies between two products");
    is_query_left = (algebra[scoring.operands[0]].variables & keys) == 0;
    query = scoring.operands[is_query_left ? 0 : 1];
    key = scoring.operands[is_query_left ? 1 : 0];
    value = mixing.operands[algebra[mixing.operands[0]].kind == expr::Node::Kind::Reduced ? 1 : 0];
    const VariableSet parallel = nest.variables_of(Axis::Kind::Parallel);
    columns = parallel & ~algebra[query].variables & ~algebra[key].variables &
              ~algebra[nest.reductions[expr::kPeak].body].variables;
    rows = parallel & ~columns & ~algebra[key].variables & ~algebra[value].variables;
    batch = parallel & ~columns & ~rows;
  }

  Expr query{};
  Expr key{};
  Expr value{};
  VariableSet keys;
  int64_t blocks;
  bool is_query_left = true;
  VariableSet columns = 0;
  VariableSet rows = 0;
  VariableSet batch = 0;
};

// At most, for one thread. Lavapipe counts a loop's exit as an iteration, and enters the loops that it skips.
int64_t softmax_iterations(const Nest& nest, const SoftmaxShape& shape, int unrolled) {
  const int64_t slabs = ceil_div(nest.softmax_depth, kSoftmaxSlab);
  const int64_t terms = (slabs * kSoftmaxSlab) + kKeyBlock;
  const int64_t rounds = slabs + (2 * kKeyBlock / kSoftmaxSlab) + 4;
  return shape.blocks * ((terms / unrolled) + (2 * rounds) + 1);
}
constexpr int kMostUnrolled = kSoftmaxSlab / 2;

bool runs_along(const Algebra& algebra, Expr operand, VariableSet variables) {
  return runs_along(algebra, algebra.walk({&operand, 1}), variables);
}

GpuSchedule schedule_softmax(const Algebra& algebra, const Nest& nest, const GpuTarget& target) {
  const SoftmaxShape shape(algebra, nest);
  const auto cost = [&](Expr operand) { return instructions_in(algebra, algebra.walk({&operand, 1})); };
  const VariableSet depth = expr::only(expr::kDepthVariable);
  const int64_t width = std::min<int64_t>(nest.points(shape.columns), kMostColumns);
  const auto registers = static_cast<int>(std::bit_ceil<uint64_t>(ceil_div(width, kKeyThreads)));
  int unrolled = 1;
  while (unrolled < kMostUnrolled && softmax_iterations(nest, shape, unrolled) > kMostIterations)
    unrolled *= 2;
  GpuTiles::Side rows = {shape.query, shape.rows,          target.workgroup_size / kKeyThreads,
                         1,           shape.is_query_left, runs_along(algebra, shape.query, depth)};
  const GpuTiles::Side keys = {shape.key,
                               shape.keys,
                               kKeyThreads,
                               kKeyBlock / kKeyThreads,
                               !shape.is_query_left,
                               runs_along(algebra, shape.key, depth)};
  const GpuTiles::Side columns = {shape.value, shape.columns, kKeyThreads,
                                  registers,   false,         runs_along(algebra, shape.value, shape.keys)};
  const int value_slab = columns.size() < kMostColumns ? kSoftmaxSlab : kSoftmaxSlab / 2;
  constexpr int64_t kInstructionsPerWeight = 30;
  GpuSchedule best = {.seconds = HUGE_VAL};
  for (rows.registers = 1; rows.registers <= 4; rows.registers *= 2) {
    GpuSoftmax softmax = {{rows, keys, kSoftmaxSlab, unrolled}, {rows, columns, value_slab, unrolled}};
    softmax.mixture.rows.is_left = true;
    const int64_t per_block =
        (ceil_div(nest.softmax_depth, kSoftmaxSlab) *
         instructions_per_slab(target, softmax.scores, cost(shape.query), cost(shape.key))) +
        (int64_t{rows.registers} * keys.registers *
         (kInstructionsPerWeight + cost(nest.reductions[expr::kPeak].body))) +
        (kKeyBlock / value_slab * instructions_per_slab(target, softmax.mixture, 0, cost(shape.value)));
    const int64_t workgroups = nest.points(shape.batch) * ceil_div(nest.points(shape.rows), rows.size()) *
                               ceil_div(nest.points(shape.columns), columns.size());
    const double seconds = seconds_for(target, workgroups, shape.blocks * per_block);
    if (seconds < best.seconds) best = {softmax, workgroups, 1, seconds};
  }
  return best;
}

}  // namespace

// A few rows would leave most of a workgroup idle, and their scores are small. Each tile of columns computes
// the scores again.
bool gpu_takes_softmax(const Algebra& algebra, const Nest& nest) {
  constexpr int64_t kFewestRows = 16;
  const SoftmaxShape shape(algebra, nest);
  return algebra[shape.value].dtype == DType::F32 && algebra[shape.query].dtype == DType::F32 &&
         (algebra[shape.query].variables & shape.keys) == 0 && nest.points(shape.rows) >= kFewestRows &&
         nest.points(shape.columns) <= int64_t{2} * kMostColumns &&
         nest.points(shape.keys) <= 4 * kLongestContraction && nest.softmax_depth <= kLongestContraction &&
         softmax_iterations(nest, shape, kMostUnrolled) <= kMostIterations;
}

GpuSchedule schedule_for_gpu(const Algebra& algebra, const Nest& nest, const GpuTarget& target) {
  if (nest.softmax_depth != 0) return schedule_softmax(algebra, nest, target);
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
