#include "kernels/math_elementary.h"

#include <array>
#include <limits>
#include <numbers>

#include "kernels/math_polynomial.h"

namespace toposc::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// ln 2 in two parts. The first is so short that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = 0x1.7f7d1cf79abcap-20;

// The integer nearest to x * factor, and an integer whose lowest bits are that plus `offset`.
struct Nearest {
  Nearest(Number x, double factor, int offset) {
    const FloatFormat format(x);
    const Number sum = mul_add(x, factor, format.rounder() + offset);
    value = sum - (format.rounder() + offset);
    bits = sum.bitcast(format.integer);
  }

  Number value = 0;
  Number bits = 0;
};

Number minus_ln2_times(Number x, Number count) {
  return mul_add(count, -kLn2Low, mul_add(count, -kLn2High, x));
}

// (e^r - 1) / r for |r| <= ln 2 / 2.
Number expm1_ratio(Number r) {
  static const Polynomial rest([](long double x) { return (std::expm1(x) - x) / (x * x); }, -ln2 / 2, ln2 / 2,
                               {4, 10}, [](long double x) { return std::abs(x); });
  return mul_add(rest(r), r, 1);
}

// Beyond this, e^x has overflowed or vanished. At its negative both of `scaled_exp`'s factors are zero,
// which spares a masked softmax the slow path that processors take on underflow.
double exp_limit(const FloatFormat& format) { return 2 * format.bias * ln2; }

// e^r * 2^n. Two factors reach the subnormals and infinity, which one exponent field cannot.
Number scaled_exp(Number r, const Nearest& n) {
  const FloatFormat format(r);
  const Number half = n.bits >> 1;
  return mul_add(expm1_ratio(r), r, 1) * format.power_of_two(half) * format.power_of_two(n.bits - half);
}

// e^x - 1 with a small relative error for x <= 0, and for as long as it does not overflow, enough for tanh.
Number moderate_expm1(Number x) {
  const FloatFormat format(x);
  const Nearest n(x, log2e, format.bias);
  const Number r = mul_add(n.value, -ln2, x);
  const Number scale = format.power_of_two(n.bits);
  return mul_add(scale, expm1_ratio(r) * r, -(1 - scale));  // The negation keeps the sign of a zero.
}

// A positive finite number as (1 + fraction) * 2^exponent, where 1 + fraction is within a factor √2 of 1.
struct Normalised {
  explicit Normalised(Number x) {
    const FloatFormat format(x);
    const Number is_subnormal = x < std::ldexp(1.0, 1 - format.bias);
    const Number bits = select(is_subnormal, x * std::ldexp(1.0, format.width), x).bitcast(format.integer);
    const Number steps = (bits - x.real(std::sqrt(0.5)).bitcast(format.integer)) >> format.fraction_bits;
    fraction = (bits - (steps << format.fraction_bits)).bitcast(format.real) - 1;
    exponent = steps.cast(DType::I32).cast(format.real);
    exponent = select(is_subnormal, exponent - format.width, exponent);
  }

  Number fraction = 0;
  Number exponent = 0;
};

Number finite_log(Number x) {
  static const Polynomial rest([](long double f) { return (std::log1p(f) - f) / (f * f); },
                               std::sqrt(0.5) - 1, std::sqrt(2.0) - 1, {7, 19},
                               [](long double f) { return std::abs(f); });
  const Normalised parts(x);
  const Number f = parts.fraction;
  return mul_add(parts.exponent, ln2, mul_add(rest(f), f * f, f));
}

// `ordinary` where x is positive and finite, and otherwise the logarithm of x.
Number with_log_limits(Number x, Number ordinary) {
  const Number outside = select(equal(x, 0), -kInfinity, x.real(kNaN));
  return select(0 < x, select(x < kInfinity, ordinary, x), outside);
}

// The leading half of the digits, so that a product of two such numbers is exact.
Number upper_half(Number x) {
  const FloatFormat format(x);
  const Number bits = x.bitcast(format.integer);
  return (bits & bits.integer(-(int64_t{2} << (format.fraction_bits / 2)))).bitcast(format.real);
}

// The logarithm as a sum, with some seven more bits than a float has; the first term is an upper half.
// It is 2 atanh(s) for s = f / (2 + f), with s itself in two parts.
std::pair<Number, Number> extended_log(Number x) {
  static const Polynomial rest(
      [](long double z) { return 2 * (std::atanh(std::sqrt(z)) / std::sqrt(z) - 1) / z; }, 0, 0.0295, {3, 7},
      [](long double z) { return z; });
  const Normalised parts(x);
  const Number f = parts.fraction;
  const Number inverse = 1 / (f + 2);
  const Number divisor_high = upper_half(f + 2);
  const Number divisor_low = f - (divisor_high - 2);
  const Number s_high = upper_half(f * inverse);
  const Number s_low = mul_add(-s_high, divisor_low, mul_add(-s_high, divisor_high, f)) * inverse;
  const Number s = s_high + s_low;
  const Number small = mul_add(rest(s * s), s * s * s, mul_add(parts.exponent, kLn2Low, s_low * 2));
  const Number whole = parts.exponent * kLn2High;
  const Number high = upper_half(mul_add(s_high, 2, whole) + small);
  return {high, mul_add(s_high, 2, whole - high) + small};
}

// x^y for x >= 0, but for the cases that are 1 by definition.
Number positive_pow(Number x, Number y) {
  const FloatFormat format(x);
  const auto [log_high, log_low] = extended_log(x);
  const Number finite = clamped(y, 0x1p64);  // Any larger power overflows or vanishes just as this does.
  const Number y_high = upper_half(finite);
  const Number high = y_high * log_high;
  const Number low = mul_add(finite - y_high, log_high, finite * log_low);
  const Number product = select((0 < x) & (x < kInfinity), high + low, y * with_log_limits(x, x));
  const Number lost = select(magnitude(product) < exp_limit(format), low - (product - high), 0);
  const Number bounded = clamped(product, exp_limit(format));
  const Nearest n(bounded, log2e, 2 * format.bias);
  return scaled_exp(minus_ln2_times(bounded, n.value) + lost, n);
}

// π / 2 as three parts of `digits` bits each, and the rest.
std::array<double, 4> quarter_turn_parts(int digits) {
  std::array terms = {pi / 2, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  std::array<double, 4> parts{};
  for (int i = 0; i < 4; ++i) {
    const double unit = std::ldexp(2.0, -digits * (i + 1));
    for (double& term : terms) {
      const double taken = i < 3 ? std::round(term / unit) * unit : term;
      parts[i] += taken;
      term -= taken;
    }
  }
  return parts;
}

// sin(x + quarters * π / 2). The count of quarter turns in x is taken in a coarse and a fine half, so that
// every product with a part of π / 2 is exact.
Number shifted_sin(Number x, int quarters) {
  static const Polynomial sin_rest(
      [](long double z) { return (std::sin(std::sqrt(z)) / std::sqrt(z) - 1) / z; }, 0, 0.62, {2, 5},
      [](long double z) { return z; });
  static const Polynomial cos_rest([](long double z) { return (std::cos(std::sqrt(z)) - 1) / z; }, 0, 0.62,
                                   {3, 6}, [](long double z) { return z; });
  const FloatFormat format(x);
  const int digits = (format.fraction_bits + 1) / 2;
  const std::array<double, 4> parts = quarter_turn_parts(digits);
  const double coarse_rounder = std::ldexp(format.rounder(), digits);
  const Number coarse = mul_add(x, 2 / pi, coarse_rounder) - coarse_rounder;
  Number r = mul_add(coarse, -parts[1], mul_add(coarse, -parts[0], x));
  const Nearest fine(mul_add(coarse, -parts[2], r), 2 / pi, quarters);
  r = mul_add(coarse, -parts[2], mul_add(fine.value, -parts[0], r));
  r = mul_add(fine.value, -parts[2], mul_add(fine.value, -parts[1], r));
  r = clamped(mul_add(coarse + fine.value, -parts[3], r), 1);
  const Number z = r * r;
  const Number value =
      select(equal(fine.bits & 1, 0), mul_add(sin_rest(z), z * r, r), mul_add(cos_rest(z), z, 1));
  return format.flip_sign(value, (fine.bits & 2) << (format.width - 2));
}

}  // namespace

Number exp(Number x) {
  const FloatFormat format(x);
  const Number bounded = clamped(x, exp_limit(format));
  const Nearest n(bounded, log2e, 2 * format.bias);
  return scaled_exp(minus_ln2_times(bounded, n.value), n);
}

Number expm1(Number x) {
  const FloatFormat format(x);
  const Number bounded = at_most(at_least(x, -40), (format.bias + 1.25) * ln2);
  const Nearest n(bounded, log2e, format.bias - 1);
  const Number r = minus_ln2_times(bounded, n.value);
  const Number half_scale =
      format.power_of_two(n.bits);  // 2^n itself may overflow where the result does not.
  return select(magnitude(x) < 0x1p-60, x, mul_add(half_scale, expm1_ratio(r) * r, half_scale - 0.5) * 2);
}

Number tanh(Number x) {
  const Number grown = moderate_expm1(clamped(x + x, 40));
  return grown / (grown + 2);
}

// erf x = 1 - e^(x q(x)) for a smooth q, which needs to be precise only where erfc is not yet small.
Number erf(Number x) {
  constexpr auto kExponent = [](long double a) {
    return (a < 1 ? std::log1p(-std::erf(a)) : std::log(std::erfc(a))) / a;
  };
  constexpr auto kWeight = [](long double a) { return a * std::erfc(a) / std::erf(a); };
  static const Polynomial narrow(kExponent, 0, 4, {8, 8}, kWeight);
  static const Polynomial wide(kExponent, 0, 6, {0, 23}, kWeight);
  const FloatFormat format(x);
  const bool is_narrow = format.real == DType::F32;
  const Number a = at_most(magnitude(x), is_narrow ? 4 : 6);
  return format.flip_sign(-moderate_expm1((is_narrow ? narrow : wide)(a)*a), format.sign_bit(x));
}

Number log(Number x) { return with_log_limits(x, finite_log(x)); }

Number log1p(Number x) {
  const Number sum = x + 1;
  const Number lost = x - (sum - 1);
  return select(equal(sum, 1), x, with_log_limits(sum, finite_log(sum) + (lost / sum)));
}

Number pow(Number x, Number y) {
  const FloatFormat format(x);
  const auto is_whole = [](Number value) { return equal(Number::apply(ScalarOp::Trunc, {value}), value); };
  const Number unsigned_result = positive_pow(magnitude(x), y);
  const Number is_odd = is_whole(y) & !is_whole(y * 0.5);
  const Number result =
      select(is_odd, format.flip_sign(unsigned_result, format.sign_bit(x)), unsigned_result);
  const Number is_complex = (x < 0) & (-kInfinity < x) & !is_whole(y);
  return select(equal(y, 0) | equal(x, 1), 1, select(is_complex, kNaN, result));
}

Number sin(Number x) { return select(equal(x, 0), x, shifted_sin(x, 0)); }

Number cos(Number x) { return shifted_sin(x, 1); }

Number atan(Number x) {
  static const Polynomial rest([](long double z) { return (std::atan(std::sqrt(z)) / std::sqrt(z) - 1) / z; },
                               0, 1, {7, 19}, [](long double z) { return z; });
  const FloatFormat format(x);
  const Number a = magnitude(x);
  const Number t = select(1 < a, 1 / a, a);
  const Number angle = mul_add(rest(t * t), t * t * t, t);
  return format.flip_sign(select(1 < a, (pi / 2) - angle, angle), format.sign_bit(x));
}

}  // namespace toposc::math
