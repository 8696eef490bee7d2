#include "cpu/llvm/stray_loads.h"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>

#include "cpu/llvm/moves.h"

namespace toposc::cpu {
namespace {

// A wider group takes fewer tests, and more copying at each call.
constexpr int64_t kWidestGroupBytes = 256;

}  // namespace

StrayLoads::StrayLoads(const loop::Function& function, llvm::IRBuilder<>& builder)
    : function_(function), builder_(builder), ends_(function.memories.size()) {
  find_groups(function.body);
}

void StrayLoads::find_groups(const loop::Block& block) {
  std::vector<std::tuple<int, loop::Value, int64_t, loop::Value>> loads;
  for (const loop::Value value : block) {
    const loop::Instruction& instruction = function_.instructions[value];
    for (const loop::Block& inner : instruction.blocks) find_groups(inner);
    if (instruction.strays && function_.instructions[instruction.operands[0]].type.lanes == 1)
      loads.emplace_back(instruction.memory, instruction.operands[0], instruction.immediate, value);
  }
  std::sort(loads.begin(), loads.end());
  std::pair<int, loop::Value> family = {-1, loop::kNoValue};
  for (const auto& [memory, index, offset, value] : loads) {
    const loop::Memory& source = function_.memories[memory];
    const int64_t end = offset + function_.instructions[value].type.lanes;
    // A store may come between two loads of written memory, so each has its own test.
    const bool joins = family == std::pair(memory, index) && !source.written &&
                       (end - groups_.back().first) * size_of(source.dtype) <= kWidestGroupBytes;
    if (!joins) groups_.push_back({offset, end});
    family = {memory, index};
    Group& group = groups_.back();
    group.end = std::max(group.end, end);
    group_of_[value] = groups_.size() - 1;
    ends_[memory].width = std::max(ends_[memory].width, group.end - group.first);
  }
}

void StrayLoads::enter(const std::vector<llvm::Value*>& memories) {
  for (int memory = 0; memory < std::ssize(ends_); ++memory) {
    Ends& ends = ends_[memory];
    ends.base = memories[memory];
    if (ends.width == 0) continue;
    const int64_t bytes = 4 * ends.width * size_of(function_.memories[memory].dtype);
    llvm::AllocaInst* copy = builder_.CreateAlloca(builder_.getInt8Ty(), builder_.getInt64(bytes));
    copy->setAlignment(llvm::Align(16));
    ends.copy = copy;
    // What a stack holds may be subnormal as floats, and so slow to compute with.
    move_bytes(builder_, copy, nullptr, bytes);
    if (!function_.memories[memory].written) copy_ends(memory);
  }
}

llvm::Value* StrayLoads::element(int memory, llvm::Value* base, llvm::Value* index) {
  return builder_.CreateGEP(builder_.getIntNTy(8 * size_of(function_.memories[memory].dtype)), base, index);
}

llvm::Value* StrayLoads::clamp(llvm::Value* index, int64_t least, int64_t most) {
  const auto bound = [&](int64_t value) { return llvm::ConstantInt::getSigned(index->getType(), value); };
  return builder_.CreateBinaryIntrinsic(
      llvm::Intrinsic::smin, builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, index, bound(least)),
      bound(most));
}

void StrayLoads::copy_ends(int memory) {
  const loop::Memory& source = function_.memories[memory];
  const Ends& ends = ends_[memory];
  const auto copy = [&](int64_t to, int64_t from, int64_t count) {
    move_bytes(builder_, element(memory, ends.copy, builder_.getInt64(to)),
               element(memory, ends.base, builder_.getInt64(from)), count * size_of(source.dtype));
  };
  const int64_t head = std::min(source.count, ends.width);
  const int64_t tail = std::min(source.count - head, ends.width);
  copy(ends.width, 0, head);
  copy(ends.width + head, source.count - tail, tail);
}

// The address of `length` elements from `first` on: in the memory if all of them are, and else in the copy.
llvm::Value* StrayLoads::start_of(int memory, llvm::Value* first, int64_t length) {
  const loop::Memory& source = function_.memories[memory];
  const Ends& ends = ends_[memory];
  llvm::BasicBlock* inside = builder_.GetInsertBlock();
  llvm::BasicBlock* outside = llvm::BasicBlock::Create(builder_.getContext(), "", inside->getParent());
  llvm::BasicBlock* after = llvm::BasicBlock::Create(builder_.getContext(), "", inside->getParent());
  llvm::Value* direct = element(memory, ends.base, first);
  llvm::Value* fits =
      builder_.CreateICmpULT(first, builder_.getInt64(std::max<int64_t>(source.count - length + 1, 0)));
  builder_.CreateCondBr(fits, after, outside,
                        llvm::MDBuilder(builder_.getContext()).createLikelyBranchWeights());

  builder_.SetInsertPoint(outside);
  if (source.written) copy_ends(memory);
  const int64_t left_out = std::max<int64_t>(source.count - (2 * ends.width), 0);
  llvm::Value* shift = builder_.CreateSelect(builder_.CreateIsNeg(first), builder_.getInt64(ends.width),
                                             builder_.getInt64(ends.width - left_out));
  llvm::Value* copied =
      element(memory, ends.copy, builder_.CreateAdd(clamp(first, -ends.width, source.count), shift));
  builder_.CreateBr(after);

  builder_.SetInsertPoint(after);
  llvm::PHINode* start = builder_.CreatePHI(builder_.getPtrTy(), 2);
  start->addIncoming(direct, inside);
  start->addIncoming(copied, outside);
  return start;
}

llvm::Value* StrayLoads::address(loop::Value load, llvm::Value* index) {
  const loop::Instruction& instruction = function_.instructions[load];
  const int memory = instruction.memory;
  const auto shifted = [&](int64_t offset) {
    return builder_.CreateAdd(index, llvm::ConstantInt::getSigned(index->getType(), offset));
  };
  if (index->getType()->isVectorTy()) {
    const int64_t largest_index = llvm::maxIntN(index->getType()->getScalarSizeInBits());
    const int64_t last = std::min(function_.memories[memory].count - 1, largest_index);
    return element(memory, ends_[memory].base, clamp(shifted(instruction.immediate), 0, last));
  }
  Group& group = groups_[group_of_.at(load)];
  if (group.start == nullptr) group.start = start_of(memory, shifted(group.first), group.end - group.first);
  return element(memory, group.start, builder_.getInt64(instruction.immediate - group.first));
}

}  // namespace toposc::cpu
