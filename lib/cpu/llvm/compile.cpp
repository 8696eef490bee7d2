// The loop IR is already vectorised, hoisted and numbered, so it goes straight to LLVM's code generator.
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <map>
#include <mutex>

#include "base/text.h"
#include "cpu/llvm/flat_link.h"
#include "cpu/llvm/object.h"
#include "cpu/llvm/translate.h"
#include "cpu/module.h"

namespace toposc::cpu {
namespace {

void register_targets() {
  // These take 40% of the time, and undo the addressing and the order that the generators chose.
  const std::array options = {"toposc", "-disable-lsr", "-enable-misched=0", "-disable-machine-licm"};
  llvm::cl::ParseCommandLineOptions(options.size(), options.data());
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

llvm::orc::JITTargetMachineBuilder machine_builder(const CpuTarget& target) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  llvm::orc::JITTargetMachineBuilder builder((llvm::Triple(target.triple)));
  builder.setCPU(std::string(target.llvm_cpu)).setRelocationModel(llvm::Reloc::PIC_);
  builder.setCodeModel(llvm::CodeModel::Small);
  builder.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return builder;
}

// Setting a machine up costs as much as a small kernel, so each thread keeps its own.
llvm::TargetMachine& machine_for(const CpuTarget& target) {
  thread_local std::map<std::string_view, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.name];
  if (!machine) {
    llvm::orc::JITTargetMachineBuilder builder = machine_builder(target);
    // AArch64's usual addressing is relative to a page, and kernels are packed more tightly than that.
    if (builder.getTargetTriple().isAArch64()) builder.setCodeModel(llvm::CodeModel::Tiny);
    machine = llvm::cantFail(builder.createTargetMachine());
  }
  return *machine;
}

std::unique_ptr<llvm::Module> empty_module(llvm::LLVMContext& context, const std::string& name,
                                           const llvm::TargetMachine& machine) {
  auto module = std::make_unique<llvm::Module>(name, context);
  module->setDataLayout(machine.createDataLayout());
  module->setTargetTriple(machine.getTargetTriple().str());
  return module;
}

std::unique_ptr<llvm::Module> make_module(llvm::LLVMContext& context, const loop::Function& function,
                                          const CpuTarget& target) {
  auto module = empty_module(context, "kernel", machine_for(target));
  llvm::Function* kernel = translate(function, *module);
  kernel->setDoesNotThrow();
  kernel->addFnAttr("no-builtins");
  kernel->addFnAttr("prefer-vector-width", cat(8 * target.vector_bytes));
  kernel->addFnAttr("min-legal-vector-width", cat(8 * target.vector_bytes));
  return module;
}

std::string listing_of(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream out(text);
  out << module;
  {
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, out, nullptr, llvm::CodeGenFileType::AssemblyFile);
    passes.run(module);
  }
  return text.str().str();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] CompileFunction toposc_compile_kernel;
extern "C" [[gnu::visibility("default")]] ObjectFunction toposc_write_object;

void toposc_compile_kernel(const loop::Function& function, const CpuTarget& target, KernelCode& code,
                           std::string* listing) {
  llvm::LLVMContext context;
  llvm::TargetMachine& machine = machine_for(target);
  if (listing != nullptr) *listing = listing_of(*make_module(context, function, target), machine);
  code =
      link_flat(*llvm::cantFail(llvm::orc::SimpleCompiler(machine)(*make_module(context, function, target))));
}

void toposc_write_object(const ObjectSource& source, const CpuTarget& target,
                         const std::function<void(std::string_view)>& write) {
  // What calls the kernels is long and straight: optimising it would take seconds and save nothing.
  const auto machine = llvm::cantFail(
      machine_builder(target).setCodeGenOptLevel(llvm::CodeGenOptLevel::None).createTargetMachine());
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = empty_module(context, source.prefix, *machine);
  define_object(source, *module);
  write(llvm::cantFail(llvm::orc::SimpleCompiler(*machine)(*module))->getBuffer());
}

}  // namespace toposc::cpu
