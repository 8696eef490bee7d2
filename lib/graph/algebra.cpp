#include "graph/algebra.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace toposc::lang {

using primitive::Window;

Axes axes_between(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes other_axes(const Axes& axes, int rank) {
  Axes others = axes_between(0, rank);
  std::erase_if(others, [&](int axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Shape sizes_of(Value x, const Axes& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(x.size(axis));
  return sizes;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = shape.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      fail("shapes ", to_string(a), " and ", to_string(b), " do not broadcast: sizes ", *size, " and ", other,
           " meet, and neither is 1");
    }
    ++size;
  }
  return shape;
}

std::optional<Scalar> uniform_value(Value x) {
  const Graph& graph = x.builder().graph();
  // Looks only a few names deep, so that asking of each link in a long chain of them is not quadratic.
  const auto named_by = [&](NodeId id) {
    for (int depth = 0; depth < 8 && graph.nodes[id].call; ++depth) id = graph.dependencies(id).front();
    return &graph.nodes[id];
  };
  const Node* node = named_by(x.id());
  if (const auto* repeated = node->as<primitive::View>()) {
    const Window& window = repeated->window;
    const bool repeats = std::ranges::all_of(window.axes, [](auto axis) { return axis.base_axis < 0; }) &&
                         std::ranges::all_of(window.offsets, [](int64_t offset) { return offset == 0; });
    if (repeats) node = named_by(node->inputs[0]);
  }
  const auto* constant = node->as<primitive::Constant>();
  if (constant == nullptr || constant->value.count() != 1) return std::nullopt;
  return constant->value.at(0);
}

Value map(ScalarOp op, const std::vector<Operand>& operands) {
  // The last value has the data's dtype, unless it is Select's condition.
  Value typed;
  Shape shape;
  for (const Operand& operand : operands) {
    if (!operand.value) continue;
    typed = operand.value;
    shape = broadcast_shapes(shape, typed.shape());
  }
  ensure(static_cast<bool>(typed), "one operand is a value");
  Builder& builder = typed.builder();
  Values inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.number ? builder.full(shape, operand.number->cast(typed.dtype()))
                                    : broadcast_to(operand.value, shape));
    const bool is_condition = op == ScalarOp::Select && inputs.size() == 1;
    ensure(inputs.back().dtype() == (is_condition ? DType::Bool : typed.dtype()), "operands share a dtype");
  }
  return builder.add(primitive::Map{op}, inputs, {is_comparison(op) ? DType::Bool : typed.dtype(), shape});
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(primitive::Map{ScalarOp::Cast}, {x}, {dtype, x.shape()});
}

Value bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(primitive::Map{ScalarOp::Bitcast}, {x}, {dtype, x.shape()});
}

Value operator-(Value x) { return map(ScalarOp::Neg, {x}); }
Value operator~(Value x) { return map(ScalarOp::Not, {x}); }
Value operator+(const Operand& a, const Operand& b) { return map(ScalarOp::Add, {a, b}); }
Value operator-(const Operand& a, const Operand& b) { return map(ScalarOp::Sub, {a, b}); }
Value operator*(const Operand& a, const Operand& b) { return map(ScalarOp::Mul, {a, b}); }
Value operator/(const Operand& a, const Operand& b) { return map(ScalarOp::Div, {a, b}); }
Value operator%(const Operand& a, const Operand& b) { return map(ScalarOp::Rem, {a, b}); }
Value operator&(const Operand& a, const Operand& b) { return map(ScalarOp::And, {a, b}); }
Value operator|(const Operand& a, const Operand& b) { return map(ScalarOp::Or, {a, b}); }
Value operator^(const Operand& a, const Operand& b) { return map(ScalarOp::Xor, {a, b}); }
Value operator<<(Value a, const Operand& b) { return map(ScalarOp::ShiftLeft, {a, b}); }
Value operator>>(Value a, const Operand& b) { return map(ScalarOp::ShiftRight, {a, b}); }
Value operator<(const Operand& a, const Operand& b) { return map(ScalarOp::Less, {a, b}); }
Value operator<=(const Operand& a, const Operand& b) { return map(ScalarOp::LessEqual, {a, b}); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value equal(const Operand& a, const Operand& b) { return map(ScalarOp::Equal, {a, b}); }
Value is_nan(Value x) { return ~equal(x, x); }
Value minimum(const Operand& a, const Operand& b) { return map(ScalarOp::Min, {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return map(ScalarOp::Max, {a, b}); }
Value pow(const Operand& base, const Operand& exponent) { return map(ScalarOp::Pow, {base, exponent}); }
Value scale(Value cotangent, const Operand& derivative) {
  return map(ScalarOp::Scale, {cotangent, derivative});
}
Value abs(Value x) { return map(ScalarOp::Abs, {x}); }
Value floor(Value x) { return map(ScalarOp::Floor, {x}); }
Value sqrt(Value x) { return map(ScalarOp::Sqrt, {x}); }
Value exp(Value x) { return map(ScalarOp::Exp, {x}); }
Value expm1(Value x) { return map(ScalarOp::Expm1, {x}); }
Value log(Value x) { return map(ScalarOp::Log, {x}); }
Value log1p(Value x) { return map(ScalarOp::Log1p, {x}); }
Value sin(Value x) { return map(ScalarOp::Sin, {x}); }
Value cos(Value x) { return map(ScalarOp::Cos, {x}); }
Value tanh(Value x) { return map(ScalarOp::Tanh, {x}); }
Value erf(Value x) { return map(ScalarOp::Erf, {x}); }

Value select(Value condition, const Operand& if_true, const Operand& if_false) {
  ensure(if_true.value || if_false.value, "one branch is a value");
  return map(ScalarOp::Select, {condition, if_true, if_false});
}

Window whole_window(int rank) {
  Window window{.offsets = Ints(rank, 0)};
  for (int axis = 0; axis < rank; ++axis) window.axes.push_back({axis, 1});
  return window;
}

Value view(Value x, Shape shape, Window window, Scalar fill) {
  // A stride that is never taken may be large enough to overflow an offset.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 2) window.axes[axis].stride = 1;
  }
  bool moves_nothing = shape == x.shape();
  for (int axis = 0; moves_nothing && axis < x.rank(); ++axis) {
    moves_nothing =
        window.axes[axis].base_axis == axis && window.axes[axis].stride == 1 && window.offsets[axis] == 0;
  }
  if (moves_nothing) return x;
  return x.builder().add(primitive::View{std::move(window), fill.cast(x.dtype())}, {x},
                         {x.dtype(), std::move(shape)});
}

namespace {

// The window that undoes one which shows no element twice and skips none between those that it shows.
std::optional<Window> inverse_of(const Window& window, const Shape& base) {
  Window inverse{std::vector<Window::Axis>(base.size()), Ints(window.axes.size())};
  for (int axis = 0; axis < std::ssize(window.axes); ++axis) {
    const auto [base_axis, stride] = window.axes[axis];
    if (std::abs(stride) != 1 || inverse.axes[base_axis].base_axis >= 0) return std::nullopt;
    inverse.axes[base_axis] = {axis, stride};
    inverse.offsets[axis] = -stride * window.offsets[base_axis];
  }
  for (size_t axis = 0; axis < base.size(); ++axis) {
    if (inverse.axes[axis].base_axis < 0 && (base[axis] != 1 || window.offsets[axis] != 0))
      return std::nullopt;
  }
  return inverse;
}

}  // namespace

Value fold(Value x, Shape shape, Window window) {
  Axes repeated = axes_between(0, x.rank());
  std::erase_if(repeated, [&](int axis) { return window.axes[axis].base_axis >= 0; });
  std::erase_if(window.axes, [](Window::Axis axis) { return axis.base_axis < 0; });
  x = sum(x, repeated);
  if (const auto inverse = inverse_of(window, shape)) return view(x, std::move(shape), *inverse);
  return x.builder().add(primitive::Fold{std::move(window)}, {x}, {x.dtype(), std::move(shape)});
}

Value reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  ensure(element_count(shape) == x.count(), "a reshape keeps the element count");
  return x.builder().add(primitive::Reshape{}, {x}, {x.dtype(), std::move(shape)});
}

Value spread(Value x, const Shape& shape, const Axes& axes) {
  Window window{std::vector<Window::Axis>(shape.size()), Ints(x.rank(), 0)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool repeats = x.size(axis) != shape[axes[axis]];
    ensure(!repeats || x.size(axis) == 1, "only an axis of size 1 is repeated");
    if (!repeats) window.axes[axes[axis]].base_axis = axis;
  }
  return view(x, shape, std::move(window));
}

Value broadcast_to(Value x, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  return x.shape() == shape ? x : spread(x, shape, axes_between(rank - x.rank(), rank));
}

Value transpose(Value x, const Axes& order) {
  Window window = whole_window(x.rank());
  for (size_t axis = 0; axis < order.size(); ++axis) window.axes[axis].base_axis = order[axis];
  return view(x, sizes_of(x, order), std::move(window));
}

Value move_axis(Value x, int from, int to) {
  Axes order = other_axes({from}, x.rank());
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value slice(Value x, int axis, int64_t start, int64_t size, int64_t step, Scalar fill) {
  Window window = whole_window(x.rank());
  window.offsets[axis] = start;
  window.axes[axis].stride = step;
  Shape shape = x.shape();
  shape[axis] = size;
  return view(x, std::move(shape), std::move(window), fill);
}

Value pick(Value x, int axis, int64_t index) { return regroup(slice(x, axis, index, 1), axis, axis + 1, {}); }

Value flip(Value x, int axis) {
  return x.size(axis) < 2 ? x : slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}

Value insert_axis(Value x, int axis) { return regroup(x, axis, axis, {1}); }

Value regroup(Value x, int first, int end, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), sizes.begin(), sizes.end());
  return reshape(x, std::move(shape));
}

Value concat(const Values& parts, int axis) {
  Values filled;
  Type type = parts.front().type();
  type.shape[axis] = 0;
  for (const Value part : parts) {
    type.shape[axis] += part.size(axis);
    if (part.size(axis) > 0) filled.push_back(part);
  }
  if (filled.size() < 2) return filled.empty() ? parts.front() : filled.front();
  return parts.front().builder().add(primitive::Concat{axis}, filled, std::move(type));
}

Value positions(Builder& builder, const Shape& shape, int axis) {
  const bool is_small = shape[axis] < std::numeric_limits<int32_t>::max();
  return spread(builder.iota(shape[axis], is_small ? DType::I32 : DType::I64), shape, {axis});
}

Value reduce(ScalarOp op, Value x, Axes axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  Shape shape = sizes_of(x, other_axes(axes, x.rank()));
  return x.builder().add(primitive::Reduce{op, std::move(axes)}, {x}, {x.dtype(), std::move(shape)});
}

Value sum(Value x, const Axes& axes) { return reduce(ScalarOp::Add, x, axes); }

Value accumulate(ScalarOp op, Value x, int axis) {
  const int64_t size = x.size(axis);
  if (size < 2) return x;
  const int64_t pairs = ceil_div(size, 2);
  const Scalar identity = identity_of(op, x.dtype());
  const Value even = slice(x, axis, 0, pairs, 2);
  const Value to_odd = accumulate(op, map(op, {even, slice(x, axis, 1, pairs, 2, identity)}), axis);
  const Value to_even = map(op, {slice(to_odd, axis, -1, pairs, 1, identity), even});
  const Value both = concat({insert_axis(to_even, axis + 1), insert_axis(to_odd, axis + 1)}, axis + 1);
  return slice(regroup(both, axis, axis + 2, {2 * pairs}), axis, 0, size);
}

Value unreduce(Value reduced, const Shape& shape, const Axes& axes) {
  return spread(reduced, shape, other_axes(axes, static_cast<int>(shape.size())));
}

Value sum_to(Value x, const Shape& shape) {
  const int added = x.rank() - static_cast<int>(shape.size());
  Axes repeated = axes_between(0, x.rank());
  std::erase_if(repeated, [&](int axis) { return axis >= added && shape[axis - added] == x.size(axis); });
  return reshape(sum(x, repeated), shape);
}

Value contract(Value left, const Axes& left_labels, Value right, const Axes& right_labels, const Axes& result,
               bool skips_zeros) {
  Axes labels = result;
  Shape sizes(result.size(), -1);
  const auto renumbered = [&](Value operand, const Axes& own) {
    Axes numbers;
    for (int axis = 0; axis < operand.rank(); ++axis) {
      const auto number = std::ranges::find(labels, own[axis]) - labels.begin();
      if (number == std::ssize(labels)) {
        labels.push_back(own[axis]);
        sizes.push_back(-1);
      }
      ensure(sizes[number] == -1 || sizes[number] == operand.size(axis), "a label has one size");
      sizes[number] = operand.size(axis);
      numbers.push_back(static_cast<int>(number));
    }
    return numbers;
  };
  primitive::Contract contraction{renumbered(left, left_labels), renumbered(right, right_labels),
                                  skips_zeros};
  sizes.resize(result.size());
  return left.builder().add(std::move(contraction), {left, right}, {left.dtype(), std::move(sizes)});
}

Value gather(Value table, Value indices, int batch_rank) {
  const Shape rest = sizes_of(table, axes_between(batch_rank + 1, table.rank()));
  return table.builder().add(primitive::Gather{batch_rank}, {table, cast(indices, DType::I64)},
                             {table.dtype(), joined(indices.shape(), rest)});
}

Value scatter(Value table, Value indices, Value updates, std::optional<ScalarOp> combine, int batch_rank) {
  return table.builder().add(primitive::Scatter{batch_rank, combine},
                             {table, cast(indices, DType::I64), updates}, table.type());
}

Value check(Value x, Value holds, std::string message) {
  return x.builder().add(primitive::Check{std::move(message)}, {x, holds}, x.type());
}

Value after(Value x, Value other) { return x.builder().add(primitive::After{}, {x, other}, x.type()); }

Value detach(Value x) {
  static const Op kDetach{.name = "hold",
                          .operands = {{"x"}},
                          .expand = [](Call& call) { return call[0]; },
                          .derivative = [](const Call&, Value) { return Values(); }};
  return x.builder().call(kDetach, {x});
}

Value alias(Value x) {
  static const Op kAlias{.name = "alias", .operands = {{"x"}}, .expand = [](Call& call) { return call[0]; }};
  return x.builder().call(kAlias, {x});
}

Value stand_in(Builder& builder, const Type& type) {
  const Value zeros = builder.zeros(type);
  return after(zeros, zeros);
}

}  // namespace toposc::lang
