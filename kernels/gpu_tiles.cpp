// Contractions. A workgroup evaluates slabs of both operands, whatever expressions they are, into shared
// memory, and each of its threads sums a small block of their products in registers.
#include <algorithm>

#include <array>
#include "base/shape.h"

#include "kernels/gpu_writer.h"

namespace toposc::kernels {
namespace {

using expr::Axis;
using math::Number;

class TileWriter {
 public:
  TileWriter(const GpuWork& work, const GpuTiles& tiles, int shared)
      : builder_(work.builder),
        writer_(builder_, work.algebra, work.nest,
                {tiles.rows.axes, tiles.columns.axes, work.nest.variables_of(Axis::Kind::Reduced),
                 work.nest.variables_of(Axis::Kind::Parallel) & ~tiles.rows.axes & ~tiles.columns.axes}),
        workgroup_size_(work.workgroup_size),
        depth_(tiles.depth),
        shared_(shared),
        rows_{tiles.rows, kRow, 0},
        columns_{tiles.columns, kColumn, depth_ * tiles.rows.pitch()} {
    Number rest = work.workgroup;
    for (Side* side : {&columns_, &rows_}) {
      const auto [outer, tile] = writer_.divide(rest, ceil_div(writer_.extent(side->axis), side->size()));
      side->first = tile * side->size();
      side->operand = writer_.flattened(side->operand);
      rest = outer;
    }
    writer_.move(kBatch, rest);
    std::tie(rows_.thread, columns_.thread) = writer_.divide(thread(), columns_.threads);
  }

  // Each round fetches a slab, multiplies the one before it while those loads are under way, and only then
  // puts the new one in shared memory.
  void write() {
    const DType dtype = writer_.dtype_of(rows_.operand);
    for (int i = 0; i < rows_.registers * columns_.registers; ++i) {
      totals_.push_back(builder_.add_variable({dtype}));
      builder_.set(totals_.back(), builder_.constant(Scalar::integer(dtype, 0)));
    }
    const int64_t slabs = ceil_div(writer_.extent(kTerm), depth_);
    builder_.repeat(slabs + 1, [&](loop::Value counter) {
      const Number round = writer_.number(counter);
      const Number first_term = at_most(round, writer_.index(slabs - 1)) * depth_;
      std::vector<Fetched> fetched;
      fetch(rows_, first_term, fetched);
      fetch(columns_, first_term, fetched);
      builder_.when((0 < round).value(), [&] {
        builder_.repeat(depth_, [&](loop::Value term) { multiply(writer_.number(term)); });
      });
      builder_.barrier();
      for (const Fetched& element : fetched) {
        builder_.store(shared_, element.place.value(), 0, element.value.value(), element.is_due.value());
      }
      builder_.barrier();
    });
    store_results();
  }

 private:
  enum FlatAxis : uint8_t { kRow, kColumn, kTerm, kBatch };

  struct Side : GpuTiles::Side {
    // A thread's registers come in runs of up to four neighbours, which it reads from shared memory at once.
    int run() const { return std::min(registers, 4); }
    int offset_of(int slot) const { return (slot / run() * run() * threads) + (slot % run()); }

    FlatAxis axis = kRow;
    int start = 0;  // In shared memory.
    Number first = 0;
    Number thread = 0;
  };

  struct Fetched {
    Number place;
    Number value;
    Number is_due;
  };

  Number thread() { return writer_.number(builder_.thread()); }

  // Neighbouring threads take the elements that are neighbours in memory. Both extents are powers of two.
  void fetch(const Side& side, Number first_term, std::vector<Fetched>& fetched) {
    const int count = side.size() * depth_;
    const int inner = side.runs_along_depth ? depth_ : side.size();
    const auto [thread_outer, thread_inner] =
        writer_.divide(writer_.divide(thread(), std::min(count, workgroup_size_)).second, inner);
    const Number is_due = count < workgroup_size_ ? thread() < count : writer_.truth();
    for (int element = 0; element < count; element += workgroup_size_) {
      Number term = thread_outer + writer_.index(element / inner);
      Number position = thread_inner + (element % inner);
      if (side.runs_along_depth) std::swap(term, position);
      writer_.move(side.axis, side.first + position, side.size());
      const Number is_real = writer_.move(kTerm, first_term + term, depth_);
      const Number value = writer_.number(writer_.emitter().emit(side.operand));
      fetched.push_back({(term * side.pitch()) + position + side.start, select(is_real, value, 0), is_due});
    }
  }

  std::vector<loop::Value> read(const Side& side, Number term) {
    const Number first = (term * side.pitch()) + (side.thread * side.run());
    std::vector<loop::Value> values(side.registers);
    for (int slot = 0; slot < side.registers; ++slot) {
      values[slot] = builder_.load(shared_, first.value(), side.start + side.offset_of(slot));
    }
    return values;
  }

  void multiply(Number term) {
    const std::vector<loop::Value> row_values = read(rows_, term);
    const std::vector<loop::Value> column_values = read(columns_, term);
    auto total = totals_.begin();
    for (const loop::Value row : row_values) {
      for (const loop::Value column : column_values) {
        const std::array terms = {rows_.is_left ? row : column, rows_.is_left ? column : row};
        builder_.set(*total,
                     writer_.emitter().accumulate(writer_.nest().reductions[0], builder_.get(*total), terms));
        ++total;
      }
    }
  }

  Number move_to(const Side& side, int slot) {
    return writer_.move(side.axis, side.first + (side.thread * side.run()) + side.offset_of(slot),
                        side.size());
  }

  void store_results() {
    auto total = totals_.begin();
    for (int row = 0; row < rows_.registers; ++row) {
      const Number is_real_row = move_to(rows_, row);
      std::vector<GpuWriter::Pending> pending;
      for (int column = 0; column < columns_.registers; ++column) {
        const loop::Value sum = builder_.get(*total++);
        pending.push_back(writer_.evaluate_stores({&sum, 1}, is_real_row & move_to(columns_, column)));
      }
      for (const GpuWriter::Pending& stores : pending) writer_.commit(stores);
    }
  }

  loop::Builder& builder_;
  GpuWriter writer_;
  int workgroup_size_;
  int depth_;
  int shared_;
  Side rows_;
  Side columns_;
  std::vector<int> totals_;  // Variables, row by row.
};

}  // namespace

void write_tiles(const GpuWork& work, const GpuTiles& tiles, int shared) {
  TileWriter(work, tiles, shared).write();
}

}  // namespace toposc::kernels
