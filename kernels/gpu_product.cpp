#include "kernels/gpu_product.h"

#include <array>

#include "base/shape.h"

namespace toposc::kernels {

using math::Number;

GpuProduct::GpuProduct(GpuWriter& writer, const GpuTiles& tiles, int reduction, FlatAxes axes, int shared)
    : rows{tiles.rows, axes.rows, tiles.depth * tiles.columns.pitch()},
      columns{tiles.columns, axes.columns, 0},
      writer_(writer),
      builder_(writer.builder()),
      reduction_(writer.nest().reductions[reduction]),
      term_axis_(axes.terms),
      depth_(tiles.depth),
      unrolled_(tiles.unrolled),
      shared_(shared) {
  for (Side* side : {&rows, &columns}) side->operand = writer_.flattened(side->operand);
  std::tie(rows.thread, columns.thread) = writer_.divide(thread(), columns.threads);
  for (int i = 0; i < rows.registers * columns.registers; ++i)
    totals_.push_back(builder_.add_variable({writer_.dtype_of(columns.operand)}));
}

Number GpuProduct::take_tile(Side& side, Number workgroup) const {
  const auto [outer, tile] = writer_.divide(workgroup, ceil_div(writer_.extent(side.axis), side.size()));
  side.first = tile * side.size();
  return outer;
}

Number GpuProduct::move_to(const Side& side, int slot) const {
  return writer_.move(side.axis, side.first + (side.thread * side.run()) + side.offset_of(slot), side.size());
}

void GpuProduct::clear() const {
  const loop::Value zero = builder_.constant(Scalar::integer(writer_.dtype_of(columns.operand), 0));
  for (const int total : totals_) builder_.set(total, zero);
}

// Each round fetches a slab, multiplies the one before it while those loads are under way, and only then
// puts the new one in shared memory.
void GpuProduct::add_terms(Number first_term, int64_t count) {
  const int64_t slabs = ceil_div(count, depth_);
  builder_.repeat(slabs + 1, [&](loop::Value counter) {
    const Number round = writer_.number(counter);
    const Number slab_start = first_term + (at_most(round, writer_.index(slabs - 1)) * depth_);
    std::vector<Fetched> fetched;
    for (const Side* side : {&rows, &columns}) {
      if (!side->is_resident) fetch(*side, slab_start, slabs * depth_, fetched);
    }
    builder_.when((0 < round).value(), [&] {
      builder_.repeat(depth_ / unrolled_, [&](loop::Value step) {
        for (int i = 0; i < unrolled_; ++i) multiply(round - 1, (writer_.number(step) * unrolled_) + i);
      });
    });
    builder_.barrier();
    for (const Fetched& element : fetched) {
      builder_.store(shared_, element.place.value(), 0, element.value.value(), element.is_due.value());
    }
    builder_.barrier();
  });
}

// Neighbouring threads take the elements that are neighbours in memory. Both extents are powers of two.
void GpuProduct::fetch(const Side& side, Number first_term, int64_t block, std::vector<Fetched>& fetched) {
  const int threads = rows.threads * columns.threads;
  const int count = side.size() * depth_;
  const int inner = side.runs_along_depth ? depth_ : side.size();
  const auto [thread_outer, thread_inner] =
      writer_.divide(writer_.divide(thread(), std::min(count, threads)).second, inner);
  const Number is_due = count < threads ? thread() < count : writer_.truth();
  for (int element = 0; element < count; element += threads) {
    Number term = thread_outer + writer_.index(element / inner);
    Number position = thread_inner + (element % inner);
    if (side.runs_along_depth) std::swap(term, position);
    writer_.move(side.axis, side.first + position, side.size());
    const Number is_real = writer_.move(term_axis_, first_term + term, block);
    const Number value = writer_.number(writer_.emitter().emit(side.operand));
    fetched.push_back({(term * side.pitch()) + position + side.start, select(is_real, value, 0), is_due});
  }
}

std::vector<loop::Value> GpuProduct::read(const Side& side, Number slab, Number term) const {
  const Number line = side.is_resident ? (slab * depth_) + term : term;
  const Number first = (line * side.pitch()) + (side.thread * side.run());
  std::vector<loop::Value> values;
  values.reserve(side.registers);
  for (int slot = 0; slot < side.registers; ++slot)
    values.push_back(builder_.load(shared_, first.value(), side.start + side.offset_of(slot)));
  return values;
}

void GpuProduct::multiply(Number slab, Number term) const {
  const std::vector<loop::Value> row_values = read(rows, slab, term);
  const std::vector<loop::Value> column_values = read(columns, slab, term);
  auto total = totals_.begin();
  for (const loop::Value row : row_values) {
    for (const loop::Value column : column_values) {
      const std::array terms = {rows.is_left ? row : column, rows.is_left ? column : row};
      builder_.set(*total, writer_.emitter().accumulate(reduction_, builder_.get(*total), terms));
      ++total;
    }
  }
}

}  // namespace toposc::kernels
