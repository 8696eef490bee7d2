// Shorthands for adding to a draft. Those that would change nothing add nothing.
#pragma once

#include <limits>

#include "onnx/draft.h"

namespace toposc::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A term, a number that takes the dtype of the terms beside it, or (by default) nothing.
struct Argument {
  Argument() = default;
  Argument(Term term) : term(term) {}
  Argument(double number) : number(Scalar::real(DType::F64, number)) {}
  template <std::integral Integer>
  Argument(Integer number) : number(Scalar::integer(DType::I64, static_cast<int64_t>(number))) {}

  Term term;
  std::optional<Scalar> number;
};

// At least one argument is a term.
Term op(std::string_view name, const std::vector<Argument>& arguments, Attributes attributes = {});

Term operator+(const Argument& a, const Argument& b);
Term operator-(const Argument& a, const Argument& b);
Term operator*(const Argument& a, const Argument& b);
Term operator/(const Argument& a, const Argument& b);
Term where(Term condition, const Argument& a, const Argument& b);
Term cast(Term x, DType dtype);
Term widen(Term x);  // f16 and bf16 to f32.

Term reshape(Term x, const Shape& shape);
// Replaces the axes in [first, end) by `sizes`.
Term regroup(Term x, int first, int end, const Shape& sizes);
Term insert_axis(Term x, int64_t axis);
// A vector, shaped to broadcast along one axis of a tensor of the given rank.
Term along(Term vector, int axis, int rank);
Term broadcast_to(Term x, const Shape& shape);
Term transpose(Term x, const Ints& axes);
Term swap_last_axes(Term x);
Term move_axis(Term x, int64_t from, int64_t to);
Term flip(Term x, int64_t axis);
Term slice(Term x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1);
// One slice, without its axis.
Term pick(Term x, int64_t axis, int64_t index);
Term concat(const Terms& parts, int64_t axis);
Term stack(const Terms& parts, int64_t axis);
Term reduce(std::string_view name, Term x, const Ints& axes, bool keepdims = false);
// x * weight + bias, where either may be absent.
Term affine(Term x, Term weight, Term bias);

Term arange(Draft& draft, int64_t count, DType dtype = DType::I64);
Term integer_list(Draft& draft, const Ints& values);
Term real_list(Draft& draft, const Floats& values, DType dtype);

// first, first + 1, ... up to but not including `end`.
Ints ints_between(int64_t first, int64_t end);
Shape sizes_between(Term x, int first, int end);
Shape broadcast_shapes(const Shape& a, const Shape& b);
// The value of a literal whose elements are all one number.
std::optional<double> literal_number(Term x);

}  // namespace toposc::onnx
