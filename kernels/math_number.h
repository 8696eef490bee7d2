// Loop IR written as arithmetic: `mul_add(x, x, 1) / 2` appends its instructions to x's builder.
#pragma once

#include <cmath>

#include "loop/builder.h"

namespace toposc::math {

// A value of the loop IR, or a literal that takes the dtype of the value that it meets.
class Number {
 public:
  Number(double literal) : literal_(literal) {}  // NOLINT(google-explicit-constructor)
  Number(loop::Builder& builder, loop::Value value) : builder_(&builder), value_(value) {}

  loop::Builder& builder() const { return *builder_; }
  loop::Value value() const { return value_; }
  DType dtype() const { return builder_->type_of(value_).dtype; }
  Number cast(DType dtype) const { return {*builder_, builder_->cast(value_, dtype)}; }
  Number bitcast(DType dtype) const { return {*builder_, builder_->bitcast(value_, dtype)}; }
  // Literals of this value's dtype. An integer keeps the bits that a double would lose.
  Number real(double literal) const { return constant(Scalar::real(dtype(), literal)); }
  Number integer(int64_t literal) const { return constant(Scalar::integer(dtype(), literal)); }

  static Number apply(ScalarOp op, std::initializer_list<Number> operands);

 private:
  Number constant(Scalar scalar) const { return {*builder_, builder_->constant(scalar)}; }

  loop::Builder* builder_ = nullptr;
  loop::Value value_ = loop::kNoValue;
  double literal_ = 0;
};

inline Number operator-(Number a) { return Number::apply(ScalarOp::Neg, {a}); }
inline Number operator!(Number a) { return Number::apply(ScalarOp::Not, {a}); }
inline Number operator+(Number a, Number b) { return Number::apply(ScalarOp::Add, {a, b}); }
inline Number operator-(Number a, Number b) { return Number::apply(ScalarOp::Sub, {a, b}); }
inline Number operator*(Number a, Number b) { return Number::apply(ScalarOp::Mul, {a, b}); }
inline Number operator/(Number a, Number b) { return Number::apply(ScalarOp::Div, {a, b}); }
inline Number operator%(Number a, Number b) { return Number::apply(ScalarOp::Rem, {a, b}); }
inline Number operator&(Number a, Number b) { return Number::apply(ScalarOp::And, {a, b}); }
inline Number operator|(Number a, Number b) { return Number::apply(ScalarOp::Or, {a, b}); }
inline Number operator^(Number a, Number b) { return Number::apply(ScalarOp::Xor, {a, b}); }
inline Number operator<<(Number a, Number b) { return Number::apply(ScalarOp::ShiftLeft, {a, b}); }
inline Number operator>>(Number a, Number b) { return Number::apply(ScalarOp::ShiftRight, {a, b}); }
inline Number operator<(Number a, Number b) { return Number::apply(ScalarOp::Less, {a, b}); }
inline Number operator<=(Number a, Number b) { return Number::apply(ScalarOp::LessEqual, {a, b}); }
inline Number equal(Number a, Number b) { return Number::apply(ScalarOp::Equal, {a, b}); }
inline Number magnitude(Number a) { return Number::apply(ScalarOp::Abs, {a}); }
inline Number select(Number when, Number a, Number b) {
  return Number::apply(ScalarOp::Select, {when, a, b});
}
inline Number mul_add(Number a, Number b, Number c) { return Number::apply(ScalarOp::MulAdd, {a, b, c}); }

// These keep a NaN in `x`, and are one instruction each where Min and Max are several.
inline Number at_most(Number x, Number limit) { return select(limit < x, limit, x); }
inline Number at_least(Number x, Number limit) { return select(x < limit, limit, x); }
inline Number clamped(Number x, double limit) { return at_most(at_least(x, -limit), limit); }

// How f32 or f64 lays out its bits.
struct FloatFormat {
  explicit FloatFormat(Number x)
      : real(x.dtype()),
        integer(real == DType::F32 ? DType::I32 : DType::I64),
        width(8 * size_of(real)),
        fraction_bits(real == DType::F32 ? 23 : 52),
        bias(real == DType::F32 ? 127 : 1023) {}

  // Adding this rounds a smaller number to an integer, which then lies in the sum's lowest bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
  // The float whose exponent field is the lowest bits of `biased`.
  Number power_of_two(Number biased) const { return (biased << fraction_bits).bitcast(real); }
  Number sign_bit(Number x) const { return x.bitcast(integer) & -std::ldexp(1.0, width - 1); }
  Number flip_sign(Number x, Number sign_bit) const { return (x.bitcast(integer) ^ sign_bit).bitcast(real); }

  DType real;
  DType integer;
  int width;
  int fraction_bits;
  int bias;
};

}  // namespace toposc::math
