#include "cpu/llvm/translate.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "base/error.h"
#include "cpu/llvm/scalar_ops.h"
#include "cpu/llvm/stray_loads.h"

namespace toposc::cpu {
namespace {

using loop::Instruction;
using loop::Opcode;

class Translator {
 public:
  Translator(const loop::Function& source, llvm::Module& module)
      : source_(source),
        context_(module.getContext()),
        builder_(context_),
        values_(source.instructions.size()),
        strays_(source, builder_, values_) {
    auto* signature = llvm::FunctionType::get(
        builder_.getVoidTy(), {builder_.getPtrTy(), builder_.getInt64Ty(), builder_.getPtrTy()}, false);
    function_ = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, "kernel", module);
  }

  llvm::Function* run() {
    builder_.SetInsertPoint(new_block());
    for (const loop::Memory& memory : source_.memories) memories_.push_back(declare(memory));
    for (const loop::Type type : source_.variables)
      variables_.push_back(builder_.CreateAlloca(llvm_type(context_, type)));
    strays_.enter(memories_);
    translate_block(source_.body);
    builder_.CreateRetVoid();
    llvm::DominatorTree dominators(*function_);
    llvm::PromoteMemToReg(variables_, dominators);
    return function_;
  }

 private:
  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(context_, "", function_); }
  llvm::Type* stored_type(loop::Type type) {
    return llvm_type(context_, {type.dtype == DType::Bool ? DType::U8 : type.dtype, type.lanes});
  }

  llvm::Value* element(llvm::Type* type, unsigned argument, uint64_t index) {
    return builder_.CreateLoad(type, builder_.CreateConstGEP1_64(type, function_->getArg(argument), index));
  }

  llvm::Value* declare(const loop::Memory& memory) {
    if (memory.kind == loop::Memory::Kind::Argument) return element(builder_.getPtrTy(), 0, memories_.size());
    llvm::AllocaInst* array =
        builder_.CreateAlloca(stored_type({memory.dtype}), builder_.getInt64(memory.count));
    array->setAlignment(llvm::Align(64));
    return array;
  }

  void translate_block(const loop::Block& block) {
    strays_.around(block, [&](const loop::Block& part) {
      for (const loop::Value value : part)
        values_[value] = translate_instruction(value, source_.instructions[value]);
    });
  }

  llvm::Value* translate_instruction(loop::Value value, const Instruction& instruction) {
    llvm::SmallVector<llvm::Value*, 3> operands;
    for (const loop::Value operand : instruction.operands) operands.push_back(values_[operand]);
    llvm::Type* type = llvm_type(context_, instruction.type);
    switch (instruction.opcode) {
      case Opcode::Constant:
        return builder_.CreateBitCast(
            llvm::ConstantInt::get(type->getWithNewType(builder_.getIntNTy(type->getScalarSizeInBits())),
                                   instruction.immediate),
            type);
      case Opcode::Task:
        return function_->getArg(1);
      case Opcode::Counter:
        return element(type, 2, instruction.immediate);
      case Opcode::Apply:
        return apply(builder_, instruction.op, source_.instructions[instruction.operands.back()].type.dtype,
                     instruction.type, operands);
      case Opcode::Splat:
        return builder_.CreateVectorSplat(instruction.type.lanes, operands[0]);
      case Opcode::Lanes:
        return builder_.CreateStepVector(type);
      case Opcode::Shuffle:
        if (instruction.pattern.size() == 1)
          return builder_.CreateExtractElement(operands[0], instruction.pattern[0]);
        return builder_.CreateShuffleVector(operands[0], operands[1], instruction.pattern);
      case Opcode::Load:
        return load(value, instruction, operands[0]);
      case Opcode::Store:
        return store(instruction, operands);
      case Opcode::Prefetch: {
        llvm::Value* into_second_level = builder_.getInt32(2);
        return builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder_.getPtrTy()},
                                        {address(instruction, operands[0]), builder_.getInt32(0),
                                         into_second_level, builder_.getInt32(1)});
      }
      case Opcode::Get:
        return builder_.CreateLoad(type, variables_[instruction.immediate]);
      case Opcode::Set:
        return builder_.CreateStore(operands[0], variables_[instruction.immediate]);
      case Opcode::For:
        return repeat(value, instruction.blocks[0], operands[0], operands[1]);
      case Opcode::If:
        return branch(instruction, operands[0]);
      default:
        throw std::logic_error("a CPU kernel has no workgroups");
    }
  }

  llvm::Value* address(const Instruction& instruction, llvm::Value* index) {
    llvm::Type* type = stored_type({source_.memories[instruction.memory].dtype});
    llvm::Value* base = memories_[instruction.memory];
    // A gather wants one scalar base; a plain access wants its constant last, as a displacement.
    if (index->getType()->isVectorTy())
      return builder_.CreateGEP(type, builder_.CreateConstGEP1_64(type, base, instruction.immediate), index);
    return builder_.CreateConstGEP1_64(type, builder_.CreateGEP(type, base, index), instruction.immediate);
  }

  llvm::Value* load(loop::Value id, const Instruction& instruction, llvm::Value* index) {
    const llvm::Align alignment(size_of(instruction.type.dtype));
    llvm::Type* type = stored_type(instruction.type);
    llvm::Value* pointer = instruction.strays ? strays_.address(id) : nullptr;
    if (pointer == nullptr) pointer = address(instruction, index);
    llvm::Value* value =
        index->getType()->isVectorTy()
            ? static_cast<llvm::Value*>(builder_.CreateMaskedGather(type, pointer, alignment))
            : builder_.CreateAlignedLoad(type, pointer, alignment);
    return instruction.type.dtype == DType::Bool ? builder_.CreateIsNotNull(value) : value;
  }

  llvm::Value* store(const Instruction& instruction, llvm::ArrayRef<llvm::Value*> operands) {
    const llvm::Align alignment(size_of(instruction.type.dtype));
    llvm::Value* pointer = address(instruction, operands[0]);
    llvm::Value* value = instruction.type.dtype == DType::Bool
                             ? builder_.CreateZExt(operands[1], stored_type(instruction.type))
                             : operands[1];
    llvm::Value* mask = operands.size() > 2 ? operands[2] : nullptr;
    if (operands[0]->getType()->isVectorTy())
      return builder_.CreateMaskedScatter(value, pointer, alignment, mask);
    if (mask != nullptr) return builder_.CreateMaskedStore(value, pointer, alignment, mask);
    return builder_.CreateAlignedStore(value, pointer, alignment);
  }

  llvm::Value* repeat(loop::Value value, const loop::Block& block, llvm::Value* begin, llvm::Value* end) {
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    llvm::Value* runs = builder_.CreateICmpSLT(begin, end);
    if (runs == builder_.getTrue()) {
      builder_.CreateBr(body);
    } else {
      builder_.CreateCondBr(runs, body, after);
    }
    builder_.SetInsertPoint(body);
    llvm::PHINode* counter = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    counter->addIncoming(begin, before);
    values_[value] = counter;
    translate_block(block);
    llvm::Value* next = builder_.CreateNSWAdd(counter, builder_.getInt64(1));
    counter->addIncoming(next, builder_.GetInsertBlock());
    builder_.CreateCondBr(builder_.CreateICmpNE(next, end), body, after);
    builder_.SetInsertPoint(after);
    return counter;
  }

  llvm::Value* branch(const Instruction& instruction, llvm::Value* condition) {
    const std::array arms = {new_block(), new_block()};
    llvm::BasicBlock* after = new_block();
    builder_.CreateCondBr(condition, arms[0], arms[1]);
    for (size_t arm = 0; arm < arms.size(); ++arm) {
      builder_.SetInsertPoint(arms[arm]);
      translate_block(instruction.blocks[arm]);
      builder_.CreateBr(after);
    }
    builder_.SetInsertPoint(after);
    return nullptr;
  }

  const loop::Function& source_;
  llvm::LLVMContext& context_;
  llvm::IRBuilder<> builder_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::Value*> values_;
  StrayLoads strays_;
  std::vector<llvm::Value*> memories_;
  std::vector<llvm::AllocaInst*> variables_;
};

}  // namespace

llvm::Function* translate(const loop::Function& function, llvm::Module& module) {
  return Translator(function, module).run();
}

}  // namespace toposc::cpu
