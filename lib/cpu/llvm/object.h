#pragma once

#include <llvm/IR/Module.h>

#include "cpu/module.h"

namespace toposc::cpu {

// Fills the module with an object's kernels, its weights and the functions that its header declares.
void define_object(const ObjectSource& source, llvm::Module& module);

}  // namespace toposc::cpu
