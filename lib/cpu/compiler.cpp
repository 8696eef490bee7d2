#include "cpu/compiler.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "io/cache.h"
#include "io/module.h"

namespace toposc::cpu {
namespace {

std::filesystem::path module_path() {
  if (const auto path = find_module(kModuleFile)) return *path;
  fail("this toposc cannot compile for a CPU, because it has no ", kModuleFile,
       "; use --device vulkan or a built plan");
}

void* module_symbol(const char* name) {
  return load_symbol(module_path(), RTLD_LAZY | RTLD_LOCAL, name, "the CPU compiler");
}

}  // namespace

Compiler::Compiler(const CpuTarget& target, bool use_cache) : target_(target), use_cache_(use_cache) {
  const std::filesystem::path module = module_path();
  key_prefix_ = cat(target.name, " ", std::filesystem::file_size(module), " ",
                    std::filesystem::last_write_time(module).time_since_epoch().count(), "\n");
}

KernelCode Compiler::compile(const loop::Function& function, std::string* listing) const {
  const auto converts_f16 = [&](const loop::Instruction& instruction) {
    return instruction.opcode == loop::Opcode::Apply && instruction.op == ScalarOp::Cast &&
           (instruction.type.dtype == DType::F16 ||
            function.instructions[instruction.operands[0]].type.dtype == DType::F16);
  };
  if (!target_.converts_f16 && std::ranges::any_of(function.instructions, converts_f16)) {
    fail("the target ", target_.name, " has no instructions for f16; use bf16 or f32");
  }
  KernelCode code;
  const std::string key = use_cache_ ? key_prefix_ + to_string(function) : "";
  if (const auto cached = use_cache_ && listing == nullptr ? read_cache(key) : std::nullopt) {
    std::memcpy(&code.entry, cached->data(), sizeof code.entry);
    code.bytes.assign(cached->begin() + sizeof code.entry, cached->end());
    return code;
  }
  static auto* const kCompile = reinterpret_cast<CompileFunction*>(module_symbol(kCompileSymbol));
  kCompile(function, target_, code, listing);
  if (use_cache_) {
    std::string entry(reinterpret_cast<const char*>(&code.entry), sizeof code.entry);
    write_cache(key, entry.append(code.bytes.begin(), code.bytes.end()));
  }
  return code;
}

std::string_view llvm_version() {
#ifdef TOPOSC_LLVM_VERSION
  return TOPOSC_LLVM_VERSION;
#else
  return {};
#endif
}

void write_object(const ObjectSource& source, const std::function<void(std::string_view)>& write) {
  reinterpret_cast<ObjectFunction*>(module_symbol(kObjectSymbol))(source, find_cpu_target(source.plan.target),
                                                                  write);
}

}  // namespace toposc::cpu
