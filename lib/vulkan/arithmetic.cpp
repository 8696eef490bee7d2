#include "vulkan/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include "base/error.h"

namespace toposc::vulkan {
namespace {

// Instructions whose operands all have one dtype.
class Typed {
 public:
  Typed(Module& module, DType dtype) : module_(module), dtype_(dtype), is_signed_(is_signed_integer(dtype)) {}

  Id integer(int64_t value) { return module_.constant(Scalar::integer(dtype_, value)); }
  Id real(double value) { return module_.constant(Scalar::real(dtype_, value)); }
  Id operator()(spv::Op op, const Words& operands) { return module_.value(op, dtype_, operands); }
  Id with(spv::Op op, Id a, int64_t b) { return (*this)(op, {a, integer(b)}); }
  Id test(spv::Op op, const Words& operands) { return module_.value(op, DType::Bool, operands); }
  Id select(Id condition, Id a, Id b) { return (*this)(spv::OpSelect, {condition, a, b}); }
  Id glsl(GLSLstd450 op, const Words& operands) { return module_.extended(op, dtype_, operands); }

  // Without the decoration, drivers reorder and cancel terms as if floats were real numbers.
  Id exact(Id result) {
    module_.decorate(result, spv::DecorationNoContraction);
    return result;
  }

  Id on_floats(ScalarOp op, const Words& x) {
    switch (op) {
      case ScalarOp::Neg:
        return exact((*this)(spv::OpFNegate, x));
      case ScalarOp::Abs:
        return glsl(GLSLstd450FAbs, x);
      case ScalarOp::Floor:
        return glsl(GLSLstd450Floor, x);
      case ScalarOp::Ceil:
        return glsl(GLSLstd450Ceil, x);
      case ScalarOp::Round:
        return glsl(GLSLstd450RoundEven, x);
      case ScalarOp::Trunc:
        return glsl(GLSLstd450Trunc, x);
      case ScalarOp::Sqrt:
        return exact(glsl(GLSLstd450Sqrt, x));
      case ScalarOp::Add:
        return exact((*this)(spv::OpFAdd, x));
      case ScalarOp::Sub:
        return exact((*this)(spv::OpFSub, x));
      case ScalarOp::Mul:
        return exact((*this)(spv::OpFMul, x));
      case ScalarOp::Div:
        return exact((*this)(spv::OpFDiv, x));
      case ScalarOp::MulAdd:
        return exact(glsl(GLSLstd450Fma, x));
      case ScalarOp::Min:
      case ScalarOp::Max: {
        const Id wins = exact(test(op == ScalarOp::Min ? spv::OpFOrdLessThan : spv::OpFOrdGreaterThan, x));
        return select(test(spv::OpLogicalOr, {wins, test(spv::OpIsNan, {x[0]})}), x[0], x[1]);
      }
      case ScalarOp::Less:
        return exact(test(spv::OpFOrdLessThan, x));
      case ScalarOp::LessEqual:
        return exact(test(spv::OpFOrdLessThanEqual, x));
      case ScalarOp::Equal:
        return exact(test(spv::OpFOrdEqual, x));
      default:
        throw std::logic_error(cat(name_of(op), " on floats has no SPIR-V"));
    }
  }

  Id on_integers(ScalarOp op, const Words& x, std::optional<Scalar> last) {
    switch (op) {
      case ScalarOp::Neg:
        return (*this)(spv::OpSNegate, x);
      case ScalarOp::Abs:
        return is_signed_ ? glsl(GLSLstd450SAbs, x) : x[0];
      case ScalarOp::Not:
        return (*this)(spv::OpNot, x);
      case ScalarOp::Add:
        return (*this)(spv::OpIAdd, x);
      case ScalarOp::Sub:
        return (*this)(spv::OpISub, x);
      case ScalarOp::Mul:
        return (*this)(spv::OpIMul, x);
      case ScalarOp::Div:
      case ScalarOp::Rem:
        return divide(op, x[0], x[1], last && last->as_integer() > 0);
      case ScalarOp::Min:
        return glsl(is_signed_ ? GLSLstd450SMin : GLSLstd450UMin, x);
      case ScalarOp::Max:
        return glsl(is_signed_ ? GLSLstd450SMax : GLSLstd450UMax, x);
      case ScalarOp::And:
        return (*this)(spv::OpBitwiseAnd, x);
      case ScalarOp::Or:
        return (*this)(spv::OpBitwiseOr, x);
      case ScalarOp::Xor:
        return (*this)(spv::OpBitwiseXor, x);
      case ScalarOp::ShiftLeft:
      case ScalarOp::ShiftRight:
        return shift(op, x[0], x[1]);
      case ScalarOp::Less:
        return test(is_signed_ ? spv::OpSLessThan : spv::OpULessThan, x);
      case ScalarOp::LessEqual:
        return test(is_signed_ ? spv::OpSLessThanEqual : spv::OpULessThanEqual, x);
      case ScalarOp::Equal:
        return test(spv::OpIEqual, x);
      default:
        throw std::logic_error(cat(name_of(op), " on integers has no SPIR-V"));
    }
  }

  Id saturate_from(Typed source, Id value) {
    const Scalar lowest = Scalar::lowest(dtype_);
    const Scalar highest = Scalar::highest(dtype_);
    const auto beyond = [&](spv::Op op, Scalar limit) {
      return exact(test(op, {value, source.real(limit.as_real())}));
    };
    Id result = (*this)(is_signed_ ? spv::OpConvertFToS : spv::OpConvertFToU, {value});
    result = select(beyond(spv::OpFOrdLessThanEqual, lowest), module_.constant(lowest), result);
    result = select(beyond(spv::OpFOrdGreaterThanEqual, highest), module_.constant(highest), result);
    return select(test(spv::OpIsNan, {value}), integer(0), result);
  }

 private:
  Id divide(ScalarOp op, Id a, Id b, bool is_positive) {
    if (is_positive) return divide_plainly(op, a, b);
    const Id is_zero = test(spv::OpIEqual, {b, integer(0)});
    Id result = 0;
    if (is_signed_) {  // The lowest integer divided by -1 overflows.
      const Id negates = test(spv::OpIEqual, {b, integer(-1)});
      result = divide_plainly(op, a, select(test(spv::OpLogicalOr, {is_zero, negates}), integer(1), b));
      if (op == ScalarOp::Div) result = select(negates, (*this)(spv::OpSNegate, {a}), result);
    } else {
      result = divide_plainly(op, a, select(is_zero, integer(1), b));
    }
    return select(is_zero, integer(0), result);
  }

  Id divide_plainly(ScalarOp op, Id a, Id b) {
    if (!is_signed_) return (*this)(op == ScalarOp::Div ? spv::OpUDiv : spv::OpUMod, {a, b});
    const Id quotient = (*this)(spv::OpSDiv, {a, b});
    // Vulkan leaves OpSRem undefined for negative operands.
    return op == ScalarOp::Div ? quotient : (*this)(spv::OpISub, {a, (*this)(spv::OpIMul, {b, quotient})});
  }

  Id shift(ScalarOp op, Id a, Id count) {
    const int width = 8 * size_of(dtype_);
    if (op == ScalarOp::ShiftRight && is_signed_) {
      return (*this)(spv::OpShiftRightArithmetic, {a, glsl(GLSLstd450UMin, {count, integer(width - 1)})});
    }
    const Id shifted =
        (*this)(op == ScalarOp::ShiftLeft ? spv::OpShiftLeftLogical : spv::OpShiftRightLogical, {a, count});
    return select(test(spv::OpULessThan, {count, integer(width)}), shifted, integer(0));
  }

  Module& module_;
  DType dtype_;
  bool is_signed_;
};

// The f16 casts are integer arithmetic: a device's own may truncate, flush subnormals, or be folded away.
constexpr int64_t kExponentGap = int64_t{127 - 15} << 23;
constexpr int kDroppedBits = 13;

Id half_to_single(Module& module, Id half) {
  Typed bits(module, DType::U32);
  Typed single(module, DType::F32);
  const Id whole = bits(spv::OpUConvert, {half});
  const Id size = bits.with(spv::OpBitwiseAnd, whole, 0x7FFF);
  const auto is_below = [&](int limit) { return bits.test(spv::OpULessThan, {size, bits.integer(limit)}); };
  const Id gap = bits.select(is_below(0x7C00), bits.integer(kExponentGap), bits.integer(2 * kExponentGap));
  const Id normal = bits(spv::OpIAdd, {bits.with(spv::OpShiftLeftLogical, size, kDroppedBits), gap});
  const Id subnormal = single(spv::OpFMul, {single(spv::OpConvertUToF, {size}), single.real(0x1p-24)});
  const Id sign = bits.with(spv::OpShiftLeftLogical, bits.with(spv::OpBitwiseAnd, whole, 0x8000), 16);
  const Id result = bits.select(is_below(0x400), bits(spv::OpBitcast, {subnormal}), normal);
  return single(spv::OpBitcast, {bits(spv::OpBitwiseOr, {result, sign})});
}

Id single_to_half(Module& module, Id value) {
  Typed bits(module, DType::U32);
  Typed single(module, DType::F32);
  const Id whole = bits(spv::OpBitcast, {value});
  const Id size = bits.with(spv::OpBitwiseAnd, whole, 0x7FFFFFFF);
  const auto is_below = [&](int64_t limit) {
    return bits.test(spv::OpULessThan, {size, bits.integer(limit)});
  };
  const Id is_odd = bits.with(spv::OpBitwiseAnd, bits.with(spv::OpShiftRightLogical, size, kDroppedBits), 1);
  const Id rounded = bits(spv::OpIAdd, {bits.with(spv::OpIAdd, size, 0xFFF - kExponentGap), is_odd});
  const Id normal = bits.glsl(
      GLSLstd450UMin, {bits.with(spv::OpShiftRightLogical, rounded, kDroppedBits), bits.integer(0x7C00)});
  const Id steps = single(spv::OpFMul, {single(spv::OpBitcast, {size}), single.real(0x1p24)});
  const Id subnormal = bits(spv::OpConvertFToU, {single.glsl(GLSLstd450RoundEven, {steps})});
  const Id number = bits.select(is_below(kExponentGap + (1 << 23)), subnormal, normal);
  const Id sign = bits.with(spv::OpBitwiseAnd, bits.with(spv::OpShiftRightLogical, whole, 16), 0x8000);
  const Id result =
      bits.select(is_below(0x7F800001), bits(spv::OpBitwiseOr, {number, sign}), bits.integer(0x7E00));
  return module.value(spv::OpUConvert, DType::U16, {result});
}

// Mesa 22.3 gets `int64(x) < constant` wrong if it can see that x was widened by its sign.
Id widen_by_offset(Module& module, Id value) {
  constexpr int64_t kOffset = int64_t{1} << 31;
  Typed wide(module, DType::U64);
  const Id natural = Typed(module, DType::U32).with(spv::OpBitwiseXor, value, kOffset);
  return wide.with(spv::OpISub, wide(spv::OpUConvert, {natural}), kOffset);
}

Id on_bools(Module& module, ScalarOp op, DType result, Words x) {
  if (op == ScalarOp::Not) return module.value(spv::OpLogicalNot, result, x);
  if (op == ScalarOp::And) return module.value(spv::OpLogicalAnd, result, x);
  if (op == ScalarOp::Or) return module.value(spv::OpLogicalOr, result, x);
  for (Id& operand : x) operand = translate_cast(module, operand, DType::Bool, DType::U32);
  const Id value = Typed(module, DType::U32).on_integers(op, x, std::nullopt);
  return is_comparison(op) ? value : translate_cast(module, value, DType::U32, DType::Bool);
}

}  // namespace

Id translate_cast(Module& module, Id value, DType from, DType to) {
  if (from == to) return value;
  if (from == DType::F16) return half_to_single(module, value);
  if (to == DType::F16) return single_to_half(module, value);
  Typed source(module, from);
  Typed target(module, to);
  if (from == DType::Bool) return target.select(value, target.integer(1), target.integer(0));
  if (to == DType::Bool) {
    if (is_integer(from)) return source.test(spv::OpINotEqual, {value, source.integer(0)});
    return source.exact(source.test(spv::OpFUnordNotEqual, {value, source.integer(0)}));
  }
  if (is_float(from)) {
    return is_float(to) ? target.exact(target(spv::OpFConvert, {value}))
                        : target.saturate_from(source, value);
  }
  const bool is_signed = is_signed_integer(from);
  if (is_float(to)) return target(is_signed ? spv::OpConvertSToF : spv::OpConvertUToF, {value});
  return size_of(from) == size_of(to) ? value
                                      : target(is_signed ? spv::OpSConvert : spv::OpUConvert, {value});
}

Id translate_bitcast(Module& module, Id value, DType from, DType to) {
  if (from == DType::Bool || to == DType::Bool) return translate_cast(module, value, from, to);
  return module.type(from) == module.type(to) ? value : module.value(spv::OpBitcast, to, {value});
}

Id translate_op(Module& module, ScalarOp op, DType result, std::span<const Operand> operands) {
  const DType dtype = operands.back().dtype;
  Words ids;
  for (const Operand& operand : operands) ids.push_back(operand.id);
  if (op == ScalarOp::Cast && dtype == DType::I32 && is_integer(result) && size_of(result) == 8) {
    return widen_by_offset(module, ids[0]);
  }
  if (op == ScalarOp::Cast) return translate_cast(module, ids[0], dtype, result);
  if (op == ScalarOp::Bitcast) return translate_bitcast(module, ids[0], dtype, result);
  if (op == ScalarOp::Select) return module.value(spv::OpSelect, dtype, ids);
  if (dtype == DType::Bool) return on_bools(module, op, result, std::move(ids));
  Typed typed(module, dtype);
  return is_float(dtype) ? typed.on_floats(op, ids) : typed.on_integers(op, ids, operands.back().constant);
}

}  // namespace toposc::vulkan
