#include "ops/family.h"

namespace toposc::lang {
namespace {

// Exact for every dtype, and leaves the primitives no arithmetic on bools or narrow floats.
Value comparable(Value x) { return cast(x, x.dtype() == DType::Bool ? DType::U8 : widened(x.dtype())); }

// A bare number is rounded to the other operand's dtype first, so that an f16 0.1 equals 0.1.
template <ScalarOp kOp, bool kSwapped = false>
Value compared(Call& call) {
  return map(kOp, {comparable(call[kSwapped ? 1 : 0]), comparable(call[kSwapped ? 0 : 1])});
}

Op logical(std::string_view name, std::string_view doc, Expansion expand) {
  return {name, doc,         {{"a", OperandSpec::Kind::Condition}, {"b", OperandSpec::Kind::Condition}},
          {},   Domain::Any, expand};
}

Value float_magnitude(Value x) { return abs(is_float(x.dtype()) ? x : cast(x, DType::F32)); }

Value expand_signbit(Call& call) {
  return bitcast(call[0], call[0].dtype() == DType::F64 ? DType::I64 : DType::I32) < 0;
}

}  // namespace

OpFamily logic_ops() {
  using enum Domain;
  const OperandSpec condition{"condition", OperandSpec::Kind::Condition};
  return {
      "Comparison, logic and bits",
      {
          binary("equal", "`a == b`.", Any, compared<ScalarOp::Equal>),
          binary("not_equal", "`a != b`.", Any, [](Call& call) { return ~compared<ScalarOp::Equal>(call); }),
          binary("less", "`a < b`.", Any, compared<ScalarOp::Less>),
          binary("less_equal", "`a <= b`.", Any, compared<ScalarOp::LessEqual>),
          binary("greater", "`a > b`.", Any, compared<ScalarOp::Less, true>),
          binary("greater_equal", "`a >= b`.", Any, compared<ScalarOp::LessEqual, true>),
          unary("isnan", "Whether `x` is NaN.", Numbers, [](Call& call) { return is_nan(call[0]); }),
          unary("isinf", "Whether `x` is infinite.", Numbers,
                [](Call& call) { return equal(float_magnitude(call[0]), kInfinity); }),
          unary("isfinite", "Whether `x` is neither NaN nor infinite.", Numbers,
                [](Call& call) { return float_magnitude(call[0]) < kInfinity; }),
          unary("signbit", "Whether the sign bit is set, as it is in -0.", Floats, expand_signbit),
          {"where",
           "`a` where the bool `condition` holds, and `b` elsewhere.",
           {condition, {"a"}, {"b"}},
           {},
           Any,
           mapped<ScalarOp::Select>},
          logical("logical_and", "Whether both bools hold.", mapped<ScalarOp::And>),
          logical("logical_or", "Whether either bool holds.", mapped<ScalarOp::Or>),
          logical("logical_xor", "Whether just one bool holds.", mapped<ScalarOp::Xor>),
          {"logical_not", "Whether the bool does not hold.", {condition}, {}, Any, mapped<ScalarOp::Not>},
          binary("bitwise_and", "The bits that are set in both.", Bits, mapped<ScalarOp::And>),
          binary("bitwise_or", "The bits that are set in either.", Bits, mapped<ScalarOp::Or>),
          binary("bitwise_xor", "The bits that are set in just one.", Bits, mapped<ScalarOp::Xor>),
          unary("bitwise_invert", "Every bit flipped.", Bits, mapped<ScalarOp::Not>),
          binary("bitwise_left_shift",
                 "`a << b`. A count that is negative or past the width shifts every bit out.", Integers,
                 mapped<ScalarOp::ShiftLeft>),
          binary("bitwise_right_shift", "`a >> b`, keeping the sign of signed integers.", Integers,
                 mapped<ScalarOp::ShiftRight>),
      }};
}

}  // namespace toposc::lang
