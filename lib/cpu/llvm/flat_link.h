#pragma once

#include <llvm/Support/MemoryBuffer.h>

#include "runtime/plan.h"

namespace toposc::cpu {

// Links an object file that calls nothing outside itself into bytes that run wherever they are mapped.
KernelCode link_flat(const llvm::MemoryBuffer& object);

}  // namespace toposc::cpu
