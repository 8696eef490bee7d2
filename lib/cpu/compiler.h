#pragma once

#include "cpu/module.h"

namespace toposc::cpu {

// Turns loop IR into machine code. LLVM is loaded only when a kernel is not in the cache.
class Compiler {
 public:
  Compiler(const CpuTarget& target, bool use_cache);

  // Safe to call from several threads. A `listing` gets the LLVM IR and the assembly.
  KernelCode compile(const loop::Function& function, std::string* listing = nullptr) const;

 private:
  const CpuTarget& target_;
  bool use_cache_;
  std::string key_prefix_;
};

// Empty in a build without LLVM.
std::string_view llvm_version();

// Gives `write` a relocatable ELF file that refers to nothing outside itself.
void write_object(const ObjectSource& source, const std::function<void(std::string_view)>& write);

}  // namespace toposc::cpu
