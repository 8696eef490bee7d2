#include "base/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace toposc {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// f16 and bf16 differ only in how they divide 15 bits between exponent and fraction.
struct NarrowFormat {
  explicit NarrowFormat(DType dtype)
      : fraction_bits(dtype == DType::F16 ? 10 : 7), bias((1 << (14 - fraction_bits)) - 1) {}

  uint64_t infinity() const { return static_cast<uint64_t>((2 * bias) + 1) << fraction_bits; }

  uint64_t encode(double value) const {
    const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return infinity() | (1U << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const auto steps =
        static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(infinity(), (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) + steps);
  }

  double decode(uint64_t bits) const {
    const uint64_t magnitude = bits & 0x7FFF;
    if (magnitude > infinity()) return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(static_cast<int>(magnitude >> fraction_bits), 1);
    const auto steps =
        static_cast<double>(magnitude - (static_cast<uint64_t>(exponent - 1) << fraction_bits));
    const double value =
        magnitude == infinity() ? kInfinity : std::ldexp(steps, exponent - bias - fraction_bits);
    return magnitude == bits ? value : -value;
  }

  int fraction_bits;
  int bias;
};

// Computed in f64 and then rounded, which for the arithmetic ops equals computing in the dtype itself.
double evaluate_real(ScalarOp op, double a, double b, double c) {
  switch (op) {
    case ScalarOp::Neg:
      return -a;
    case ScalarOp::Abs:
      return std::abs(a);
    case ScalarOp::Floor:
      return std::floor(a);
    case ScalarOp::Ceil:
      return std::ceil(a);
    case ScalarOp::Round:
      return std::nearbyint(a);
    case ScalarOp::Trunc:
      return std::trunc(a);
    case ScalarOp::Sqrt:
      return std::sqrt(a);
    case ScalarOp::Exp:
      return std::exp(a);
    case ScalarOp::Expm1:
      return std::expm1(a);
    case ScalarOp::Log:
      return std::log(a);
    case ScalarOp::Log1p:
      return std::log1p(a);
    case ScalarOp::Sin:
      return std::sin(a);
    case ScalarOp::Cos:
      return std::cos(a);
    case ScalarOp::Atan:
      return std::atan(a);
    case ScalarOp::Tanh:
      return std::tanh(a);
    case ScalarOp::Erf:
      return std::erf(a);
    case ScalarOp::Add:
      return a + b;
    case ScalarOp::Sub:
      return a - b;
    case ScalarOp::Mul:
      return a * b;
    case ScalarOp::Scale:
      return a == 0 ? 0 : a * b;
    case ScalarOp::Div:
      return a / b;
    case ScalarOp::Rem:
      return std::fmod(a, b);
    case ScalarOp::Pow:
      return std::pow(a, b);
    case ScalarOp::Min:
      return a < b || std::isnan(a) ? a : b;
    case ScalarOp::Max:
      return a > b || std::isnan(a) ? a : b;
    case ScalarOp::Less:
      return a < b ? 1 : 0;
    case ScalarOp::LessEqual:
      return a <= b ? 1 : 0;
    case ScalarOp::Equal:
      return a == b ? 1 : 0;
    case ScalarOp::MulAdd:
      return std::fma(a, b, c);
    default:
      throw std::logic_error(cat(name_of(op), " is not defined on floats"));
  }
}

// Operands are extended to 64 bits by their sign, and unsigned arithmetic wraps.
uint64_t evaluate_integer(ScalarOp op, DType dtype, uint64_t a, uint64_t b) {
  const bool is_signed = is_signed_integer(dtype);
  const auto signed_a = static_cast<int64_t>(a);
  const auto signed_b = static_cast<int64_t>(b);
  const bool less = is_signed ? signed_a < signed_b : a < b;
  const auto quotient = [&]() -> uint64_t {
    if (!is_signed) return a / b;
    return signed_b == -1 ? -a : signed_a / signed_b;
  };
  switch (op) {
    case ScalarOp::Neg:
      return -a;
    case ScalarOp::Abs:
      return is_signed && signed_a < 0 ? -a : a;
    case ScalarOp::Not:
      return dtype == DType::Bool ? a ^ 1 : ~a;
    case ScalarOp::Add:
      return a + b;
    case ScalarOp::Sub:
      return a - b;
    case ScalarOp::Mul:
    case ScalarOp::Scale:
      return a * b;
    case ScalarOp::Div:
      return b == 0 ? 0 : quotient();
    case ScalarOp::Rem:
      return b == 0 ? 0 : a - (b * quotient());
    case ScalarOp::Min:
      return less ? a : b;
    case ScalarOp::Max:
      return less ? b : a;
    case ScalarOp::And:
      return a & b;
    case ScalarOp::Or:
      return a | b;
    case ScalarOp::Xor:
      return a ^ b;
    case ScalarOp::ShiftLeft:
      return b < 64 ? a << b : 0;
    case ScalarOp::ShiftRight:
      if (is_signed) return signed_a >> std::min<uint64_t>(b, 63);
      return b < 64 ? a >> b : 0;
    case ScalarOp::Less:
      return less ? 1 : 0;
    case ScalarOp::LessEqual:
      return less || a == b ? 1 : 0;
    case ScalarOp::Equal:
      return a == b ? 1 : 0;
    default:
      throw std::logic_error(cat(name_of(op), " is not defined on ", dtype));
  }
}

}  // namespace

Scalar Scalar::from_bits(DType dtype, uint64_t bits) {
  Scalar scalar;
  scalar.dtype_ = dtype;
  scalar.bits_ = bits & (~uint64_t{0} >> (64 - (8 * size_of(dtype))));
  return scalar;
}

Scalar Scalar::real(DType dtype, double value) {
  if (dtype == DType::F32) return from_bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(value)));
  if (dtype == DType::F64) return from_bits(dtype, std::bit_cast<uint64_t>(value));
  if (is_float(dtype)) return from_bits(dtype, NarrowFormat(dtype).encode(value));
  if (dtype == DType::Bool) return from_bits(dtype, value != 0 ? 1 : 0);
  if (std::isnan(value)) return from_bits(dtype, 0);
  if (value <= lowest(dtype).as_real()) return lowest(dtype);
  if (value >= highest(dtype).as_real()) return highest(dtype);
  return from_bits(dtype, value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value));
}

Scalar Scalar::integer(DType dtype, int64_t value) {
  return is_integer(dtype) ? from_bits(dtype, value) : real(dtype, static_cast<double>(value));
}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return real(dtype, -kInfinity);
  return from_bits(dtype, is_signed_integer(dtype) ? uint64_t{1} << ((8 * size_of(dtype)) - 1) : 0);
}

Scalar Scalar::highest(DType dtype) {
  return is_integer(dtype) ? from_bits(dtype, ~lowest(dtype).bits()) : real(dtype, kInfinity);
}

double Scalar::as_real() const {
  if (dtype_ == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (dtype_ == DType::F64) return std::bit_cast<double>(bits_);
  if (is_float(dtype_)) return NarrowFormat(dtype_).decode(bits_);
  return is_signed_integer(dtype_) ? static_cast<double>(as_integer()) : static_cast<double>(bits_);
}

int64_t Scalar::as_integer() const {
  if (is_float(dtype_)) return static_cast<int64_t>(real(DType::I64, as_real()).bits());
  const int spare = is_signed_integer(dtype_) ? 64 - (8 * size_of(dtype_)) : 0;
  return static_cast<int64_t>(bits_ << spare) >> spare;
}

Scalar Scalar::cast(DType dtype) const {
  return is_float(dtype_) || is_float(dtype) ? real(dtype, as_real()) : integer(dtype, as_integer());
}

std::ostream& operator<<(std::ostream& out, Scalar scalar) {
  if (is_float(scalar.dtype())) return out << scalar.as_real();
  if (scalar.dtype() == DType::Bool) return out << (scalar.bits() != 0 ? "true" : "false");
  return is_signed_integer(scalar.dtype()) ? out << scalar.as_integer() : out << scalar.bits();
}

std::string_view name_of(ScalarOp op) {
  constexpr std::array kNames = {
      "cast",        "bitcast", "neg",        "abs",   "not",    "floor",  "ceil",  "round",
      "trunc",       "sqrt",    "exp",        "expm1", "log",    "log1p",  "sin",   "cos",
      "atan",        "tanh",    "erf",        "add",   "sub",    "mul",    "scale", "div",
      "rem",         "pow",     "min",        "max",   "and",    "or",     "xor",   "shift_left",
      "shift_right", "less",    "less_equal", "equal", "select", "mul_add"};
  static_assert(kNames.size() == static_cast<size_t>(ScalarOp::MulAdd) + 1);
  return kNames[static_cast<size_t>(op)];
}

Scalar evaluate(ScalarOp op, DType result, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  if (op == ScalarOp::Cast) return a.cast(result);
  if (op == ScalarOp::Bitcast) return Scalar::from_bits(result, a.bits());
  if (op == ScalarOp::Select) return operands[a.bits() != 0 ? 1 : 2];
  const Scalar b = operands[operands.size() / 2];
  if (is_float(a.dtype())) {
    return Scalar::real(result, evaluate_real(op, a.as_real(), b.as_real(), operands.back().as_real()));
  }
  return Scalar::integer(
      result, static_cast<int64_t>(evaluate_integer(op, a.dtype(), a.as_integer(), b.as_integer())));
}

Scalar identity_of(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::Mul:
      return Scalar::integer(dtype, 1);
    case ScalarOp::Min:
      return Scalar::highest(dtype);
    case ScalarOp::Max:
      return Scalar::lowest(dtype);
    case ScalarOp::And:
      return Scalar::integer(dtype, -1);
    default:
      return Scalar::integer(dtype, 0);
  }
}

}  // namespace toposc
