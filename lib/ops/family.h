// What the files of op records share: shorthands for their specs, and checks of common attributes.
#pragma once

#include <limits>

#include "graph/algebra.h"
#include "ops/registry.h"

namespace toposc::lang {

OpFamily arithmetic_ops();
OpFamily logic_ops();
OpFamily elementary_ops();
OpFamily activation_ops();
OpFamily reduction_ops();
OpFamily sorting_ops();
OpFamily creation_ops();
OpFamily shape_ops();
OpFamily slicing_ops();
OpFamily indexing_ops();
OpFamily product_ops();
OpFamily fourier_ops();
OpFamily convolution_ops();
OpFamily pooling_ops();
OpFamily resampling_ops();
OpFamily normalization_ops();
OpFamily attention_ops();
OpFamily recurrent_ops();
OpFamily loss_ops();
OpFamily random_ops();
OpFamily derivative_ops();

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Expansion = decltype(Op::expand);
using Derivative = decltype(Op::derivative);

// Records of ops on (x) and on (a, b), with no attributes.
Op unary(std::string_view name, std::string_view doc, Domain domain, Expansion expand,
         Derivative derivative = nullptr);
Op binary(std::string_view name, std::string_view doc, Domain domain, Expansion expand,
          Derivative derivative = nullptr);

template <ScalarOp kOp>
Value mapped(Call& call) {
  return map(kOp, {call.operands().begin(), call.operands().end()});
}

OperandSpec optional_operand(std::string_view name, OperandSpec::Kind kind = OperandSpec::Kind::Data);
OperandSpec index_operand(std::string_view name);
OperandSpec many_operands(std::string_view name);

AttributeSpec required(std::string_view name, AttributeKind kind);
AttributeSpec optional(std::string_view name, AttributeKind kind);
AttributeSpec with_default(std::string_view name, Attribute fallback);
// The first choice is the default.
AttributeSpec one_of(std::string_view name, std::vector<std::string_view> choices);

// Negative axes count from the end. These fail on one that is out of range or repeated.
int axis_in(int64_t axis, int rank);
Axes axes_in(const Ints& axes, int rank);
// The "axis" attribute, as an axis of the first operand.
int axis_of(const Call& call);
// The same as a list, which is all the axes if the attribute is absent.
Axes axes_of(const Call& call);

// An integer attribute, which must be at least `least` and no larger than a tensor can be.
int64_t bounded(const Call& call, std::string_view name, int64_t least);
int64_t bounded(int64_t value, std::string_view name, int64_t least);
// A list of such integers, one for each of `count` axes; a single one stands for all.
Ints per_axis(const Call& call, std::string_view name, size_t count, int64_t least);
// A float attribute, which must lie in [0, 1].
double fraction(const Call& call, std::string_view name);

void expect_rank_at_least(Value x, std::string_view name, int rank);
// Passes an absent value.
void expect_shape(Value x, std::string_view name, const Shape& shape);
void expect_broadcasts_to(Value x, std::string_view name, const Shape& shape);

// Pieces of ops that other families build on.

Value mean_over(Value x, const Axes& axes);
// Puts back, with size 1, the axes that a reduction dropped.
Value keep_axes(Value reduced, const Axes& axes);
// The row-major position, among `axes`, of each element of a tensor of that shape.
Value flat_positions(Builder& builder, const Shape& shape, const Axes& axes);
// Where x holds `extreme`, its maximum or minimum over `axes`.
Value holds_extreme(Value x, Value extreme, const Axes& axes);
// The flat position among `axes` of the first element that is true.
Value first_true(Value mask, const Axes& axes);
// As i64 in [0, size): negative ones count from the end, and the step fails on one out of range.
Value checked_indices(Value indices, int64_t size);
// NumPy's take and take_along_axis, for indices that are in range.
Value take(Value x, Value indices, int axis);
Value take_along(Value x, Value indices, int axis);
// The diagonal of two axes becomes the last axis.
Value diagonal(Value x, int rows, int columns, int64_t offset);
// Each element `times` times in a row along the axis.
Value repeat_each(Value x, int axis, int64_t times);
// As `contract`, but an axis of size 1 meets one of any size.
Value contract_broadcasting(Value left, Axes left_labels, Value right, Axes right_labels, const Axes& result,
                            bool skips_zeros = false);
// The remainder that has the divisor's sign.
Value floored_remainder(Value a, Value b);
Value integer_vector(Builder& builder, const Ints& values, DType dtype = DType::I64);
Value real_vector(Builder& builder, const Floats& values, DType dtype);
// An op of one operand, with its default attributes and its own derivative.
Value apply_op(std::string_view op, Value x);

}  // namespace toposc::lang
