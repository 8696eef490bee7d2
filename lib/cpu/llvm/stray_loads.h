// Keeps loads that may stray inside their memory, with no masks, which are slow before AVX-512. A kernel
// copies the two ends of such a memory to its stack, between pads:
//
//   [ pad | first elements | last elements | pad ]
//
// Loads that lie close together share one test of their address, and read that copy when it fails.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "loop/ir.h"

namespace toposc::cpu {

class StrayLoads {
 public:
  StrayLoads(const loop::Function& function, llvm::IRBuilder<>& builder);

  // At the kernel's entry, given the address of each memory.
  void enter(const std::vector<llvm::Value*>& memories);
  // Where the load reads. This may start a new basic block.
  llvm::Value* address(loop::Value load, llvm::Value* index);

 private:
  // Loads of one block that differ only in their constant offsets, which lie in [first, end).
  struct Group {
    int64_t first = 0;
    int64_t end = 0;
    llvm::Value* start = nullptr;
  };
  struct Ends {
    int64_t width = 0;  // Of each of the four parts, in elements.
    llvm::Value* base = nullptr;
    llvm::Value* copy = nullptr;
  };

  void find_groups(const loop::Block& block);
  llvm::Value* element(int memory, llvm::Value* base, llvm::Value* index);
  llvm::Value* clamp(llvm::Value* index, int64_t least, int64_t most);
  void copy_ends(int memory);
  llvm::Value* start_of(int memory, llvm::Value* first, int64_t length);

  const loop::Function& function_;
  llvm::IRBuilder<>& builder_;
  std::vector<Group> groups_;
  std::unordered_map<loop::Value, size_t> group_of_;
  std::vector<Ends> ends_;  // By memory.
};

}  // namespace toposc::cpu
