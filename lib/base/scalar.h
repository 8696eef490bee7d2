// Scalars and the operations on them. `evaluate` defines what each operation means at every level: the
// reference interpreter and constant folding call it, and the back ends must agree with it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace toposc {

class Scalar {
 public:
  Scalar() = default;
  // Both convert as a cast does: floats round to nearest even, and become integers by truncating and
  // saturating, with NaN as 0; integers wrap; whatever is not zero is true.
  static Scalar real(DType dtype, double value);
  static Scalar integer(DType dtype, int64_t value);
  static Scalar from_bits(DType dtype, uint64_t bits);
  // The ends of the dtype's range; infinities for floats.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  DType dtype() const { return dtype_; }
  uint64_t bits() const { return bits_; }  // As stored in memory, zero-extended.
  double as_real() const;
  int64_t as_integer() const;
  Scalar cast(DType dtype) const;
  bool operator==(const Scalar&) const = default;  // Same dtype and bits.

 private:
  DType dtype_ = DType::F32;
  uint64_t bits_ = 0;
};

std::ostream& operator<<(std::ostream& out, Scalar scalar);

// Operands share one dtype, which is the result's too, except where a comment says otherwise.
enum class ScalarOp : uint8_t {
  // One operand.
  Cast,     // To any dtype.
  Bitcast,  // To a dtype of the same size.
  Neg,
  Abs,
  Not,  // Logical on bool and bitwise on integers, as are And, Or and Xor.
  Floor,
  Ceil,
  Round,  // Halves go to even.
  Trunc,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Atan,
  Tanh,
  Erf,
  // Two operands.
  Add,
  Sub,
  Mul,
  Scale,  // a * b, but 0 where a is 0 whatever b is: how a cotangent meets a derivative.
  Div,    // Integers truncate, and give 0 for a divisor of 0.
  Rem,    // Has the dividend's sign, as C's % and fmod do. Integers give 0 for a divisor of 0.
  Pow,    // Floats only.
  Min,    // Min and Max propagate NaN.
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   // A count outside [0, width) shifts every bit out.
  ShiftRight,  // Arithmetic on signed dtypes.
  Less,        // The comparisons give bool.
  LessEqual,
  Equal,
  // Three operands.
  Select,  // (bool, if true, if false).
  MulAdd,  // a * b + c on floats, rounded once or twice.
};

std::string_view name_of(ScalarOp op);
constexpr int arity(ScalarOp op) { return 1 + int{op >= ScalarOp::Add} + int{op >= ScalarOp::Select}; }
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::Less && op <= ScalarOp::Equal; }
// Those that no instruction set has, and that kernels compute by polynomials.
constexpr bool is_elementary(ScalarOp op) {
  return (op >= ScalarOp::Exp && op <= ScalarOp::Erf) || op == ScalarOp::Pow;
}

Scalar evaluate(ScalarOp op, DType result, std::span<const Scalar> operands);

// What a reduction by Add, Mul, Min, Max, And or Or starts from.
Scalar identity_of(ScalarOp op, DType dtype);

}  // namespace toposc
