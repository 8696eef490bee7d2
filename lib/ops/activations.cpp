#include <numbers>

#include "ops/family.h"

namespace toposc::lang {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluCubic = 0.044715;
constexpr double kGeluSlope = sqrt2 * inv_sqrtpi;

// The share of x that GELU lets through.
Value gelu_gate(const Call& call) {
  const Value x = call[0];
  const bool exact = call.text("approximate") == "none";
  return (exact ? erf(x * (1 / sqrt2)) : tanh(x * (x * x * (kGeluCubic * kGeluSlope) + kGeluSlope))) * 0.5 +
         0.5;
}

Values gelu_derivative(const Call& call, Value cotangent) {
  const Value x = call[0];
  const Value gate = gelu_gate(call);
  const Value slope = call.text("approximate") == "none"
                          ? exp(x * x * -0.5) * (inv_sqrtpi / sqrt2)
                          : gate * (1 - gate) * (x * x * (6 * kGeluCubic * kGeluSlope) + (2 * kGeluSlope));
  return {scale(cotangent, gate + x * slope)};
}

// x, limited to [0, top], with no gradient at either end.
Value ramp(Value x, double top) { return select(x <= 0, 0, select(x >= top, top, x)); }

Value hard_sigmoid(Value x, double alpha, double beta) { return ramp(x * alpha + beta, 1); }

Value exponential_unit(Value x, double alpha, double width) {
  return select(x > 0, x, expm1(x / width) * alpha);
}

Value expand_softplus(Call& call) {
  const double beta = call.real("beta");
  const Value x = call[0] * beta;
  return (maximum(x, 0) + log1p(exp(-abs(x)))) / beta;
}

Value expand_glu(Call& call) {
  const int axis = axis_of(call);
  const int64_t size = call[0].size(axis);
  if (size % 2 != 0)
    fail("expected axis ", axis, " to have an even size, found ", to_string(call[0].shape()));
  return slice(call[0], axis, 0, size / 2) * apply_op("sigmoid", slice(call[0], axis, size / 2, size / 2));
}

Value expand_prelu(Call& call) {
  expect_broadcasts_to(call[1], "slope", call[0].shape());
  return select(call[0] > 0, call[0], call[0] * call[1]);
}

// Spreads one value for each row of a softmax over that row.
Value along_rows(const Call& call, Value row_values) {
  return unreduce(row_values, call[0].shape(), axes_of(call));
}

Value less_row_maximum(const Call& call) {
  return call[0] - along_rows(call, detach(reduce(ScalarOp::Max, call[0], axes_of(call))));
}

Value expand_softmax(Call& call) {
  const Value weights = exp(less_row_maximum(call));
  return weights * along_rows(call, 1 / sum(weights, axes_of(call)));
}

Values softmax_derivative(const Call& call, Value cotangent) {
  const Value total = sum(scale(cotangent, call.result()), axes_of(call));
  return {scale(cotangent - along_rows(call, total), call.result())};
}

Value expand_log_softmax(Call& call) {
  const Value shifted = less_row_maximum(call);
  return shifted - along_rows(call, log(sum(exp(shifted), axes_of(call))));
}

Values log_softmax_derivative(const Call& call, Value cotangent) {
  return {cotangent - scale(along_rows(call, sum(cotangent, axes_of(call))), exp(call.result()))};
}

}  // namespace

OpFamily activation_ops() {
  using enum Domain;
  const AttributeSpec rows = with_default("axis", Ints{-1});
  return {
      "Activations",
      {
          unary(
              "relu", "`maximum(x, 0)`, with gradient 0 at 0.", Numbers,
              [](Call& call) { return maximum(call[0], 0); },
              [](const Call& call, Value cotangent) {
                return Values{select(call.result() <= 0, 0, cotangent)};
              }),
          unary(
              "relu6", "`x`, limited to 0 to 6.", Floats,
              [](Call& call) { return minimum(maximum(call[0], 0), 6); },
              [](const Call& call, Value cotangent) {
                return Values{select((call.result() <= 0) | (call.result() >= 6), 0, cotangent)};
              }),
          {"leaky_relu",
           "`x` above 0, and `negative_slope * x` elsewhere.",
           {{"x"}},
           {with_default("negative_slope", 0.01)},
           Floats,
           [](Call& call) { return select(call[0] > 0, call[0], call[0] * call.real("negative_slope")); }},
          {"prelu",
           "`x` above 0, and `slope * x` elsewhere. `slope` broadcasts to `x`.",
           {{"x"}, {"slope"}},
           {},
           Numbers,
           expand_prelu},
          {"elu",
           "`x` above 0, and `alpha * (exp(x) - 1)` elsewhere.",
           {{"x"}},
           {with_default("alpha", 1.0)},
           Floats,
           [](Call& call) { return exponential_unit(call[0], call.real("alpha"), 1); }},
          {"celu",
           "`x` above 0, and `alpha * (exp(x / alpha) - 1)` elsewhere.",
           {{"x"}},
           {with_default("alpha", 1.0)},
           Floats,
           [](Call& call) { return exponential_unit(call[0], call.real("alpha"), call.real("alpha")); }},
          {"selu",
           "`scale * elu(x)`.",
           {{"x"}},
           {with_default("alpha", 1.6732632423543772), with_default("scale", 1.0507009873554805)},
           Floats,
           [](Call& call) { return exponential_unit(call[0], call.real("alpha"), 1) * call.real("scale"); }},
          {"gelu",
           "`x` times the normal distribution's function at `x`, or its approximation by tanh.",
           {{"x"}},
           {one_of("approximate", {"none", "tanh"})},
           Floats,
           [](Call& call) { return call[0] * gelu_gate(call); },
           gelu_derivative},
          unary(
              "sigmoid", "`1 / (1 + exp(-x))`.", Floats, [](Call& call) { return 1 / (exp(-call[0]) + 1); },
              [](const Call& call, Value cotangent) {
                return Values{scale(cotangent, call.result() * (1 - call.result()))};
              }),
          unary("logsigmoid", "`log(sigmoid(x))`, without underflow.", Floats,
                [](Call& call) { return -apply_op("softplus", -call[0]); }),
          unary("silu", "`x * sigmoid(x)`.", Floats,
                [](Call& call) { return call[0] * apply_op("sigmoid", call[0]); }),
          {"softplus",
           "`log(1 + exp(beta * x)) / beta`, without overflow.",
           {{"x"}},
           {with_default("beta", 1.0)},
           Floats,
           expand_softplus,
           [](const Call& call, Value cotangent) {
             return Values{scale(cotangent, apply_op("sigmoid", call[0] * call.real("beta")))};
           }},
          unary("softsign", "`x / (1 + abs(x))`.", Floats,
                [](Call& call) { return call[0] / (abs(call[0]) + 1); }),
          unary("mish", "`x * tanh(softplus(x))`.", Floats,
                [](Call& call) { return call[0] * tanh(apply_op("softplus", call[0])); }),
          {"hardsigmoid",
           "`alpha * x + beta`, limited to 0 to 1.",
           {{"x"}},
           {with_default("alpha", 1.0 / 6), with_default("beta", 0.5)},
           Floats,
           [](Call& call) { return hard_sigmoid(call[0], call.real("alpha"), call.real("beta")); }},
          unary("hardswish", "`x * hardsigmoid(x)`.", Floats,
                [](Call& call) { return call[0] * apply_op("hardsigmoid", call[0]); }),
          {"glu",
           "The first half of `x` along the axis, times the sigmoid of the second.",
           {{"x"}},
           {with_default("axis", -1)},
           Floats,
           expand_glu},
          {"softmax",
           "`exp(x)` over its sum along the axes. A row that is all -inf gives NaN.",
           {{"x"}},
           {rows},
           Floats,
           expand_softmax,
           softmax_derivative},
          {"log_softmax",
           "`log(softmax(x))`, without underflow.",
           {{"x"}},
           {rows},
           Floats,
           expand_log_softmax,
           log_softmax_derivative},
      }};
}

}  // namespace toposc::lang
