#pragma once

#include <llvm/IR/IRBuilder.h>

#include "loop/ir.h"

namespace toposc::cpu {

llvm::Type* llvm_type(llvm::LLVMContext& context, loop::Type type);

// `op` with the meaning of base/scalar.h, on operands whose last has dtype `dtype`.
llvm::Value* apply(llvm::IRBuilder<>& builder, ScalarOp op, DType dtype, loop::Type result,
                   llvm::ArrayRef<llvm::Value*> operands);

}  // namespace toposc::cpu
