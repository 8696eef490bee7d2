// Scalar ops as base/scalar.h defines them, also where SPIR-V leaves the result open.
#pragma once

#include <optional>

#include "vulkan/module.h"

namespace toposc::vulkan {

struct Operand {
  Id id = 0;
  DType dtype = DType::F32;
  std::optional<Scalar> constant;
};

Id translate_op(Module& module, ScalarOp op, DType result, std::span<const Operand> operands);
Id translate_cast(Module& module, Id value, DType from, DType to);
Id translate_bitcast(Module& module, Id value, DType from, DType to);

}  // namespace toposc::vulkan
