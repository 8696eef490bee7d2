// Functions without a scalar op of their own are spelled so that they neither cancel near zero nor
// overflow before their result does.
#include <numbers>

#include "ops/family.h"

namespace toposc::lang {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// Past this, x * x + 1 is x * x even in f64.
constexpr double kHuge = 1e9;

Value with_sign_of(Value x, Value magnitude) { return select(apply_op("signbit", x), -magnitude, magnitude); }

// sqrt(1 - x * x).
Value other_leg(Value x) { return sqrt((1 - x) * (1 + x)); }

Value arctangent(Value x) { return map(ScalarOp::Atan, {x}); }

Value expand_atan2(Call& call) {
  const Value y = abs(call[0]);
  const Value x = abs(call[1]);
  // Equal magnitudes include 0 / 0 and inf / inf.
  const Value acute = select(equal(y, x), cast(y > 0, y.dtype()) * (pi / 4), arctangent(y / x));
  return with_sign_of(call[0], select(apply_op("signbit", call[1]), pi - acute, acute));
}

Value hypotenuse(Value a, Value b) { return call(a.builder(), "hypot", {a, b}); }

Values atan2_derivative(const Call& call, Value cotangent) {
  const Value length = hypotenuse(call[0], call[1]);
  const Value radius = select(equal(length, 0), 1, length);
  return {sum_to(scale(cotangent, call[1] / radius / radius), call[0].shape()),
          sum_to(scale(cotangent, -call[0] / radius / radius), call[1].shape())};
}

Value expand_hypot(Call& call) {
  const Value a = abs(call[0]);
  const Value b = abs(call[1]);
  const Value longer = maximum(a, b);
  const Value ratio = select(equal(longer, 0), 0, minimum(a, b) / longer);
  return select(equal(a, kInfinity) | equal(b, kInfinity), kInfinity, longer * sqrt(ratio * ratio + 1));
}

Values hypot_derivative(const Call& call, Value cotangent) {
  const Value radius = select(equal(call.result(), 0), 1, call.result());
  return {sum_to(scale(cotangent, call[0] / radius), call[0].shape()),
          sum_to(scale(cotangent, call[1] / radius), call[1].shape())};
}

// Zero for equal infinities.
Value lead_over(Value a, Value b) { return select(equal(a, b) & equal(abs(a), kInfinity), 0, a - b); }

Value expand_logaddexp(Call& call) {
  return maximum(call[0], call[1]) + log1p(exp(-abs(lead_over(call[0], call[1]))));
}

Values logaddexp_derivative(const Call& call, Value cotangent) {
  const Value lead = lead_over(call[0], call[1]);
  return {sum_to(scale(cotangent, apply_op("sigmoid", lead)), call[0].shape()),
          sum_to(scale(cotangent, apply_op("sigmoid", -lead)), call[1].shape())};
}

// exp(x) / 2.
Value half_exp(Value x) {
  const Value root = exp(x * 0.5);
  return root * 0.5 * root;
}

Value expand_sinh(Call& call) {
  const Value x = abs(call[0]);
  const Value grown = expm1(x);
  return with_sign_of(call[0], select(x > 20, half_exp(x), (grown + grown / (grown + 1)) * 0.5));
}

Value expand_cosh(Call& call) {
  const Value half = half_exp(abs(call[0]));
  return half + 0.25 / half;
}

Value expand_asinh(Call& call) {
  const Value x = abs(call[0]);
  return with_sign_of(call[0], select(x > kHuge, log(x) + ln2, log1p(x + x * x / (sqrt(x * x + 1) + 1))));
}

Value expand_acosh(Call& call) {
  const Value x = call[0];
  const Value excess = x - 1;
  return select(x > kHuge, log(x) + ln2, log1p(excess + sqrt(excess) * sqrt(x + 1)));
}

Value expand_atanh(Call& call) {
  const Value x = abs(call[0]);
  return with_sign_of(call[0], log1p(x * 2 / (1 - x)) * 0.5);
}

}  // namespace

OpFamily elementary_ops() {
  using enum Domain;
  return {
      "Elementary functions",
      {
          unary("sqrt", "The square root.", Floats, mapped<ScalarOp::Sqrt>),
          unary("rsqrt", "`1 / sqrt(x)`.", Floats, [](Call& call) { return 1 / sqrt(call[0]); }),
          binary("hypot", "`sqrt(a * a + b * b)`, without overflow.", Floats, expand_hypot, hypot_derivative),
          unary("exp", "e to the power `x`.", Floats, mapped<ScalarOp::Exp>),
          unary("exp2", "2 to the power `x`.", Floats, [](Call& call) { return pow(2, call[0]); }),
          unary("expm1", "`exp(x) - 1`, accurate near 0.", Floats, mapped<ScalarOp::Expm1>),
          unary("log", "The natural logarithm.", Floats, mapped<ScalarOp::Log>),
          unary("log1p", "`log(1 + x)`, accurate near 0.", Floats, mapped<ScalarOp::Log1p>),
          unary("log2", "The logarithm to base 2.", Floats, [](Call& call) { return log(call[0]) / ln2; }),
          unary("log10", "The logarithm to base 10.", Floats,
                [](Call& call) { return log(call[0]) / std::numbers::ln10; }),
          binary("logaddexp", "`log(exp(a) + exp(b))`, without overflow.", Floats, expand_logaddexp,
                 logaddexp_derivative),
          unary("sin", "The sine of `x` radians.", Floats, mapped<ScalarOp::Sin>),
          unary("cos", "The cosine.", Floats, mapped<ScalarOp::Cos>),
          unary("tan", "The tangent.", Floats, [](Call& call) { return sin(call[0]) / cos(call[0]); }),
          unary(
              "asin", "The inverse sine.", Floats,
              [](Call& call) { return arctangent(call[0] / other_leg(call[0])); },
              [](const Call& call, Value cotangent) {
                return Values{scale(cotangent, 1 / other_leg(call[0]))};
              }),
          unary(
              "acos", "The inverse cosine.", Floats,
              [](Call& call) { return arctangent(sqrt((1 - call[0]) / (1 + call[0]))) * 2; },
              [](const Call& call, Value cotangent) {
                return Values{scale(cotangent, -1 / other_leg(call[0]))};
              }),
          unary("atan", "The inverse tangent.", Floats, mapped<ScalarOp::Atan>),
          {"atan2",
           "The angle of the point (`x`, `y`), from -pi to pi.",
           {{"y"}, {"x"}},
           {},
           Floats,
           expand_atan2,
           atan2_derivative},
          unary("sinh", "The hyperbolic sine.", Floats, expand_sinh,
                [](const Call& call, Value cotangent) {
                  return Values{scale(cotangent, apply_op("cosh", call[0]))};
                }),
          unary("cosh", "The hyperbolic cosine.", Floats, expand_cosh,
                [](const Call& call, Value cotangent) {
                  return Values{scale(cotangent, apply_op("sinh", call[0]))};
                }),
          unary("tanh", "The hyperbolic tangent.", Floats, mapped<ScalarOp::Tanh>),
          unary("asinh", "The inverse hyperbolic sine.", Floats, expand_asinh,
                [](const Call& call, Value cotangent) {
                  return Values{scale(cotangent, 1 / sqrt(call[0] * call[0] + 1))};
                }),
          unary("acosh", "The inverse hyperbolic cosine.", Floats, expand_acosh,
                [](const Call& call, Value cotangent) {
                  return Values{scale(cotangent, 1 / (sqrt(call[0] - 1) * sqrt(call[0] + 1)))};
                }),
          unary("atanh", "The inverse hyperbolic tangent.", Floats, expand_atanh,
                [](const Call& call, Value cotangent) {
                  return Values{scale(cotangent, 1 / ((1 - call[0]) * (1 + call[0])))};
                }),
          unary("erf", "The error function.", Floats, mapped<ScalarOp::Erf>),
      }};
}

}  // namespace toposc::lang
