#include "kernels/math.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "kernels/math_elementary.h"

namespace toposc::math {
namespace {

Number widen(Number x) {
  if (x.dtype() == DType::F16) return x.cast(DType::F32);
  return (x.bitcast(DType::U16).cast(DType::U32) << 16).bitcast(DType::F32);
}

// To f32, rounding whatever is inexact to the neighbour with an odd last bit. Rounding that again, to a
// narrow float, gives what rounding once would have.
Number round_to_odd(Number x) {
  const Number nearest = x.cast(DType::F32);
  const Number back = nearest.cast(x.dtype());
  const Number overshot = ((x < 0) & (back < x)) | ((0 < x) & (x < back));
  const Number bits = nearest.bitcast(DType::U32) - overshot.cast(DType::U32);
  return select(equal(back, x), nearest, (bits | 1).bitcast(DType::F32));
}

Number narrow(Number x, DType dtype) {
  // An integer that f32 cannot hold is beyond f16's range anyway.
  const bool may_round_twice =
      x.dtype() == DType::F64 || (dtype == DType::BF16 && is_integer(x.dtype()) && size_of(x.dtype()) >= 4);
  const Number single = may_round_twice ? round_to_odd(x) : x.cast(DType::F32);
  if (dtype == DType::F16) return single.cast(dtype);
  const Number bits = single.bitcast(DType::U32);
  const Number rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return select(equal(single, single), rounded, 0x7FC0).cast(DType::U16).bitcast(dtype);
}

Number convert(Number x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Number wide = is_narrow_float(x.dtype()) ? widen(x) : x;
  return is_narrow_float(dtype) ? narrow(wide, dtype) : wide.cast(dtype);
}

Number largest_lane(Number x) {
  loop::Builder& builder = x.builder();
  const int lanes = builder.type_of(x.value()).lanes;
  if (lanes == 1) return x;
  const auto lane = [&](int i) { return Number(builder, builder.shuffle(x.value(), x.value(), {i})); };
  Number largest = lane(0);
  for (int i = 1; i < lanes; ++i) largest = at_least(largest, lane(i));
  return largest;
}

// A float's magnitude as an unsigned integer and the biased exponent that goes with it.
std::pair<Number, Number> digits_and_exponent(Number x) {
  const FloatFormat format(x);
  const Number bits = magnitude(x).bitcast(format.real == DType::F32 ? DType::U32 : DType::U64);
  const Number exponent = at_least(bits >> format.fraction_bits, 1);
  return {bits - ((exponent - 1) << format.fraction_bits), exponent};
}

// Exact, as fmod is: long division of the digits, as many bits at a step as their integer has to spare.
Number float_remainder(Number x, Number y) {
  loop::Builder& builder = x.builder();
  const FloatFormat format(x);
  const int spare = format.width - format.fraction_bits - 1;
  const auto [dividend, x_exponent] = digits_and_exponent(x);
  const std::pair<Number, Number> y_parts = digits_and_exponent(y);
  const Number divisor = y_parts.first;
  const Number distance = at_least(x_exponent, y_parts.second) - y_parts.second;
  const int rest = builder.add_variable(builder.type_of(distance.value()));
  builder.set(rest, ((dividend << (distance % spare)) % divisor).value());
  const Number steps = distance / spare;
  const loop::Value most_steps = largest_lane(steps).cast(builder.index_dtype()).value();
  builder.repeat(builder.index(0), most_steps, [&](loop::Value step) {
    const Number before(builder, builder.get(rest));
    const Number is_due = Number(builder, step).cast(steps.dtype()) < steps;
    builder.set(rest, select(is_due, (before << spare) % divisor, before).value());
  });
  const Number digits = Number(builder, builder.get(rest)).cast(format.real);
  const Number size = digits * std::ldexp(1.0, -format.fraction_bits) * format.power_of_two(y_parts.second);
  const Number result = select(magnitude(x) < magnitude(y), x, format.flip_sign(size, format.sign_bit(x)));
  using Limits = std::numeric_limits<double>;
  return select((magnitude(x) < Limits::infinity()) & (0 < magnitude(y)), result, Limits::quiet_NaN());
}

Number elementary(ScalarOp op, Number x, Number y) {
  switch (op) {
    case ScalarOp::Exp:
      return exp(x);
    case ScalarOp::Expm1:
      return expm1(x);
    case ScalarOp::Log:
      return log(x);
    case ScalarOp::Log1p:
      return log1p(x);
    case ScalarOp::Sin:
      return sin(x);
    case ScalarOp::Cos:
      return cos(x);
    case ScalarOp::Atan:
      return atan(x);
    case ScalarOp::Tanh:
      return tanh(x);
    case ScalarOp::Erf:
      return erf(x);
    default:
      return pow(x, y);
  }
}

}  // namespace

Number Number::apply(ScalarOp op, std::initializer_list<Number> operands) {
  const auto* const typed = std::find_if(operands.begin() + int{op == ScalarOp::Select}, operands.end(),
                                         [](const Number& operand) { return operand.builder_ != nullptr; });
  ensure(typed != operands.end(), "an operand gives the literals their dtype");
  std::vector<loop::Value> values;
  for (const Number& operand : operands) {
    values.push_back(operand.builder_ != nullptr ? operand.value_ : typed->real(operand.literal_).value_);
  }
  return {*typed->builder_, typed->builder_->apply(op, std::move(values))};
}

loop::Value apply(loop::Builder& builder, ScalarOp op, DType result,
                  const std::vector<loop::Value>& operands) {
  const Number first(builder, operands.front());
  const Number last(builder, operands.back());
  if (op == ScalarOp::Cast) return convert(first, result).value();
  if (op == ScalarOp::Bitcast) return first.bitcast(result).value();
  if (op == ScalarOp::Scale) {
    return (is_float(result) ? select(equal(first, 0), 0, first * last) : first * last).value();
  }
  if (op == ScalarOp::Rem && is_float(result)) return float_remainder(first, last).value();
  return is_elementary(op) ? elementary(op, first, last).value() : builder.apply(op, operands);
}

}  // namespace toposc::math
