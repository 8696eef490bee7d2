#pragma once

#include "loop/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace toposc::cpu {

// Adds `void kernel(void* const* arguments, int64_t task, const int64_t* counters)` to the module.
llvm::Function* translate(const loop::Function& function, llvm::Module& module);

}  // namespace toposc::cpu
