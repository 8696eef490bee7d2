// Keeps loads that may stray inside their memory, with no masks, which are slow before AVX-512. A kernel
// copies the two ends of such a memory to its stack, between pads:
//
//   [ pad | first elements | last elements | pad ]
//
// Loads that lie close together share one test of their address, and read that copy when it fails. An
// innermost block has a second version with no such tests, for whenever all of its loads are inside.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <optional>
#include <span>
#include <unordered_map>

#include "loop/ir.h"

namespace toposc::cpu {

class StrayLoads {
 public:
  // `values` holds the latest translation of each instruction.
  StrayLoads(const loop::Function& function, llvm::IRBuilder<>& builder,
             const std::vector<llvm::Value*>& values);

  // At the kernel's entry, given the address of each memory.
  void enter(const std::vector<llvm::Value*>& memories);
  // Has `translate` emit the block, once or twice.
  void around(const loop::Block& block, const std::function<void(const loop::Block&)>& translate);
  // Where a load reads, or null if that is its plain address. This may start a new basic block.
  llvm::Value* address(loop::Value load);

 private:
  // Loads of one block that differ only in their constant offsets, which lie in [first, end).
  struct Group {
    int memory = 0;
    loop::Value index = loop::kNoValue;
    int64_t first = 0;
    int64_t end = 0;
    llvm::Value* start = nullptr;
    bool is_inside = false;
  };
  struct Ends {
    int64_t width = 0;  // Of each of the four parts, in elements.
    llvm::Value* base = nullptr;
    llvm::Value* copy = nullptr;
  };

  void find_groups(const loop::Block& block);
  std::optional<loop::Block> index_arithmetic(std::span<const Group> groups, const loop::Block& block) const;
  llvm::Value* fits(const Group& group);
  llvm::Value* element(int memory, llvm::Value* base, llvm::Value* index);
  llvm::Value* clamp(llvm::Value* index, int64_t least, int64_t most);
  void copy_ends(int memory);
  llvm::Value* start_of(const Group& group);

  const loop::Function& function_;
  llvm::IRBuilder<>& builder_;
  const std::vector<llvm::Value*>& values_;
  std::vector<Group> groups_;
  std::unordered_map<loop::Value, size_t> group_of_;
  std::unordered_map<const loop::Block*, std::pair<size_t, size_t>> groups_in_;  // The first, and the end.
  std::vector<Ends> ends_;                                                       // By memory.
};

}  // namespace toposc::cpu
