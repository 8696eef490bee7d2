#include "reference/arrays.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "graph/algebra.h"

namespace toposc::reference {
namespace {

using lang::Axes;
using lang::joined;
using primitive::Window;

// A tensor's elements as a C++ type. They need not be aligned.
template <typename T>
class Elements {
 public:
  explicit Elements(const Tensor& tensor) : data_(tensor.data()) {}

  T operator[](int64_t index) const {
    T value;
    std::memcpy(&value, data_ + (index * sizeof(T)), sizeof(T));
    return value;
  }
  void set(int64_t index, T value) const { std::memcpy(data_ + (index * sizeof(T)), &value, sizeof(T)); }

 private:
  std::byte* data_;
};

int64_t count_between(const Shape& shape, size_t first, size_t end) {
  return element_count({shape.begin() + first, shape.begin() + end});
}

Scalar combine(ScalarOp op, Scalar a, Scalar b) { return evaluate(op, a.dtype(), std::array{a, b}); }

DType sum_dtype(DType dtype) { return is_float(dtype) ? DType::F64 : dtype; }

// Consecutive elements of a window that all lie inside its base.
struct Run {
  int64_t in_window = 0;
  int64_t in_base = 0;
  int64_t base_step = 0;
  int64_t length = 0;
};

// The part of a row of the window that is inside the base, where the row starts at the base's `position`.
Run run_inside(const Window::Axis& along, int64_t length, const Shape& position, const Shape& base,
               const Shape& strides) {
  Run run;
  int64_t end = length;
  for (size_t axis = 0; axis < base.size(); ++axis) {
    run.in_base += position[axis] * strides[axis];
    if (static_cast<int>(axis) != along.base_axis || along.stride == 0) {
      if (position[axis] < 0 || position[axis] >= base[axis]) return {};
      continue;
    }
    const int64_t start = along.stride > 0 ? position[axis] : base[axis] - 1 - position[axis];
    run.in_window = std::max<int64_t>(0, ceil_div(-start, std::abs(along.stride)));
    end = std::min(end, ceil_div(base[axis] - start, std::abs(along.stride)));
    run.base_step = along.stride * strides[axis];
  }
  run.in_base += run.in_window * run.base_step;
  run.length = std::max<int64_t>(0, end - run.in_window);
  return run;
}

void for_each_run(Window window, Shape shape, const Shape& base,
                  const std::function<void(const Run&)>& visit) {
  if (shape.empty()) {
    shape.push_back(1);
    window.axes.emplace_back();
  }
  const Shape strides = row_major_strides(base);
  Shape position = window.offsets;
  Shape index(shape.size(), 0);
  for (int64_t row = 0, count = element_count(shape); row < count; row += shape.back()) {
    Run run = run_inside(window.axes.back(), shape.back(), position, base, strides);
    run.in_window += row;
    if (run.length > 0) visit(run);
    for (size_t axis = shape.size() - 1; axis-- > 0;) {
      const int64_t move = index[axis] + 1 < shape[axis] ? 1 : -index[axis];
      index[axis] += move;
      const auto [base_axis, stride] = window.axes[axis];
      if (base_axis >= 0) position[base_axis] += move * stride;
      if (move == 1) break;
    }
  }
}

template <typename Word>
Tensor view_words(const primitive::View& view, const Tensor& base, const Shape& shape) {
  Tensor result({base.dtype(), shape});
  const Elements<Word> from(base);
  const Elements<Word> to(result);
  if (const auto fill = static_cast<Word>(view.fill.cast(base.dtype()).bits())) {
    for (int64_t i = 0, count = result.count(); i < count; ++i) to.set(i, fill);
  }
  for_each_run(view.window, shape, base.shape(), [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i)
      to.set(run.in_window + i, from[run.in_base + (i * run.base_step)]);
  });
  return result;
}

// The tensor whose axes have `labels`, with its axes in the order `wanted` and repeated along any others.
Tensor arranged(const Tensor& tensor, const Axes& labels, const Axes& wanted, const Shape& label_sizes) {
  if (labels == wanted) return tensor;
  Window window{.offsets = Shape(labels.size(), 0)};
  Shape shape;
  for (const int label : wanted) {
    const auto found = std::ranges::find(labels, label);
    window.axes.push_back({found == labels.end() ? -1 : static_cast<int>(found - labels.begin())});
    shape.push_back(label_sizes[label]);
  }
  return view({window}, tensor, shape);
}

template <typename Operation>
Tensor map_f32(std::span<const Tensor> operands, Operation operation) {
  Tensor result(operands[0].type());
  const Elements<float> a(operands[0]);
  const Elements<float> b(operands[1]);
  const Elements<float> out(result);
  for (int64_t i = 0, count = result.count(); i < count; ++i) out.set(i, operation(a[i], b[i]));
  return result;
}

void sum_f32_rows(const Tensor& rows, int64_t length, const Tensor& result) {
  const Elements<float> terms(rows);
  for (int64_t row = 0, count = result.count(); row < count; ++row) {
    double total = 0;
    for (int64_t i = 0; i < length; ++i) total += terms[(row * length) + i];
    Elements<float>(result).set(row, static_cast<float>(total));
  }
}

// left [batch, rows, depth] times right [batch, depth, columns], or [batch, columns, depth] if transposed.
struct Product {
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool transposed = false;
  bool skips_zeros = false;
};

template <typename T, typename Sum>
Sum dot(Elements<T> left, int64_t left_start, Elements<T> right, int64_t right_start, int64_t depth) {
  // Several partial sums, because a single one would wait on every addition.
  constexpr int kLanes = 8;
  std::array<Sum, kLanes> partial{};
  Sum total = 0;
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      partial[lane] += Sum{left[left_start + k + lane]} * right[right_start + k + lane];
    }
  }
  for (; k < depth; ++k) total += Sum{left[left_start + k]} * right[right_start + k];
  for (const Sum part : partial) total += part;
  return total;
}

template <typename T, typename Sum>
void multiply(const Product& product, const Tensor& left_tensor, const Tensor& right_tensor,
              const Tensor& result) {
  const auto [batch, rows, columns, depth, transposed, skips_zeros] = product;
  const Elements<T> left(left_tensor);
  const Elements<T> right(right_tensor);
  const Elements<T> out(result);
  std::vector<Sum> storage(columns);
  Sum* const sums = storage.data();
  for (int64_t row = 0; row < batch * rows; ++row) {
    const int64_t matrix = row / rows * columns * depth;
    if (transposed) {
      for (int64_t n = 0; n < columns; ++n)
        sums[n] = dot<T, Sum>(left, row * depth, right, matrix + (n * depth), depth);
    } else {
      std::ranges::fill(storage, 0);
      for (int64_t k = 0; k < depth; ++k) {
        const Sum factor = left[(row * depth) + k];
        if (skips_zeros && factor == 0) continue;
        for (int64_t n = 0; n < columns; ++n) sums[n] += factor * right[matrix + (k * columns) + n];
      }
    }
    for (int64_t n = 0; n < columns; ++n) out.set((row * columns) + n, static_cast<T>(sums[n]));
  }
}

// Calls `visit(pick, row)` for each index that is in range, with the row of the whole table that it names.
void for_each_pick(int batch_rank, const Tensor& table, const Tensor& indices,
                   const std::function<void(int64_t, int64_t)>& visit) {
  const int64_t rows = table.shape()[batch_rank];
  const int64_t picks = count_between(indices.shape(), batch_rank, indices.shape().size());
  for (int64_t pick = 0, count = indices.count(); pick < count; ++pick) {
    const int64_t index = Elements<int64_t>(indices)[pick];
    if (index >= 0 && index < rows) visit(pick, (pick / picks * rows) + index);
  }
}

}  // namespace

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::ranges::copy(tensor.bytes(), copy.data());
  return copy;
}

Tensor iota(const Type& type) {
  Tensor result(type);
  for (int64_t i = 0; i < type.shape[0]; ++i) result.set(i, Scalar::integer(type.dtype, i));
  return result;
}

Tensor map(ScalarOp op, std::span<const Tensor> operands, const Type& type) {
  // Most of a model's elementwise work, and of folding its weights, is these three.
  if (type.dtype == DType::F32 && op == ScalarOp::Add) return map_f32(operands, std::plus());
  if (type.dtype == DType::F32 && op == ScalarOp::Sub) return map_f32(operands, std::minus());
  if (type.dtype == DType::F32 && op == ScalarOp::Mul) return map_f32(operands, std::multiplies());
  Tensor result(type);
  std::vector<Scalar> scalars(operands.size());
  for (int64_t i = 0, count = type.count(); i < count; ++i) {
    for (size_t k = 0; k < operands.size(); ++k) scalars[k] = operands[k].at(i);
    result.set(i, evaluate(op, type.dtype, scalars));
  }
  return result;
}

Tensor view(const primitive::View& view, const Tensor& base, const Shape& shape) {
  switch (size_of(base.dtype())) {
    case 1:
      return view_words<uint8_t>(view, base, shape);
    case 2:
      return view_words<uint16_t>(view, base, shape);
    case 4:
      return view_words<uint32_t>(view, base, shape);
    default:
      return view_words<uint64_t>(view, base, shape);
  }
}

Tensor fold(const Window& window, const Tensor& operand, const Type& type) {
  const Tensor sums({sum_dtype(type.dtype), type.shape});
  for_each_run(window, operand.shape(), type.shape, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) {
      const int64_t at = run.in_base + (i * run.base_step);
      sums.set(at, combine(ScalarOp::Add, sums.at(at), operand.at(run.in_window + i).cast(sums.dtype())));
    }
  });
  return sums.cast(type.dtype);
}

Tensor concat(int axis, std::span<const Tensor> parts, const Type& type) {
  Tensor result(type);
  std::byte* to = result.data();
  for (int64_t row = 0, rows = count_between(type.shape, 0, axis); row < rows; ++row) {
    for (const Tensor& part : parts) {
      const int64_t bytes = part.type().bytes() / rows;
      to = std::copy_n(part.data() + (row * bytes), bytes, to);
    }
  }
  return result;
}

Tensor reduce(const primitive::Reduce& reduction, const Tensor& operand, const Type& type) {
  const int rank = operand.type().rank();
  const Tensor rows =
      arranged(operand, lang::axes_between(0, rank),
               joined(lang::other_axes(reduction.axes, rank), reduction.axes), operand.shape());
  const int64_t length = count_between(rows.shape(), type.rank(), rank);
  Tensor result(type);
  if (reduction.op == ScalarOp::Add && type.dtype == DType::F32) {
    sum_f32_rows(rows, length, result);
    return result;
  }
  const DType wide = sum_dtype(type.dtype);
  for (int64_t row = 0, count = type.count(); row < count; ++row) {
    Scalar total = identity_of(reduction.op, wide);
    for (int64_t i = 0; i < length; ++i)
      total = combine(reduction.op, total, rows.at((row * length) + i).cast(wide));
    result.set(row, total);
  }
  return result;
}

Tensor contract(const primitive::Contract& labels, const Tensor& left, const Tensor& right,
                const Type& type) {
  const Axes all = joined(labels.left, labels.right);
  const Shape all_sizes = joined(left.shape(), right.shape());
  Shape sizes(all.empty() ? 0 : std::ranges::max(all) + 1, 1);
  for (size_t i = 0; i < all.size(); ++i) sizes[all[i]] = all_sizes[i];

  Axes batch;
  Axes rows;
  Axes columns;
  for (int label = 0; label < type.rank(); ++label) {
    const bool in_left = std::ranges::count(labels.left, label) > 0;
    const bool in_right = std::ranges::count(labels.right, label) > 0;
    (in_left && in_right ? batch : (in_left ? rows : columns)).push_back(label);
  }
  const Axes depth = lang::axes_between(type.rank(), static_cast<int>(sizes.size()));
  const auto shape_of = [&](const Axes& group) {
    Shape shape;
    for (const int label : group) shape.push_back(sizes[label]);
    return shape;
  };
  // The right operand is usually the weights, so it is left the way round that it came.
  const Product product{element_count(shape_of(batch)),
                        element_count(shape_of(rows)),
                        element_count(shape_of(columns)),
                        element_count(shape_of(depth)),
                        !labels.skips_zeros && !labels.right.empty() && labels.right.back() >= type.rank(),
                        labels.skips_zeros};
  const DType dtype = is_float(type.dtype) ? widened(type.dtype) : DType::U64;
  const Tensor a = arranged(left, labels.left, joined(joined(batch, rows), depth), sizes).cast(dtype);
  const Axes matrix = product.transposed ? joined(columns, depth) : joined(depth, columns);
  const Tensor b = arranged(right, labels.right, joined(batch, matrix), sizes).cast(dtype);
  const Axes order = joined(joined(batch, rows), columns);
  const Tensor result({dtype, shape_of(order)});
  if (dtype == DType::F32) multiply<float, double>(product, a, b, result);
  if (dtype == DType::F64) multiply<double, double>(product, a, b, result);
  if (dtype == DType::U64) multiply<uint64_t, uint64_t>(product, a, b, result);
  return arranged(result, order, lang::axes_between(0, type.rank()), sizes).cast(type.dtype);
}

Tensor gather(int batch_rank, const Tensor& table, const Tensor& indices, const Type& type) {
  Tensor result(type);
  const int64_t bytes =
      count_between(table.shape(), batch_rank + 1, table.shape().size()) * size_of(type.dtype);
  for_each_pick(batch_rank, table, indices, [&](int64_t pick, int64_t row) {
    std::copy_n(table.data() + (row * bytes), bytes, result.data() + (pick * bytes));
  });
  return result;
}

Tensor scatter(const primitive::Scatter& how, const Tensor& table, const Tensor& indices,
               const Tensor& updates) {
  Tensor result = copy_of(table);
  const int64_t width = count_between(table.shape(), how.batch_rank + 1, table.shape().size());
  for_each_pick(how.batch_rank, table, indices, [&](int64_t pick, int64_t row) {
    for (int64_t i = 0; i < width; ++i) {
      const Scalar update = updates.at((pick * width) + i);
      const int64_t at = (row * width) + i;
      result.set(at, how.combine ? combine(*how.combine, result.at(at), update) : update);
    }
  });
  return result;
}

}  // namespace toposc::reference
