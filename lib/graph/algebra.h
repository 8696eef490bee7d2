// The primitives as functions of values, which expansions and derivatives are written in. Elementwise
// functions broadcast. Axes are not negative, and but for broadcasting the caller has checked the types.
#pragma once

#include "graph/builder.h"

namespace toposc::lang {

using Axes = std::vector<int>;

// first, first + 1, ... up to but not including `end`.
Axes axes_between(int first, int end);
// The axes below `rank` that are not in `axes`.
Axes other_axes(const Axes& axes, int rank);

template <typename Item>
std::vector<Item> joined(std::vector<Item> front, const std::vector<Item>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// The sizes of the given axes.
Shape sizes_of(Value x, const Axes& axes);
// Fails, naming both, if the shapes don't broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);
// The one value of all of x's elements, if x is a constant that plainly has one.
std::optional<Scalar> uniform_value(Value x);

// Elementwise.

Value map(ScalarOp op, const std::vector<Operand>& operands);
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);

Value operator-(Value x);
Value operator~(Value x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(Value a, const Operand& b);
Value operator>>(Value a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value is_nan(Value x);
Value select(Value condition, const Operand& if_true, const Operand& if_false);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value pow(const Operand& base, const Operand& exponent);
// cotangent * derivative, but zero where the cotangent is.
Value scale(Value cotangent, const Operand& derivative);
Value abs(Value x);
Value floor(Value x);
Value sqrt(Value x);
Value exp(Value x);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tanh(Value x);
Value erf(Value x);

// Views.

// The window that shows a tensor of this rank as it is.
primitive::Window whole_window(int rank);
Value view(Value x, Shape shape, primitive::Window window, Scalar fill = {});
Value fold(Value x, Shape shape, primitive::Window window);
Value reshape(Value x, Shape shape);
// Repeats x to fill `shape`, in which x's own axes are `axes`. Those of size 1 are repeated too.
Value spread(Value x, const Shape& shape, const Axes& axes);
Value broadcast_to(Value x, const Shape& shape);
Value transpose(Value x, const Axes& order);
Value move_axis(Value x, int from, int to);
// `size` elements along the axis, `step` apart. Those outside x are `fill`.
Value slice(Value x, int axis, int64_t start, int64_t size, int64_t step = 1, Scalar fill = {});
// One slice, without its axis.
Value pick(Value x, int axis, int64_t index);
Value flip(Value x, int axis);
// Adds an axis of size 1.
Value insert_axis(Value x, int axis);
// Replaces the axes in [first, end) by `sizes`.
Value regroup(Value x, int first, int end, const Shape& sizes);
Value concat(const Values& parts, int axis);
// Each element's index along one axis of `shape`; an i32 if that holds every index.
Value positions(Builder& builder, const Shape& shape, int axis);

// The rest.

Value reduce(ScalarOp op, Value x, Axes axes);
Value sum(Value x, const Axes& axes);
// Running totals along the axis, found pairwise, so that their error grows with the length's logarithm.
Value accumulate(ScalarOp op, Value x, int axis);
// Repeats the result of a reduction over `axes` to fill the shape that it had before.
Value unreduce(Value reduced, const Shape& shape, const Axes& axes);
// Broadcasting's adjoint.
Value sum_to(Value x, const Shape& shape);
// Labels are any numbers. Those that `result` lacks are summed over; each of its own is in an operand.
Value contract(Value left, const Axes& left_labels, Value right, const Axes& right_labels, const Axes& result,
               bool skips_zeros = false);
Value gather(Value table, Value indices, int batch_rank = 0);
Value scatter(Value table, Value indices, Value updates, std::optional<ScalarOp> combine, int batch_rank = 0);
Value check(Value x, Value holds, std::string message);
Value after(Value x, Value other);
// x, as a constant to every derivative.
Value detach(Value x);
// x, as a node of its own to differentiate with respect to.
Value alias(Value x);
// Zeros that stand for any value: no expansion or derivative takes them for a constant.
Value stand_in(Builder& builder, const Type& type);

}  // namespace toposc::lang
