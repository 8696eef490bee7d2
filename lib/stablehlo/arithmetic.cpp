#include "stablehlo/arithmetic.h"

#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "base/error.h"
#include "base/lists.h"

namespace toposc::stablehlo {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DType integer_dtype(DType first_of_kind, int bytes) {
  return static_cast<DType>(static_cast<int>(first_of_kind) + std::ilogb(bytes));
}

Value bitcast(Writer& out, const Value& x, DType dtype) {
  if (x.dtype() == dtype || x.dtype() == DType::Bool || dtype == DType::Bool) return out.convert(x, dtype);
  return out.op("bitcast_convert", {x}, {dtype, x.shape()});
}

Value saturate(Writer& out, const Value& x, DType dtype) {
  const Scalar lowest = Scalar::lowest(dtype);
  const double past_highest = std::ldexp(1, (8 * size_of(dtype)) - (is_signed_integer(dtype) ? 1 : 0));
  const Value is_low = out.compare(x, "LT", out.like(x, lowest.as_real()));
  const Value is_high = out.compare(x, "GE", out.like(x, past_highest));
  const Value is_out = out.op("or", {out.op("or", {is_low, is_high}), out.compare(x, "NE", x)});
  const Value inside = out.convert(out.select(is_out, out.like(x, 0), x), dtype);
  return out.select(is_low, out.full(x.shape(), lowest),
                    out.select(is_high, out.full(x.shape(), Scalar::highest(dtype)), inside));
}

Value wrap(Writer& out, const Value& x, DType dtype) {
  const int bytes = size_of(dtype);
  const DType own_kind = is_signed_integer(x.dtype()) ? DType::I8 : DType::U8;
  if (bytes >= size_of(x.dtype())) return bitcast(out, out.convert(x, integer_dtype(own_kind, bytes)), dtype);
  const Value low_bits = out.op("and", {x, out.like(x, std::ldexp(1, 8 * bytes) - 1)});
  return bitcast(out, out.convert(low_bits, integer_dtype(DType::U8, bytes)), dtype);
}

Value cast(Writer& out, const Value& x, DType dtype) {
  if (!is_integer(dtype) || x.dtype() == DType::Bool) return out.convert(x, dtype);
  return is_float(x.dtype()) ? saturate(out, out.convert(x, widened(x.dtype())), dtype) : wrap(out, x, dtype);
}

// Of log(erfc(a)) / a, for a from 0 to `end`.
std::vector<double> chebyshev_coefficients(int terms, double end) {
  std::vector<double> coefficients;
  for (int degree = 0; degree < terms; ++degree) {
    long double total = 0;
    for (int node = 0; node < terms; ++node) {
      const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / terms;
      const long double a = (1 + std::cos(angle)) * end / 2;
      total += (a < 1 ? std::log1p(-std::erf(a)) : std::log(std::erfc(a))) / a * std::cos(degree * angle);
    }
    coefficients.push_back(static_cast<double>(total * (degree == 0 ? 1 : 2) / terms));
  }
  return coefficients;
}

// StableHLO has none. For a from 0 to where it rounds to 1, erf a = -expm1(a q(a)) with a smooth q.
Value erf(Writer& out, const Value& x) {
  const auto [terms, end] = x.dtype() == DType::F32 ? std::pair(14, 4.0) : std::pair(36, 6.0);
  const std::vector<double> coefficients = chebyshev_coefficients(terms, end);
  const Value a = out.op("minimum", {out.op("abs", {x}), out.like(x, end)});
  const Value t = out.op("subtract", {out.op("multiply", {a, out.like(x, 2 / end)}), out.like(x, 1)});
  const Value twice_t = out.op("add", {t, t});
  Value later = out.like(x, 0);
  Value q = out.like(x, coefficients.back());
  for (int degree = terms - 2; degree >= 0; --degree) {
    const Value rest = out.op("subtract", {out.like(x, coefficients[degree]), later});
    later = q;
    q = out.op("add", {out.op("multiply", {degree == 0 ? t : twice_t, q}), rest});
  }
  const Value size = out.op("abs", {out.op("exponential_minus_one", {out.op("multiply", {a, q})})});
  return out.op("multiply", {out.op("sign", {x}), size});
}

Value divide_integers(Writer& out, ScalarOp op, const Value& a, const Value& b) {
  const Value zero = out.like(a, 0);
  const Value is_zero = out.compare(b, "EQ", zero);
  Value is_special = is_zero;
  Value special = zero;
  if (is_signed_integer(a.dtype())) {
    is_special = out.op("or", {is_zero, out.compare(b, "EQ", out.like(a, -1))});
    if (op == ScalarOp::Div) special = out.select(is_zero, zero, out.op("negate", {a}));
  }
  const Value divisor = out.select(is_special, out.like(a, 1), b);
  return out.select(is_special, special, out.op(op == ScalarOp::Div ? "divide" : "remainder", {a, divisor}));
}

Value shift(Writer& out, ScalarOp op, const Value& a, const Value& count) {
  const Value zero = out.like(a, 0);
  const Value most = out.like(a, (8 * size_of(a.dtype())) - 1);
  const Value fits = out.op("and", {out.compare(count, "GE", zero), out.compare(count, "LE", most)});
  const Value bounded = out.select(fits, count, most);
  if (op == ScalarOp::ShiftRight && is_signed_integer(a.dtype()))
    return out.op("shift_right_arithmetic", {a, bounded});
  const char* name = op == ScalarOp::ShiftLeft ? "shift_left" : "shift_right_logical";
  return out.select(fits, out.op(name, {a, bounded}), zero);
}

std::string_view mnemonic_of(ScalarOp op) {
  using enum ScalarOp;
  static const std::map<ScalarOp, std::string_view> kLonger = {
      {Neg, "negate"},         {Round, "round_nearest_even"},
      {Exp, "exponential"},    {Expm1, "exponential_minus_one"},
      {Log1p, "log_plus_one"}, {Sin, "sine"},
      {Cos, "cosine"},         {Sub, "subtract"},
      {Mul, "multiply"},       {Div, "divide"},
      {Rem, "remainder"},      {Pow, "power"},
      {Min, "minimum"},        {Max, "maximum"}};
  return kLonger.contains(op) ? kLonger.at(op) : name_of(op);
}

Value compute(Writer& out, ScalarOp op, const Values& in) {
  using enum ScalarOp;
  const Value& a = in[0];
  switch (op) {
    case Abs:
      return is_float(a.dtype()) || is_signed_integer(a.dtype()) ? out.op("abs", in) : a;
    case Trunc:
      return out.select(out.compare(a, "LT", out.like(a, 0)), out.op("ceil", in), out.op("floor", in));
    case Atan:
      return out.op("atan2", {a, out.like(a, 1)});
    case Erf:
      return erf(out, a);
    case Scale: {
      const Value zero = out.like(a, 0);
      return out.select(out.compare(a, "EQ", zero), zero, out.op("multiply", in));
    }
    case Div:
    case Rem:
      return is_float(a.dtype()) ? out.op(mnemonic_of(op), in) : divide_integers(out, op, a, in[1]);
    case ShiftLeft:
    case ShiftRight:
      return shift(out, op, a, in[1]);
    case Less:
      return out.compare(a, "LT", in[1]);
    case LessEqual:
      return out.compare(a, "LE", in[1]);
    case Equal:
      return out.compare(a, "EQ", in[1]);
    case MulAdd:
      return out.op("add", {out.op("multiply", {a, in[1]}), in[2]});
    default:
      return out.op(mnemonic_of(op), in);
  }
}

using Product = std::function<Value(const Value& left, const Value& right)>;

// The product of finite stand-ins, plus the infinities that meet a left factor other than zero. A NaN counts
// as one of each sign.
Value product_skipping_zeros(Writer& out, const Product& product, const Value& left, const Value& right,
                             const Value& is_finite) {
  const Value zero = out.like(right, 0);
  const Value signs = out.select(out.compare(right, "EQ", right), out.op("sign", {right}), zero);
  const Value left_signs = out.op("sign", {left});
  const Value count = product(out.op("abs", {left_signs}), out.select(is_finite, zero, out.like(right, 1)));
  const Value balance = product(left_signs, out.select(is_finite, zero, signs));
  Value total = product(left, out.select(is_finite, right, signs));
  for (const auto& [tally, infinity] : {std::pair("add", kInfinity), std::pair("subtract", -kInfinity)}) {
    const Value is_met = out.compare(out.op(tally, {count, balance}), "GT", out.like(total, 0));
    total = out.select(is_met, out.op("add", {total, out.like(total, infinity)}), total);
  }
  return total;
}

// Repeats an operand along each summed axis that only the other has.
void match_sums(Writer& out, int rank, Value& own, std::vector<int>& labels, const Value& other,
                const std::vector<int>& other_labels) {
  Shape shape = own.shape();
  for (size_t axis = 0; axis < other_labels.size(); ++axis) {
    if (other_labels[axis] < rank || contains(labels, other_labels[axis])) continue;
    labels.push_back(other_labels[axis]);
    shape.push_back(other.shape()[axis]);
  }
  own = out.spread(own, shape, counting(0, own.type.rank()));
}

Product dot_product(Writer& out, const primitive::Contract& how, const Type& type) {
  Shape left_batch;
  Shape right_batch;
  Shape left_summed;
  Shape right_summed;
  Shape order;  // The result's axes, as dot_general has them.
  Shape unshared;
  for (int64_t axis = 0; axis < std::ssize(how.left); ++axis) {
    const int label = how.left[axis];
    const int64_t partner = std::ranges::find(how.right, label) - how.right.begin();
    if (label < type.rank()) (partner < std::ssize(how.right) ? order : unshared).push_back(label);
    if (partner == std::ssize(how.right)) continue;
    (label < type.rank() ? left_batch : left_summed).push_back(axis);
    (label < type.rank() ? right_batch : right_summed).push_back(partner);
  }
  append(order, unshared);
  std::ranges::copy_if(how.right, std::back_inserter(order),
                       [&](int label) { return !contains(how.left, label); });
  Type direct = {widened(type.dtype)};
  for (const int64_t label : order) direct.shape.push_back(type.shape[label]);
  const std::string attributes =
      cat("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = ", list_of(left_batch),
          ", rhs_batching_dimensions = ", list_of(right_batch),
          ", lhs_contracting_dimensions = ", list_of(left_summed),
          ", rhs_contracting_dimensions = ", list_of(right_summed),
          ">, precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]");
  return [=, &out](const Value& left, const Value& right) {
    return out.spread(out.op("dot_general", {left, right}, direct, attributes), type.shape, order);
  };
}

}  // namespace

Value map(Writer& out, ScalarOp op, Values operands, DType result) {
  if (op == ScalarOp::Cast) return cast(out, operands[0], result);
  if (op == ScalarOp::Bitcast) return bitcast(out, operands[0], result);
  if (op == ScalarOp::Select) return out.select(operands[0], operands[1], operands[2]);
  for (Value& operand : operands) operand = out.convert(operand, widened(operand.dtype()));
  return out.convert(compute(out, op, operands), result);
}

Region combiner(Writer& out, ScalarOp op, DType dtype) {
  return {{{dtype, {}}, {dtype, {}}},
          [&out, op, dtype](const Values& pair) { return Values{map(out, op, pair, dtype)}; }};
}

Value reduce(Writer& out, ScalarOp op, const Value& x, const Shape& axes) {
  if (axes.empty()) return x;
  Type type = {widened(x.dtype())};
  for (int axis = 0; axis < x.type.rank(); ++axis) {
    if (!contains(axes, axis)) type.shape.push_back(x.shape()[axis]);
  }
  const Values totals =
      out.op("reduce", {out.convert(x, type.dtype), out.full({}, identity_of(op, type.dtype))}, {type},
             "dimensions = " + array_of(axes), {combiner(out, op, type.dtype)});
  return out.convert(totals[0], x.dtype());
}

Value contract(Writer& out, const primitive::Contract& how, Value left, Value right, const Type& type) {
  const DType wide = widened(type.dtype);
  primitive::Contract matched = how;
  left = out.convert(left, wide);
  right = out.convert(right, wide);
  match_sums(out, type.rank(), left, matched.left, right, matched.right);
  match_sums(out, type.rank(), right, matched.right, left, matched.left);
  const Product product = dot_product(out, matched, type);
  if (!how.skips_zeros || !is_float(wide)) return out.convert(product(left, right), type.dtype);

  const Value is_finite = out.op("is_finite", {right}, {DType::Bool, right.shape()});
  const Region plainly = {{}, [&](const Values&) { return Values{product(left, right)}; }};
  const Region carefully = {{}, [&](const Values&) {
                              return Values{product_skipping_zeros(out, product, left, right, is_finite)};
                            }};
  const Value all_finite = reduce(out, ScalarOp::And, is_finite, counting(0, right.type.rank()));
  return out.convert(out.op("if", {all_finite}, {{wide, type.shape}}, "", {plainly, carefully})[0],
                     type.dtype);
}

}  // namespace toposc::stablehlo
