#include "cpu/llvm/scalar_ops.h"

#include "base/error.h"

namespace toposc::cpu {

llvm::Type* llvm_type(llvm::LLVMContext& context, loop::Type type) {
  // f16 and bf16 are only moved, so they are their bits.
  llvm::Type* element =
      llvm::Type::getIntNTy(context, type.dtype == DType::Bool ? 1 : 8 * size_of(type.dtype));
  if (type.dtype == DType::F32) element = llvm::Type::getFloatTy(context);
  if (type.dtype == DType::F64) element = llvm::Type::getDoubleTy(context);
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

namespace {

namespace intrinsic = llvm::Intrinsic;

llvm::Value* convert(llvm::IRBuilder<>& builder, llvm::Value* value, DType from, DType to, llvm::Type* type) {
  llvm::Type* half = type->getWithNewType(builder.getHalfTy());
  if (from == DType::F16) return builder.CreateFPExt(builder.CreateBitCast(value, half), type);
  if (to == DType::F16) return builder.CreateBitCast(builder.CreateFPTrunc(value, half), type);
  llvm::Value* zero = llvm::Constant::getNullValue(value->getType());
  if (to == DType::Bool)
    return is_float(from) ? builder.CreateFCmpUNE(value, zero) : builder.CreateICmpNE(value, zero);
  if (is_float(from) && is_float(to)) return builder.CreateFPCast(value, type);
  if (is_float(to))
    return is_signed_integer(from) ? builder.CreateSIToFP(value, type) : builder.CreateUIToFP(value, type);
  if (!is_float(from)) return builder.CreateIntCast(value, type, is_signed_integer(from));

  // LLVM's saturating casts are done lane by lane on x86, so saturate with selects.
  llvm::Value* plain =
      is_signed_integer(to) ? builder.CreateFPToSI(value, type) : builder.CreateFPToUI(value, type);
  const auto bound = [&](Scalar end) { return llvm::ConstantFP::get(value->getType(), end.as_real()); };
  const auto result = [&](Scalar end) { return llvm::ConstantInt::get(type, end.bits()); };
  plain = builder.CreateSelect(builder.CreateFCmpOLE(value, bound(Scalar::lowest(to))),
                               result(Scalar::lowest(to)), plain);
  plain = builder.CreateSelect(builder.CreateFCmpOGE(value, bound(Scalar::highest(to))),
                               result(Scalar::highest(to)), plain);
  return builder.CreateSelect(builder.CreateFCmpUNO(value, value), llvm::Constant::getNullValue(type), plain);
}

// A compare and select is one instruction, which gives its second operand if either is NaN.
llvm::Value* extremum(llvm::IRBuilder<>& builder, ScalarOp op, llvm::Value* a, llvm::Value* b) {
  const auto is_number = [](llvm::Value* value) {
    return llvm::isa<llvm::Constant>(value) && !llvm::cast<llvm::Constant>(value)->isNaN();
  };
  if (is_number(b)) std::swap(a, b);
  llvm::Value* picked = builder.CreateSelect(
      op == ScalarOp::Min ? builder.CreateFCmpOLT(a, b) : builder.CreateFCmpOGT(a, b), a, b);
  return is_number(a) ? picked : builder.CreateSelect(builder.CreateFCmpUNO(a, a), a, picked);
}

llvm::Value* apply_to_floats(llvm::IRBuilder<>& builder, ScalarOp op, llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Value* a = operands.front();
  llvm::Value* b = operands.back();
  switch (op) {
    case ScalarOp::Neg:
      return builder.CreateFNeg(a);
    case ScalarOp::Abs:
      return builder.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case ScalarOp::Floor:
      return builder.CreateUnaryIntrinsic(intrinsic::floor, a);
    case ScalarOp::Ceil:
      return builder.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case ScalarOp::Round:
      return builder.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case ScalarOp::Trunc:
      return builder.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case ScalarOp::Sqrt:
      return builder.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case ScalarOp::Add:
      return builder.CreateFAdd(a, b);
    case ScalarOp::Sub:
      return builder.CreateFSub(a, b);
    case ScalarOp::Mul:
      return builder.CreateFMul(a, b);
    case ScalarOp::Div:
      return builder.CreateFDiv(a, b);
    case ScalarOp::Min:
    case ScalarOp::Max:
      return extremum(builder, op, a, b);
    case ScalarOp::Less:
      return builder.CreateFCmpOLT(a, b);
    case ScalarOp::LessEqual:
      return builder.CreateFCmpOLE(a, b);
    case ScalarOp::Equal:
      return builder.CreateFCmpOEQ(a, b);
    case ScalarOp::MulAdd:
      return builder.CreateIntrinsic(intrinsic::fmuladd, {a->getType()}, operands);
    default:
      throw std::logic_error(cat("no instruction for ", name_of(op), " on floats"));
  }
}

// Never traps: a divisor of 0 gives 0, and the lowest integer over -1 wraps.
llvm::Value* divide(llvm::IRBuilder<>& builder, ScalarOp op, bool is_signed, llvm::Value* a, llvm::Value* b) {
  llvm::Type* type = a->getType();
  llvm::Value* zero = llvm::Constant::getNullValue(type);
  llvm::Value* by_zero = builder.CreateICmpEQ(b, zero);
  llvm::Value* negates = is_signed ? builder.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type)) : by_zero;
  llvm::Value* safe =
      builder.CreateSelect(builder.CreateOr(by_zero, negates), llvm::ConstantInt::get(type, 1), b);
  if (op == ScalarOp::Rem) return is_signed ? builder.CreateSRem(a, safe) : builder.CreateURem(a, safe);
  llvm::Value* quotient = is_signed ? builder.CreateSDiv(a, safe) : builder.CreateUDiv(a, safe);
  if (safe == b) return quotient;
  return builder.CreateSelect(by_zero, zero, builder.CreateSelect(negates, builder.CreateNeg(a), quotient));
}

llvm::Value* shift(llvm::IRBuilder<>& builder, ScalarOp op, bool is_signed, llvm::Value* a,
                   llvm::Value* count) {
  llvm::Value* most = llvm::ConstantInt::get(a->getType(), a->getType()->getScalarSizeInBits() - 1);
  llvm::Value* in_range = builder.CreateICmpULE(count, most);
  if (op == ScalarOp::ShiftRight && is_signed)
    return builder.CreateAShr(a, builder.CreateSelect(in_range, count, most));
  llvm::Value* shifted =
      op == ScalarOp::ShiftLeft ? builder.CreateShl(a, count) : builder.CreateLShr(a, count);
  return builder.CreateSelect(in_range, shifted, llvm::Constant::getNullValue(a->getType()));
}

llvm::Value* apply_to_integers(llvm::IRBuilder<>& builder, ScalarOp op, DType dtype,
                               llvm::ArrayRef<llvm::Value*> operands) {
  const bool is_signed = is_signed_integer(dtype);
  llvm::Value* a = operands.front();
  llvm::Value* b = operands.back();
  switch (op) {
    case ScalarOp::Neg:
      return builder.CreateNeg(a);
    case ScalarOp::Abs:
      return is_signed ? builder.CreateBinaryIntrinsic(intrinsic::abs, a, builder.getFalse()) : a;
    case ScalarOp::Not:
      return builder.CreateNot(a);
    case ScalarOp::Add:
      return dtype == DType::Bool ? builder.CreateOr(a, b) : builder.CreateAdd(a, b);
    case ScalarOp::Sub:
      return builder.CreateSub(a, b);
    case ScalarOp::Mul:
      return builder.CreateMul(a, b);
    case ScalarOp::Div:
    case ScalarOp::Rem:
      return divide(builder, op, is_signed, a, b);
    case ScalarOp::Min:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case ScalarOp::Max:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case ScalarOp::And:
      return builder.CreateAnd(a, b);
    case ScalarOp::Or:
      return builder.CreateOr(a, b);
    case ScalarOp::Xor:
      return builder.CreateXor(a, b);
    case ScalarOp::ShiftLeft:
    case ScalarOp::ShiftRight:
      return shift(builder, op, is_signed, a, b);
    case ScalarOp::Less:
      return is_signed ? builder.CreateICmpSLT(a, b) : builder.CreateICmpULT(a, b);
    case ScalarOp::LessEqual:
      return is_signed ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
    case ScalarOp::Equal:
      return builder.CreateICmpEQ(a, b);
    default:
      throw std::logic_error(cat("no instruction for ", name_of(op), " on ", dtype));
  }
}

}  // namespace

llvm::Value* apply(llvm::IRBuilder<>& builder, ScalarOp op, DType dtype, loop::Type result,
                   llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Type* type = llvm_type(builder.getContext(), result);
  if (op == ScalarOp::Select) return builder.CreateSelect(operands[0], operands[1], operands[2]);
  if (op == ScalarOp::Cast ||
      (op == ScalarOp::Bitcast && (dtype == DType::Bool || result.dtype == DType::Bool))) {
    return convert(builder, operands[0], dtype, result.dtype, type);
  }
  if (op == ScalarOp::Bitcast) return builder.CreateBitCast(operands[0], type);
  return is_float(dtype) ? apply_to_floats(builder, op, operands)
                         : apply_to_integers(builder, op, dtype, operands);
}

}  // namespace toposc::cpu
