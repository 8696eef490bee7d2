// A window is taken apart by the axes of its base. One that a single axis of the window walks along is a
// strided slice; one that several do, as in a convolution, is a gather.
#include "stablehlo/movement.h"

#include <algorithm>

#include "base/lists.h"
#include "base/text.h"
#include "stablehlo/arithmetic.h"

namespace toposc::stablehlo {
namespace {

using primitive::Window;

Shape with_item(Shape numbers, int64_t axis, int64_t number) {
  numbers[axis] = number;
  return numbers;
}

// Replaces `count` sizes from `axis` on.
Shape spliced(Shape shape, int64_t axis, int64_t count, const Shape& sizes) {
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count), sizes.begin(), sizes.end());
  return shape;
}

// The axes of a gather's result, or of a scatter's updates, that are the table's own.
std::string table_axes(const Value& table, int axis, const Value& indices) {
  const int64_t rank = table.type.rank() - 1 + indices.type.rank();
  return list_of(spliced(counting(0, rank), axis, indices.type.rank(), {}));
}

// As NumPy's take. An index out of range is clamped.
Value take(Writer& out, const Value& table, int axis, const Value& indices) {
  return out.op("gather", {table, indices}, {table.dtype(), spliced(table.shape(), axis, 1, indices.shape())},
                cat("dimension_numbers = #stablehlo.gather<offset_dims = ", table_axes(table, axis, indices),
                    ", collapsed_slice_dims = [", axis, "], start_index_map = [", axis,
                    "], index_vector_dim = ", indices.type.rank(),
                    ">, slice_sizes = ", array_of(with_item(table.shape(), axis, 1))));
}

// Its adjoint. An index out of range is skipped, and equal ones are taken in any order.
Value put(Writer& out, const Value& table, int axis, const Value& indices, const Value& updates,
          const Region& combine) {
  return out.op(
      "scatter", {table, indices, updates}, {table.type},
      cat("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = ",
          table_axes(table, axis, indices), ", inserted_window_dims = [", axis,
          "], scatter_dims_to_operand_dims = [", axis, "], index_vector_dim = ", indices.type.rank(), ">"),
      {combine})[0];
}

Value slice(Writer& out, const Value& x, int axis, int64_t start, int64_t count, int64_t step) {
  if (count == x.shape()[axis]) return x;
  const size_t rank = x.shape().size();
  return out.op(
      "slice", {x}, {x.dtype(), with_item(x.shape(), axis, count)},
      cat("start_indices = ", array_of(with_item(Shape(rank, 0), axis, start)),
          ", limit_indices = ", array_of(with_item(x.shape(), axis, start + ((count - 1) * step) + 1)),
          ", strides = ", array_of(with_item(Shape(rank, 1), axis, step))));
}

// The slice's adjoint: puts x at start, start + step, ... of an axis of `size` elements.
Value pad(Writer& out, const Value& x, int axis, int64_t start, int64_t step, int64_t size, Scalar fill) {
  const int64_t count = x.shape()[axis];
  if (count == size) return x;
  const auto along = [&](int64_t amount) {
    return array_of(with_item(Shape(x.shape().size(), 0), axis, amount));
  };
  return out.op("pad", {x, out.full({}, fill.cast(x.dtype()))}, {x.dtype(), with_item(x.shape(), axis, size)},
                cat("edge_padding_low = ", along(start),
                    ", edge_padding_high = ", along(size - start - ((count - 1) * step) - 1),
                    ", interior_padding = ", along(step - 1)));
}

Value reverse_if(Writer& out, bool is_wanted, const Value& x, int axis) {
  return is_wanted ? out.op("reverse", {x}, x.type, "dimensions = " + array_of({axis})) : x;
}

// How a window walks along one axis of its base.
struct Walk {
  Walk(const Window& window, const Shape& shape, int base_axis, int64_t base_size)
      : offset(window.offsets[base_axis]) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (window.axes[axis].base_axis != base_axis || window.axes[axis].stride == 0 || shape[axis] == 1)
        continue;
      axes.push_back(axis);
      sizes.push_back(shape[axis]);
      strides.push_back(window.axes[axis].stride);
    }
    is_reversed = !axes.empty() && strides[0] < 0;
    step = axes.empty() ? 1 : std::abs(strides[0]);
    length = axes.empty() ? 1 : sizes[0];
    const int64_t lowest = is_reversed ? offset - ((length - 1) * step) : offset;
    skipped = std::max<int64_t>(0, ceil_div(-lowest, step));
    start = lowest + (skipped * step);
    inside = std::min(length, ceil_div(base_size - lowest, step)) - skipped;
  }

  Value positions(Writer& out, int64_t shift) const {
    Value total = out.full(sizes, Scalar::integer(DType::I64, offset + shift));
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      const Value stride = out.full(sizes, Scalar::integer(DType::I64, strides[i]));
      total = out.op("add", {total, out.op("multiply", {out.iota(total.type, i), stride})});
    }
    return total;
  }

  int64_t offset;
  Shape axes;  // Of the window.
  Shape sizes;
  Shape strides;
  // With at most one axis, and in the base's order: of `length` elements `step` apart, the first `skipped`
  // are before the base, and `inside` lie in it from `start` on.
  bool is_reversed = false;
  int64_t step = 1;
  int64_t length = 1;
  int64_t skipped = 0;
  int64_t start = 0;
  int64_t inside = 0;
};

// A table and its indices with the batch folded into the rows.
struct Rows {
  Rows(Writer& out, int batch_rank, const Value& batched, const Value& indices) {
    const Shape batch(batched.shape().begin(), batched.shape().begin() + batch_rank);
    const int64_t count = element_count(batch);
    const Value size = out.full(indices.shape(), Scalar::integer(DType::I64, batched.shape()[batch_rank]));
    table = out.reshape(batched,
                        spliced(batched.shape(), 0, batch_rank + 1, {count * batched.shape()[batch_rank]}));
    is_inside =
        out.op("and", {out.compare(indices, "GE", out.like(indices, 0)), out.compare(indices, "LT", size)});
    places = indices;
    if (count > 1) {
      const Value tables =
          out.reshape(out.iota({DType::I64, {count, indices.type.count() / count}}, 0), indices.shape());
      places = out.op("add", {indices, out.op("multiply", {tables, size})});
    }
    places = out.select(is_inside, places, out.like(indices, -1));
  }

  Value table;
  Value is_inside;
  Value places;  // -1 where an index is out of range.
};

// Of several updates to one row, only the last is to count.
Value without_repeats(Writer& out, const Rows& rows) {
  const Value turns = out.reshape(out.iota({DType::I64, {rows.places.type.count()}}, 0), rows.places.shape());
  const Value none = out.full({rows.table.shape()[0]}, Scalar::integer(DType::I64, -1));
  const Value last_turns = put(out, none, 0, rows.places, turns, combiner(out, ScalarOp::Max, DType::I64));
  return out.select(out.compare(take(out, last_turns, 0, rows.places), "EQ", turns), rows.places,
                    out.like(turns, -1));
}

}  // namespace

Value view(Writer& out, const primitive::View& how, Value x, const Shape& shape) {
  Shape axes;
  for (int axis = x.type.rank(); axis-- > 0;) {
    const int64_t size = x.shape()[axis];
    const Walk walk(how.window, shape, axis, size);
    axes.insert(axes.begin(), walk.axes.begin(), walk.axes.end());
    if (walk.axes.size() > 1) {
      x = take(out, pad(out, x, axis, 1, 1, size + 2, how.fill), axis, walk.positions(out, 1));
      continue;
    }
    if (walk.inside <= 0) return out.full(shape, how.fill.cast(x.dtype()));
    x = pad(out, slice(out, x, axis, walk.start, walk.inside, walk.step), axis, walk.skipped, 1, walk.length,
            how.fill);
    x = out.reshape(reverse_if(out, walk.is_reversed, x, axis), spliced(x.shape(), axis, 1, walk.sizes));
  }
  return out.spread(x, shape, axes);
}

Value fold(Writer& out, const Window& window, const Value& operand, const Shape& shape) {
  const Scalar zero = Scalar::integer(widened(operand.dtype()), 0);
  std::vector<Walk> walks;
  Shape order;
  Shape sizes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    append(order, walks.emplace_back(window, operand.shape(), axis, shape[axis]).axes);
    append(sizes, walks.back().sizes);
  }
  Shape repeated;
  Shape places;
  for (int axis = 0; axis < operand.type.rank(); ++axis) {
    const int64_t place = std::ranges::find(order, axis) - order.begin();
    place < std::ssize(order) ? places.push_back(place) : repeated.push_back(axis);
  }
  Value x =
      out.spread(reduce(out, ScalarOp::Add, out.convert(operand, zero.dtype()), repeated), sizes, places);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Walk& walk = walks[axis];
    if (walk.axes.size() > 1) {
      const Value zeros = out.full(spliced(x.shape(), axis, std::ssize(walk.axes), {shape[axis]}), zero);
      x = put(out, zeros, axis, walk.positions(out, 0), x, combiner(out, ScalarOp::Add, x.dtype()));
      continue;
    }
    if (walk.inside <= 0) return out.full(shape, zero.cast(operand.dtype()));
    x = out.reshape(x, spliced(x.shape(), axis, std::ssize(walk.axes), {walk.length}));
    x = slice(out, reverse_if(out, walk.is_reversed, x, axis), axis, walk.skipped, walk.inside, 1);
    x = pad(out, x, axis, walk.start, walk.step, shape[axis], zero);
  }
  return out.convert(x, operand.dtype());
}

Value gather(Writer& out, int batch_rank, const Value& table, const Value& indices, const Shape& shape) {
  const Rows rows(out, batch_rank, table, indices);
  const Value taken = take(out, rows.table, 0, rows.places);
  return out.select(out.spread(rows.is_inside, shape, counting(0, indices.type.rank())), taken,
                    out.like(taken, 0));
}

Value scatter(Writer& out, const primitive::Scatter& how, const Value& table, const Value& indices,
              const Value& updates) {
  const Rows rows(out, how.batch_rank, table, indices);
  const Type element = {table.dtype(), {}};
  const Region replace = {{element, element}, [](const Values& pair) { return Values{pair[1]}; }};
  const Value result = put(out, rows.table, 0, how.combine ? rows.places : without_repeats(out, rows),
                           updates, how.combine ? combiner(out, *how.combine, table.dtype()) : replace);
  return out.reshape(result, table.shape());
}

}  // namespace toposc::stablehlo
