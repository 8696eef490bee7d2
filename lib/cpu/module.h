// What the module that holds LLVM offers. It is built with the program, so C++ types may cross over.
#pragma once

#include "base/cpu_target.h"
#include "loop/ir.h"
#include "runtime/plan.h"

namespace toposc::cpu {

// Safe to call from several threads. If `listing` is given, it gets the LLVM IR and the assembly.
using CompileFunction = void(const loop::Function& function, const CpuTarget& target, KernelCode& code,
                             std::string* listing);

inline constexpr const char* kModuleFile = "libtoposc-llvm.so";
inline constexpr const char* kCompileSymbol = "toposc_compile_kernel";

}  // namespace toposc::cpu
