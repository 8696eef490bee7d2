#include "cpu/llvm/stray_loads.h"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <unordered_set>

#include "cpu/llvm/moves.h"

namespace toposc::cpu {
namespace {

// A wider group takes fewer tests, and more copying at each call.
constexpr int64_t kWidestGroupBytes = 256;

bool has_loop(const loop::Function& function, const loop::Block& block) {
  return std::ranges::any_of(block, [&](loop::Value value) {
    const loop::Instruction& instruction = function.instructions[value];
    return instruction.opcode == loop::Opcode::For ||
           std::ranges::any_of(instruction.blocks,
                               [&](const loop::Block& arm) { return has_loop(function, arm); });
  });
}

llvm::BasicBlock* new_block(llvm::IRBuilder<>& builder) {
  return llvm::BasicBlock::Create(builder.getContext(), "", builder.GetInsertBlock()->getParent());
}

void branch_mostly_to(llvm::IRBuilder<>& builder, llvm::Value* condition, llvm::BasicBlock* usual,
                      llvm::BasicBlock* rare) {
  builder.CreateCondBr(condition, usual, rare,
                       llvm::MDBuilder(builder.getContext()).createLikelyBranchWeights());
}

}  // namespace

StrayLoads::StrayLoads(const loop::Function& function, llvm::IRBuilder<>& builder,
                       const std::vector<llvm::Value*>& values)
    : function_(function), builder_(builder), values_(values), ends_(function.memories.size()) {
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
  const size_t first_group = groups_.size();
  for (const auto& [memory, index, offset, value] : loads) {
    const loop::Memory& source = function_.memories[memory];
    const int64_t end = offset + function_.instructions[value].type.lanes;
    // A store may come between two loads of written memory, so each has its own test.
    const bool joins = groups_.size() > first_group && groups_.back().memory == memory &&
                       groups_.back().index == index && !source.written &&
                       (end - groups_.back().first) * size_of(source.dtype) <= kWidestGroupBytes;
    if (!joins) groups_.push_back({memory, index, offset, end});
    Group& group = groups_.back();
    group.end = std::max(group.end, end);
    group_of_[value] = groups_.size() - 1;
    ends_[memory].width = std::max(ends_[memory].width, group.end - group.first);
  }
  groups_in_[&block] = {first_group, groups_.size()};
}

// The block's instructions that the groups' indices need, if these can run ahead of the others.
std::optional<loop::Block> StrayLoads::index_arithmetic(std::span<const Group> groups,
                                                        const loop::Block& block) const {
  std::unordered_set<loop::Value> needed;
  for (const Group& group : groups) needed.insert(group.index);
  loop::Block arithmetic;
  for (auto value = block.rbegin(); value != block.rend(); ++value) {
    if (!needed.contains(*value)) continue;
    const loop::Instruction& instruction = function_.instructions[*value];
    if (instruction.opcode != loop::Opcode::Apply) return std::nullopt;
    needed.insert(instruction.operands.begin(), instruction.operands.end());
    arithmetic.push_back(*value);
  }
  std::ranges::reverse(arithmetic);
  return arithmetic;
}

llvm::Value* StrayLoads::fits(const Group& group) {
  const int64_t places = function_.memories[group.memory].count - (group.end - group.first) + 1;
  return builder_.CreateICmpULT(builder_.CreateAdd(values_[group.index], builder_.getInt64(group.first)),
                                builder_.getInt64(std::max<int64_t>(places, 0)));
}

void StrayLoads::around(const loop::Block& block, const std::function<void(const loop::Block&)>& translate) {
  const auto [first, end] = groups_in_.at(&block);
  const std::span groups = std::span(groups_).subspan(first, end - first);
  const auto translate_as = [&](bool is_inside) {
    for (Group& group : groups) std::tie(group.start, group.is_inside) = std::pair(nullptr, is_inside);
    translate(block);
  };
  const std::optional<loop::Block> ahead =
      groups.empty() || has_loop(function_, block) ? std::nullopt : index_arithmetic(groups, block);
  if (!ahead) return translate_as(false);

  translate(*ahead);
  llvm::BasicBlock* careful = new_block(builder_);
  llvm::BasicBlock* after = new_block(builder_);
  for (auto next = groups.begin(); next != groups.end();) {
    Group hull = *next;
    for (; next != groups.end() && next->memory == hull.memory && next->index == hull.index; ++next)
      hull.end = std::max(hull.end, next->end);
    llvm::BasicBlock* inside = new_block(builder_);
    branch_mostly_to(builder_, fits(hull), inside, careful);
    builder_.SetInsertPoint(inside);
  }
  translate_as(true);
  builder_.CreateBr(after);
  builder_.SetInsertPoint(careful);
  translate_as(false);
  builder_.CreateBr(after);
  builder_.SetInsertPoint(after);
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

// The address of the group's first element: in the memory if all of them are, and else in the copy.
llvm::Value* StrayLoads::start_of(const Group& group) {
  const int memory = group.memory;
  const loop::Memory& source = function_.memories[memory];
  const Ends& ends = ends_[memory];
  llvm::BasicBlock* inside = builder_.GetInsertBlock();
  llvm::BasicBlock* outside = new_block(builder_);
  llvm::BasicBlock* after = new_block(builder_);
  llvm::Value* first = builder_.CreateAdd(values_[group.index], builder_.getInt64(group.first));
  llvm::Value* direct = element(memory, ends.base, first);
  branch_mostly_to(builder_, fits(group), after, outside);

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

llvm::Value* StrayLoads::address(loop::Value load) {
  const loop::Instruction& instruction = function_.instructions[load];
  const int memory = instruction.memory;
  llvm::Value* index = values_[instruction.operands[0]];
  if (index->getType()->isVectorTy()) {
    const int64_t largest_index = llvm::maxIntN(index->getType()->getScalarSizeInBits());
    const int64_t last = std::min(function_.memories[memory].count - 1, largest_index);
    llvm::Value* offset = llvm::ConstantInt::getSigned(index->getType(), instruction.immediate);
    return element(memory, ends_[memory].base, clamp(builder_.CreateAdd(index, offset), 0, last));
  }
  Group& group = groups_[group_of_.at(load)];
  if (group.is_inside) return nullptr;
  if (group.start == nullptr) group.start = start_of(group);
  return element(memory, group.start, builder_.getInt64(instruction.immediate - group.first));
}

}  // namespace toposc::cpu
