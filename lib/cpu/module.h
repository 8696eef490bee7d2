// What the module that holds LLVM offers. It is built with the program, so C++ types may cross over.
#pragma once

#include "base/cpu_target.h"
#include "loop/ir.h"
#include "runtime/plan.h"

namespace toposc::cpu {

// A one-thread plan, as an object file holds it. The caller's memory has the plan's arena and then its state
// space, whose last bytes hold the mark once the state has been set.
struct ObjectSource {
  struct State {
    int buffer = 0;
    std::string first_value;  // As it is laid out. Empty for zeros.
    std::string getter;
    std::string setter;
  };

  const Plan& plan;
  const std::vector<KernelCode>& code;
  std::string prefix;   // Of every symbol.
  std::string weights;  // The whole weight space.
  std::vector<State> states;
  uint64_t mark = 0;
};

// What an object's `run` returns if its state is not set. A failed check gives its number, from 1.
inline constexpr int kStateNotSet = -1;

// Safe to call from several threads. If `listing` is given, it gets the LLVM IR and the assembly.
using CompileFunction = void(const loop::Function& function, const CpuTarget& target, KernelCode& code,
                             std::string* listing);
using ObjectFunction = void(const ObjectSource& source, const CpuTarget& target,
                            const std::function<void(std::string_view)>& write);

inline constexpr const char* kModuleFile = "libtoposc-llvm.so";
inline constexpr const char* kCompileSymbol = "toposc_compile_kernel";
inline constexpr const char* kObjectSymbol = "toposc_write_object";

}  // namespace toposc::cpu
