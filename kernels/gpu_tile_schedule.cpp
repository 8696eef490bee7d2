#include <bit>

#include "base/error.h"
#include "base/shape.h"
#include "kernels/gpu_cost.h"
#include "kernels/gpu_schedule.h"

namespace toposc::kernels {
namespace {

using expr::Algebra;
using expr::Axis;
using expr::Expr;
using expr::Nest;
using expr::VariableSet;

constexpr int kLargestTileWorkgroup = 256;
constexpr int kHalvesInRun = 2 * kRun;

// The dtype that an operand was widened from, through any mask; or else its own.
DType stored_dtype_of(const Algebra& algebra, Expr operand) {
  const expr::Node& node = algebra[operand];
  if (node.is(ScalarOp::Select) && algebra[node.operands[2]].kind == expr::Node::Kind::Literal &&
      algebra[node.operands[2]].bits == 0)
    return stored_dtype_of(algebra, node.operands[1]);
  return node.is(ScalarOp::Cast) && node.dtype == DType::F32 ? algebra[node.operands[0]].dtype : node.dtype;
}

// A product's operands, measured once for all its shapes of tile.
class TileShaper {
 public:
  TileShaper(const Algebra& algebra, const Nest& nest, GpuTiles::Side rows, GpuTiles::Side columns,
             VariableSet terms, const GpuTarget& target, int workgroup_size)
      : subgroups_(workgroup_size / std::max(target.subgroup_size, 1)), workgroup_size_(workgroup_size) {
    const auto measure = [&](GpuTiles::Side& side) {
      const std::vector<Expr> walked = algebra.walk({&side.operand, 1});
      side.runs_along_depth = side.resident_terms != 0 || runs_along(algebra, walked, terms);
      if (has_runs_along(algebra, nest, walked, side.runs_along_depth ? terms : side.axes))
        side.fetch_run = kRun;
      return side.resident_terms != 0 ? 0 : instructions_in(algebra, walked) - (side.fetch_run > 1 ? 3 : 0);
    };
    per_row_ = measure(rows);
    per_column_ = measure(columns);
    tiles = {rows, columns};
    const DType dtype = stored_dtype_of(algebra, rows.operand);
    if (dtype == stored_dtype_of(algebra, columns.operand)) tiles.matrices = target.matrices_of(dtype);
  }

  // Gives whether the threads, and the matrices if there are any, can cover such a tile.
  bool shape(int row_threads, int row_registers, int column_registers, int depth, int buffers) {
    tiles.rows.threads = row_threads;
    tiles.rows.registers = row_registers;
    tiles.columns.threads = workgroup_size_ / row_threads;
    tiles.columns.registers = column_registers;
    tiles.depth = depth;
    tiles.buffers = buffers;
    for (GpuTiles::Side* side : {&tiles.rows, &tiles.columns}) {
      side->run = std::min(side->registers, kRun);
      if (tiles.matrices) side->fetch_run = kHalvesInRun;
      if (!side->runs_along_depth && side->size() < side->fetch_run) return false;
    }
    return !tiles.matrices || deal_matrices();
  }

  // Of one thread, for a sum of that many terms.
  int64_t instructions(int64_t length) const {
    constexpr int64_t kMatrixSpeed = 8;
    constexpr int64_t kInstructionsPerBarrier = 50;  // With its share of a trip to memory.
    const GpuTiles::Side& rows = tiles.rows;
    const GpuTiles::Side& columns = tiles.columns;
    const auto fetched = [&](const GpuTiles::Side& side) {
      return ceil_div(int64_t{side.size()} * tiles.depth / side.fetch_run, workgroup_size_) * side.fetch_run;
    };
    const int64_t sums = int64_t{rows.registers} * columns.registers;
    int64_t fetching = (fetched(rows) * per_row_) + (fetched(columns) * per_column_);
    int64_t multiplying = tiles.depth * (sums + rows.registers + columns.registers);
    if (tiles.matrices) {
      const int64_t lines = (rows.size() / rows.subgroups) + (columns.size() / columns.subgroups);
      multiplying =
          (tiles.depth * sums / kMatrixSpeed) + (2 * tiles.depth * lines * subgroups_ / workgroup_size_);
      fetching /= 2;
    }
    const int64_t waiting = (3 - tiles.buffers) * kInstructionsPerBarrier;
    return (ceil_div(length, tiles.depth) * (multiplying + fetching + waiting)) +
           (tiles.matrices ? 8 * sums : 0);
  }

  GpuTiles tiles;

 private:
  // The squarest share for each subgroup loads the fewest matrices.
  bool deal_matrices() {
    const MatrixShape& matrix = *tiles.matrices;
    GpuTiles::Side& rows = tiles.rows;
    GpuTiles::Side& columns = tiles.columns;
    int fewest_lines = INT32_MAX;
    rows.run = 1;
    for (int down = 1; down <= subgroups_; down *= 2) {
      const int across = subgroups_ / down;
      const int lines = (rows.size() / down) + (columns.size() / across);
      if (down * matrix.rows > rows.size() || down * matrix.rows < rows.threads ||
          across * matrix.columns > columns.size() || lines >= fewest_lines)
        continue;
      std::tie(fewest_lines, rows.subgroups, columns.subgroups) = std::tuple(lines, down, across);
    }
    return fewest_lines != INT32_MAX && tiles.depth >= matrix.depth;
  }

  int subgroups_;
  int workgroup_size_;
  int64_t per_row_ = 0;
  int64_t per_column_ = 0;
};

// Another variant may need a word for each thread.
bool fits_in_shared(const GpuTarget& target, int workgroup_size, int64_t bytes) {
  return bytes + (int64_t{4} * workgroup_size) <= target.shared_bytes;
}

GpuSchedule schedule_of(const Nest& nest, const GpuTiles& tiles, int64_t instructions,
                        const GpuTarget& target) {
  const GpuTiles::Side& rows = tiles.rows;
  const GpuTiles::Side& columns = tiles.columns;
  const VariableSet batch = nest.variables_of(Axis::Kind::Parallel) & ~rows.axes & ~columns.axes;
  const int64_t workgroups = nest.points(batch) * ceil_div(nest.points(rows.axes), rows.size()) *
                             ceil_div(nest.points(columns.axes), columns.size());
  const int workgroup_size = rows.threads * columns.threads;
  const int saturating = rows.registers * columns.registers >= 16 ? 256 : 512;
  return {tiles, workgroup_size, workgroups, 1,
          seconds_for(target, workgroups, workgroup_size, {instructions, 0, saturating})};
}

// Deals a tile to threads so that their registers are as square as they can be, with runs along the columns.
bool shape_tile(TileShaper& shaper, int rows, int columns, int workgroup_size, int depth, int buffers) {
  const int sums = rows * columns / workgroup_size;
  if (sums < 1 || sums > (shaper.tiles.matrices ? 128 : 64)) return false;
  const int squarest = 1 << (std::bit_width<unsigned>(sums) / 2);
  const int column_registers = std::clamp(squarest, std::max(sums / rows, 1), std::min(columns, sums));
  const int row_registers = sums / column_registers;
  return shaper.shape(rows / row_registers, row_registers, column_registers, depth, buffers);
}

constexpr int kSmallestKeyBlock = 32;
constexpr int kKeyThreads = 8;  // That share a row.
constexpr int kMostColumns = 128;

// The operands of a nest with a softmax, and how its parallel axes divide.
struct SoftmaxShape {
  SoftmaxShape(const Algebra& algebra, const Nest& nest) : keys(nest.variables_of(Axis::Kind::Reduced)) {
    const expr::Node& scoring = algebra[nest.reductions[expr::kProducts].body];
    const expr::Node& mixing = algebra[nest.reductions[expr::kMixture].body];
    ensure(scoring.is_product() && mixing.is_product(), "a softmax lies between two products");
    is_query_left = (algebra[scoring.operands[0]].variables & keys) == 0;
    query = scoring.operands[is_query_left ? 0 : 1];
    key = scoring.operands[is_query_left ? 1 : 0];
    weight = mixing.operands[0];
    value = mixing.operands[1];
    const VariableSet parallel = nest.variables_of(Axis::Kind::Parallel);
    columns = parallel & ~algebra[query].variables & ~algebra[key].variables &
              ~algebra[nest.reductions[expr::kPeak].body].variables;
    rows = parallel & ~columns & ~algebra[key].variables & ~algebra[value].variables;
  }

  Expr query{};
  Expr key{};
  Expr weight{};
  Expr value{};
  VariableSet keys;
  bool is_query_left = true;
  VariableSet columns = 0;
  VariableSet rows = 0;
};

// At most, for one thread, which takes a product's terms one by one if it must skip zeros and meets a NaN.
int64_t softmax_iterations(const Algebra& algebra, const Nest& nest) {
  const auto iterations = [&](int part, int64_t terms, int depth) {
    return ceil_div(terms, depth) + 2 + (algebra[nest.reductions[part].body].is(ScalarOp::Scale) ? terms : 0);
  };
  return ceil_div(nest.points(nest.variables_of(Axis::Kind::Reduced)), kSmallestKeyBlock) *
         (iterations(expr::kProducts, nest.softmax_depth, 16) +
          iterations(expr::kMixture, kSmallestKeyBlock, 8) + 1);
}

void add_softmax_blocks(const Algebra& algebra, const Nest& nest, const GpuTarget& target, int workgroup_size,
                        int block, GpuSchedules& schedules) {
  constexpr int64_t kInstructionsPerWeight = 30;
  const SoftmaxShape shape(algebra, nest);
  TileShaper scores(algebra, nest, {shape.query, shape.rows, shape.is_query_left},
                    {shape.key, shape.keys, !shape.is_query_left}, expr::only(expr::kDepthVariable), target,
                    workgroup_size);
  TileShaper mixture(algebra, nest,
                     {.operand = shape.weight, .axes = shape.rows, .is_left = true, .resident_terms = block},
                     {shape.value, shape.columns}, shape.keys, target, workgroup_size);
  if (scores.tiles.matrices != mixture.tiles.matrices) scores.tiles.matrices = mixture.tiles.matrices = {};
  const bool has_matrices = scores.tiles.matrices.has_value();
  const int64_t width = std::clamp<int64_t>(nest.points(shape.columns), has_matrices ? 32 : 1, kMostColumns);
  const auto columns = static_cast<int>(std::bit_ceil<uint64_t>(ceil_div(width, kKeyThreads)));
  const int slab = has_matrices ? 32 : 16;
  const int value_slab = has_matrices || columns * kKeyThreads < kMostColumns ? slab : slab / 2;
  const int64_t per_weight = kInstructionsPerWeight +
                             instructions_in(algebra, algebra.walk({&nest.reductions[expr::kPeak].body, 1}));
  for (const int rows : {1, 2, 4}) {
    if (!scores.shape(workgroup_size / kKeyThreads, rows, block / kKeyThreads, slab, 1) ||
        !mixture.shape(workgroup_size / kKeyThreads, rows, columns, value_slab, 1))
      continue;
    const GpuSoftmax softmax = {scores.tiles, mixture.tiles};
    if (!fits_in_shared(target, workgroup_size, int64_t{4} * softmax.shared_count())) continue;
    const int64_t per_block = scores.instructions(nest.softmax_depth) + mixture.instructions(block) +
                              (rows * ((block / kKeyThreads * per_weight) + columns));
    schedules.push_back(
        schedule_of(nest, mixture.tiles, ceil_div(nest.points(shape.keys), block) * per_block, target));
    schedules.back().layout = softmax;
  }
}

}  // namespace

int GpuTiles::pitch(const Side& side) const {
  if (!matrices) return side.size() + kRun;
  const int terms = side.resident_terms != 0 ? side.resident_terms : depth;
  return ((side.runs_along_depth ? terms : side.size()) / 2) + kRun;
}

int GpuTiles::count_of(const Side& side) const {
  const int terms = side.resident_terms != 0 ? side.resident_terms : depth;
  return (matrices && side.runs_along_depth ? side.size() : terms) * pitch(side);
}

int GpuTiles::shared_count() const {
  return std::max(buffers * buffer_count(), matrices ? rows.subgroups * matrices->rows * sums_pitch() : 0);
}

void add_tile_schedules(const Algebra& algebra, const Nest& nest, const GpuTarget& target, int workgroup_size,
                        GpuSchedules& schedules) {
  const std::optional<expr::Factors> factors = factors_of(algebra, nest);
  const VariableSet terms = nest.variables_of(Axis::Kind::Reduced);
  const int64_t length = nest.points(terms);
  if (!factors || factors->left_only == 0 || factors->right_only == 0 || length == 0 ||
      length > 4 * kLongestContraction || nest.variables_of(Axis::Kind::Serial) != 0 ||
      algebra[factors->left].dtype == DType::Bool || workgroup_size > kLargestTileWorkgroup)
    return;
  GpuTiles::Side left = {factors->left, factors->left_only, true};
  GpuTiles::Side right = {factors->right, factors->right_only};
  if (left.axes > right.axes) std::swap(left, right);  // Columns get the innermost axis.
  TileShaper shaper(algebra, nest, left, right, terms, target, workgroup_size);
  const int64_t per_store = instructions_in(algebra, nest.walk_stores(algebra));
  const int element_bytes = size_of(algebra[left.operand].dtype);
  const int shallowest = shaper.tiles.matrices ? 16 : 8;
  const int deepest = shaper.tiles.matrices ? 64 : 16;
  for (int rows = 256; rows >= 2; rows /= 2) {
    for (int columns = 256; columns >= 2; columns /= 2) {
      for (int depth = shallowest; depth <= deepest; depth *= 2) {
        const auto fits = [&](int buffers) {
          return shape_tile(shaper, rows, columns, workgroup_size, depth, buffers) &&
                 fits_in_shared(target, workgroup_size, int64_t{element_bytes} * shaper.tiles.shared_count());
        };
        if ((length <= depth || !fits(2)) && !fits(1)) continue;
        const int64_t storing = rows * columns / workgroup_size * per_store;
        schedules.push_back(schedule_of(nest, shaper.tiles, shaper.instructions(length) + storing, target));
      }
    }
  }
}

void add_softmax_schedules(const Algebra& algebra, const Nest& nest, const GpuTarget& target,
                           int workgroup_size, GpuSchedules& schedules) {
  if (workgroup_size > kLargestTileWorkgroup) return;
  for (const int block : {kSmallestKeyBlock, 2 * kSmallestKeyBlock})
    add_softmax_blocks(algebra, nest, target, workgroup_size, block, schedules);
}

// A few rows would leave most of a workgroup idle, and their scores are small. Each tile of columns computes
// the scores again.
bool gpu_takes_softmax(const Algebra& algebra, const Nest& nest) {
  constexpr int64_t kFewestRows = 16;
  const SoftmaxShape shape(algebra, nest);
  return algebra[shape.value].dtype == DType::F32 && algebra[shape.query].dtype == DType::F32 &&
         (algebra[shape.query].variables & shape.keys) == 0 && nest.points(shape.rows) >= kFewestRows &&
         nest.points(shape.columns) <= int64_t{2} * kMostColumns &&
         nest.points(shape.keys) <= 4 * kLongestContraction && nest.softmax_depth <= kLongestContraction &&
         softmax_iterations(algebra, nest) <= kMostIterations;
}

}  // namespace toposc::kernels
