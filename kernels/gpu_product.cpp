#include "kernels/gpu_product.h"

#include <array>

#include "base/shape.h"

namespace toposc::kernels {

using math::Number;

namespace {

// Each thread multiplies for itself. Shared memory has a line for each term of a side.
class RegisterProduct : public GpuProduct {
 public:
  using GpuProduct::GpuProduct;

  void put_row(int row, const Side& terms, std::span<const loop::Value> values) override {
    const int pitch = tiles_.pitch(rows);
    const Number place = (terms.thread * (terms.run * pitch)) + (rows.thread * rows.run);
    for (int slot = 0; slot < terms.registers; ++slot)
      store(place, rows.start + (terms.offset_of(slot) * pitch) + rows.offset_of(row), values[slot]);
  }

 private:
  void begin_sums() override { clear_sums(); }

  void put(const Fetched& run, Number buffer) override {
    const int pitch = tiles_.pitch(*run.side);
    const int length = run.side->fetch_run;
    const auto [across, along] = run.side->runs_along_depth ? std::pair(1, pitch) : std::pair(pitch, 1);
    const Number place = buffer + (run.line.first * across) + (run.number.first * (length * along));
    for (int i = 0; i < length; ++i) {
      store(place,
            run.side->start + (run.line.second * across) + (((run.number.second * length) + i) * along),
            or_zero(run.are_real[i], run.values[i]));
    }
  }

  loop::Value read(const Side& side, Number lines, int term, int slot) const {
    return load(lines + (side.thread * side.run),
                side.start + (term * tiles_.pitch(side)) + side.offset_of(slot),
                writer_.dtype_of(side.operand));
  }

  void multiply_slab(Number slab, Number buffer) override {
    const Number row_lines = rows.resident_terms != 0 ? slab * (tiles_.depth * tiles_.pitch(rows)) : buffer;
    for (int term = 0; term < tiles_.depth; ++term) {
      std::vector<loop::Value> row_values;
      std::vector<loop::Value> column_values;
      for (int slot = 0; slot < rows.registers; ++slot)
        row_values.push_back(read(rows, row_lines, term, slot));
      for (int slot = 0; slot < columns.registers; ++slot)
        column_values.push_back(read(columns, buffer, term, slot));
      add_products(row_values, column_values, true);
    }
  }

  loop::Value resident_value(int row, Number term) override {
    return read(rows, term * tiles_.pitch(rows), 0, row);
  }
};

}  // namespace

std::unique_ptr<GpuProduct> make_product(GpuWriter& writer, const GpuTiles& tiles, int reduction,
                                         GpuProduct::FlatAxes axes, int shared) {
  if (tiles.matrices) return make_matrix_product(writer, tiles, reduction, axes, shared);
  return std::make_unique<RegisterProduct>(writer, tiles, reduction, axes, shared);
}

GpuProduct::GpuProduct(GpuWriter& writer, const GpuTiles& tiles, int reduction, FlatAxes axes, int shared)
    : rows{tiles.rows, axes.rows, tiles.count_of(tiles.columns)},
      columns{tiles.columns, axes.columns, 0},
      writer_(writer),
      builder_(writer.builder()),
      tiles_(tiles),
      shared_(shared),
      reduction_(writer.nest().reductions[reduction]),
      term_axis_(axes.terms) {
  for (Side* side : {&rows, &columns}) side->stored = side->operand = writer_.flattened(side->operand);
  place_threads();
  for (int i = 0; i < rows.registers * columns.registers; ++i)
    sums_.push_back(builder_.add_variable({writer_.dtype_of(columns.operand)}));
}

// Each 32 threads make a patch of 4 by 8, which reads less of shared memory than a strip would.
void GpuProduct::place_threads() {
  constexpr int kPatchRows = 4;
  constexpr int kPatchColumns = 8;
  if (rows.threads < kPatchRows || columns.threads <= kPatchColumns) {
    std::tie(rows.thread, columns.thread) = writer_.divide(thread(), columns.threads);
    return;
  }
  const auto [patch, member] = writer_.divide(thread(), int64_t{kPatchRows} * kPatchColumns);
  const auto [patch_row, patch_column] = writer_.divide(patch, columns.threads / kPatchColumns);
  const auto [row, column] = writer_.divide(member, kPatchColumns);
  rows.thread = (patch_row * kPatchRows) + row;
  columns.thread = (patch_column * kPatchColumns) + column;
}

Number GpuProduct::take_tile(Side& side, Number workgroup) const {
  const auto [outer, tile] = writer_.divide(workgroup, ceil_div(writer_.extent(side.axis), side.size()));
  side.tile = tile;
  return outer;
}

Number GpuProduct::move_to(const Side& side, int slot) const {
  const Number run = (side.tile * writer_.index(side.size() / side.run)) + side.thread +
                     writer_.index(slot / side.run * side.threads);
  return writer_.move(side.axis, run, {side.run, slot % side.run}, side.size());
}

// Each round fetches the next slab, multiplies this one while those loads are under way, and only then puts
// the next in shared memory. The last round fetches its own slab again, which spares a branch.
void GpuProduct::multiply(Number block, int64_t count) {
  const int64_t slabs = ceil_div(count, tiles_.depth);
  const Number first = block * writer_.index(slabs);
  const auto buffer_of = [&](Number slab) {
    return writer_.divide(slab, tiles_.buffers).second * tiles_.buffer_count();
  };
  begin_sums();
  put_all(fetch(first, slabs * tiles_.depth), writer_.index(0));
  builder_.repeat(slabs, [&](loop::Value counter) {
    const Number slab = writer_.number(counter);
    std::vector<Fetched> next;
    if (slabs > 1) next = fetch(first + at_most(slab + 1, writer_.index(slabs - 1)), slabs * tiles_.depth);
    multiply_slab(slab, buffer_of(slab));
    if (tiles_.buffers == 1 && slabs > 1) builder_.barrier();
    put_all(next, buffer_of(slab + 1));
  });
  end_sums();
  if (writer_.algebra()[reduction_.body].is(ScalarOp::Scale) && is_float(writer_.dtype_of(reduction_.body)))
    redo_without_zeros(block, count);
}

std::vector<GpuProduct::Fetched> GpuProduct::fetch(Number slab, int64_t block) {
  std::vector<Fetched> fetched;
  for (const Side* side : {&rows, &columns}) {
    if (side->resident_terms == 0) fetch(*side, slab, block, fetched);
  }
  return fetched;
}

// Neighbouring threads take the runs that are neighbours in memory. Both extents are powers of two.
void GpuProduct::fetch(const Side& side, Number slab, int64_t block, std::vector<Fetched>& fetched) {
  const int threads = rows.threads * columns.threads;
  const int length = side.fetch_run;
  const int count = side.size() * tiles_.depth / length;
  const int in_line = (side.runs_along_depth ? tiles_.depth : side.size()) / length;
  const auto [own_line, own_run] =
      writer_.divide(writer_.divide(thread(), std::min(count, threads)).second, in_line);
  for (int first = 0; first < count; first += threads) {
    Fetched& run =
        fetched.emplace_back(Fetched{&side, {own_line, first / in_line}, {own_run, first % in_line}});
    run.is_due = count < threads ? thread() < count : writer_.truth();
    const Number line = own_line + writer_.index(first / in_line);
    const Number number = own_run + (first % in_line);
    for (int offset = 0; offset < length; ++offset) {
      if (side.runs_along_depth) {
        writer_.move(side.axis, (side.tile * side.size()) + line, side.size());
        run.are_real.push_back(
            writer_.move(term_axis_, (slab * in_line) + number, {length, offset}, block).value());
      } else {
        writer_.move(side.axis, (side.tile * in_line) + number, {length, offset}, side.size());
        run.are_real.push_back(writer_.move(term_axis_, (slab * tiles_.depth) + line, block).value());
      }
      run.values.push_back(writer_.emit(side.stored).value());
    }
  }
}

void GpuProduct::put_all(std::span<const Fetched> fetched, Number buffer) {
  for (const Fetched& run : fetched) builder_.when(run.is_due.value(), [&] { put(run, buffer); });
  builder_.barrier();
}

// A Scale was taken for a Mul, which is right unless a sum came out NaN. A thread that has one starts again,
// alone and slowly.
void GpuProduct::redo_without_zeros(Number block, int64_t count) {
  Number all = writer_.number(builder_.get(sums_[0]));
  for (const int sum : std::span(sums_).subspan(1)) all = all + writer_.number(builder_.get(sum));
  builder_.when((!equal(all, all)).value(), [&] {
    clear_sums();
    builder_.repeat(count, [&](loop::Value counter) {
      const Number term = writer_.number(counter);
      writer_.move(term_axis_, (block * writer_.index(count)) + term, count);
      const auto values_of = [&](const Side& side) {
        std::vector<loop::Value> values;
        for (int slot = 0; slot < side.registers; ++slot) {
          move_to(side, slot);
          values.push_back(side.resident_terms != 0 ? resident_value(slot, term)
                                                    : writer_.emit(side.operand).value());
        }
        return values;
      };
      const std::vector<loop::Value> row_values = values_of(rows);
      add_products(row_values, values_of(columns), false);
    });
  });
}

void GpuProduct::clear_sums() const {
  const loop::Value zero = builder_.constant(Scalar::integer(writer_.dtype_of(columns.operand), 0));
  for (const int sum : sums_) builder_.set(sum, zero);
}

void GpuProduct::add_products(std::span<const loop::Value> row_values,
                              std::span<const loop::Value> column_values, bool is_hopeful) const {
  auto sum = sums_.begin();
  for (const loop::Value row : row_values) {
    for (const loop::Value column : column_values) {
      const std::array terms = {rows.is_left ? row : column, rows.is_left ? column : row};
      builder_.set(*sum, writer_.emitter().accumulate(reduction_, builder_.get(*sum), terms, is_hopeful));
      ++sum;
    }
  }
}

loop::Value GpuProduct::or_zero(loop::Value is_real, loop::Value value) const {
  return select(writer_.number(is_real), writer_.number(value), 0).value();
}

loop::Value GpuProduct::load(Number place, int offset, DType dtype) const {
  return builder_.bitcast(builder_.load(shared_, place.value(), offset), dtype);
}

void GpuProduct::store(Number place, int offset, loop::Value value) const {
  builder_.store(shared_, place.value(), offset, builder_.bitcast(value, builder_.memory(shared_).dtype));
}

}  // namespace toposc::kernels
