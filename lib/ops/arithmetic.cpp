#include <cmath>

#include "ops/family.h"

namespace toposc::lang {
namespace {

// The divisor, with a check that fails the step if it is an integer zero.
Value checked_divisor(const Call& call) {
  const Value divisor = call[1];
  const std::optional<Scalar> known = uniform_value(divisor);
  if (is_float(divisor.dtype()) || (known && known->bits() != 0)) return divisor;
  return check(divisor, ~equal(divisor, 0), "integer division by zero");
}

// Whether flooring and truncating division differ, given the truncating one's remainder.
Value rounds_upward(Value remainder, Value divisor) {
  return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Value floor_divide(Call& call) {
  const Value a = call[0];
  const Value b = checked_divisor(call);
  const Value remainder = a % b;
  const Value correction = cast(rounds_upward(remainder, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - correction;
  // a / b may round up to a whole number that the true quotient is short of.
  return select(equal(b, 0), floor(a / b), map(ScalarOp::Round, {(a - remainder) / b}) - correction);
}

Value repeated_product(Value base, uint64_t exponent) {
  Value product;
  for (; exponent > 0; exponent /= 2, base = base * base) {
    if (exponent % 2 == 1) product = product ? product * base : base;
  }
  return product ? product : base.builder().full(base.shape(), Scalar::integer(base.dtype(), 1));
}

Value integer_power(Value base, Value exponent) {
  const std::optional<Scalar> known = uniform_value(exponent);
  if (known && known->as_real() >= 0) return repeated_product(base, known->bits());
  Value product = select(equal(exponent & 1, 0), 1, base);
  Value square = base;
  for (int bit = 1; bit < 8 * size_of(base.dtype()); ++bit) {
    square = square * square;
    product = select(equal((exponent >> bit) & 1, 0), product, product * square);
  }
  // A negative power is a quotient, which truncates.
  const Value result = select((exponent < 0) & ~equal(abs(base), 1), 0, product);
  return check(result, (exponent >= 0) | ~equal(base, 0), "integer division by zero: 0 to a negative power");
}

// base ^ (exponent + shift). The common constant exponents need no logarithm.
Value float_power(Value base, Value exponent, int shift) {
  if (const std::optional<Scalar> known = uniform_value(exponent)) {
    const double power = known->as_real() + shift;
    if (power == 0.5) return sqrt(base);
    if (power == -0.5) return 1 / sqrt(base);
    if (power == -1) return 1 / base;
    if (power >= 0 && power <= 4 && power == std::floor(power))
      return repeated_product(base, static_cast<uint64_t>(power));
  }
  return pow(base, shift == 0 ? exponent : exponent + shift);
}

Value expand_pow(Call& call) {
  const Value base = broadcast_to(call[0], broadcast_shapes(call[0].shape(), call[1].shape()));
  return is_float(base.dtype()) ? float_power(base, call[1], 0) : integer_power(base, call[1]);
}

Values pow_derivative(const Call& call, Value cotangent) {
  const Value base = call[0];
  const Value exponent = call[1];
  return {sum_to(scale(cotangent, scale(exponent, float_power(base, exponent, -1))), base.shape()),
          sum_to(scale(cotangent, call.result() * log(select(equal(base, 0), 1, base))), exponent.shape())};
}

Value expand_clip(Call& call) {
  Value x = call[0];
  if (call[1]) x = maximum(x, call[1]);
  return call[2] ? minimum(x, call[2]) : x;
}

// Unlike `maximum`, this gives x all of the gradient at a bound.
Values clip_derivative(const Call& call, Value cotangent) {
  Values cotangents(3);
  const Value raised = call[1] ? maximum(call[0], call[1]) : call[0];
  for (const int side : {2, 1}) {
    const Value bound = call[side];
    if (!bound) continue;
    const Value clipped = side == 2 ? raised > bound : call[0] < bound;
    cotangents[side] = sum_to(select(clipped, cotangent, 0), bound.shape());
    cotangent = select(clipped, 0, cotangent);
  }
  cotangents[0] = sum_to(cotangent, call[0].shape());
  return cotangents;
}

Values no_derivative(const Call& /*call*/, Value /*cotangent*/) { return {}; }

Value expand_sign(Call& call) {
  const Value x = call[0];
  return select(x > 0, 1, select(x < 0, -1, x));
}

template <ScalarOp kOp>
Value rounded(Call& call) {
  return is_float(call[0].dtype()) ? mapped<kOp>(call) : call[0];
}

Value expand_bitcast(Call& call) {
  const DType from = call[0].dtype();
  const DType to = call.dtype();
  if (size_of(from) != size_of(to) || to == DType::Bool) {
    fail("expected an integer or float dtype of the same size as ", from, ", found ", to);
  }
  return bitcast(call[0], to);
}

}  // namespace

Value floored_remainder(Value a, Value b) {
  const Value remainder = a % b;
  return select(rounds_upward(remainder, b), remainder + b, remainder);
}

OpFamily arithmetic_ops() {
  using enum Domain;
  return {"Arithmetic",
          {
              binary("add", "`a + b`.", Numbers, mapped<ScalarOp::Add>),
              binary("sub", "`a - b`.", Numbers, mapped<ScalarOp::Sub>),
              binary("mul", "`a * b`.", Numbers, mapped<ScalarOp::Mul>),
              binary("div", "`a / b`. Integers truncate.", Numbers,
                     [](Call& call) { return call[0] / checked_divisor(call); }),
              binary("floor_divide", "`a / b`, rounded down.", Numbers, floor_divide, no_derivative),
              binary("remainder", "The remainder with the sign of `b`, as Python's `%`.", Numbers,
                     [](Call& call) { return floored_remainder(call[0], checked_divisor(call)); }),
              binary("fmod", "The remainder with the sign of `a`, as C's `%`.", Numbers,
                     [](Call& call) { return call[0] % checked_divisor(call); }),
              binary("pow", "`a` to the power `b`.", Numbers, expand_pow, pow_derivative),
              binary("maximum", "The larger, or NaN if either is.", Numbers, mapped<ScalarOp::Max>),
              binary("minimum", "The smaller, or NaN if either is.", Numbers, mapped<ScalarOp::Min>),
              {"clip",
               "`x`, raised to `min` and then lowered to `max`.",
               {{"x"}, optional_operand("min"), optional_operand("max")},
               {},
               Numbers,
               expand_clip,
               clip_derivative},
              unary("neg", "`-x`.", Numbers, mapped<ScalarOp::Neg>),
              unary("abs", "The absolute value.", Numbers, mapped<ScalarOp::Abs>),
              unary("sign", "-1, 0 or 1.", Numbers, expand_sign, no_derivative),
              binary("copysign", "The magnitude of `a` with the sign of `b`.", Floats,
                     [](Call& call) {
                       return select(apply_op("signbit", call[1]), -abs(call[0]), abs(call[0]));
                     }),
              unary("square", "`x * x`.", Numbers, [](Call& call) { return call[0] * call[0]; }),
              unary("reciprocal", "`1 / x`.", Floats, [](Call& call) { return 1 / call[0]; }),
              unary("floor", "Rounds down.", Numbers, rounded<ScalarOp::Floor>),
              unary("ceil", "Rounds up.", Numbers, rounded<ScalarOp::Ceil>),
              unary("round", "Rounds to the nearest whole number, and halves to the even one.", Numbers,
                    rounded<ScalarOp::Round>),
              unary("trunc", "Rounds toward zero.", Numbers, rounded<ScalarOp::Trunc>),
              {"cast",
               "`x` in another dtype. Floats become integers by truncating and saturating, with NaN as 0; "
               "integers wrap.",
               {{"x"}},
               {required("dtype", AttributeKind::DType)},
               Any,
               [](Call& call) { return cast(call[0], call.dtype()); }},
              {"bitcast",
               "The bits of `x`, read as a dtype of the same size.",
               {{"x"}},
               {required("dtype", AttributeKind::DType)},
               Any,
               expand_bitcast},
          }};
}

}  // namespace toposc::lang
