// A shader's push constants, buffers and shared memory, and every instruction that touches them.
#pragma once

#include "vulkan/module.h"
#include "vulkan/runs.h"
#include "vulkan/spirv.h"

namespace toposc::vulkan {

class Memories {
 public:
  // Of PushConstants.
  enum Member : uint8_t {
    kCounters = PushConstants::kAddressCount,
    kFirstTask = kCounters + kDeepestLoop,
    kZero,
    kMemberCount
  };

  // `ids` holds each value of the function once it has been written.
  Memories(Module& module, const loop::Function& function, const std::vector<Id>& ids);

  Id pushed(int64_t member);
  Id load(loop::Value self);
  void store(loop::Value self);
  Id pair(loop::Value low, loop::Value high);
  Id load_matrix(const loop::Instruction& instruction);
  void store_matrix(const loop::Instruction& instruction);
  void barrier();
  // Leaves a word for the workgroup in this thread's name, and takes the one that another thread has left.
  Id swap(Id word, Id thread, Id other_thread);

  int64_t shared_bytes() const { return shared_bytes_; }

 private:
  void declare_push_constants();
  Id shared_array(Id element_type, int element_bytes, int64_t count);
  Id shared_pointer(Id type, const Words& array_and_indices);
  Id device_pointer(Id address, int64_t offset, Id type);
  Words access(const loop::Instruction& instruction, Id type, uint32_t bytes);
  Words matrix_access(const loop::Instruction& instruction);
  void write_store(Words access, Id value);
  Id load_member(const Run& run, loop::Value self);
  void store_run(const Run& run);
  DType dtype_of(loop::Value value) const { return function_.instructions[value].type.dtype; }

  Module& module_;
  const loop::Function& function_;
  const std::vector<Id>& ids_;
  std::unordered_map<loop::Value, Run> runs_;
  std::vector<Id> bases_;  // An argument's address, or a shared array.
  // For each member of a run that has been loaded, the word that holds it and its place in the run.
  std::unordered_map<loop::Value, std::pair<Id, int>> words_;
  Id push_constants_ = 0;
  Id mailboxes_ = 0;
  int64_t shared_bytes_ = 0;
};

}  // namespace toposc::vulkan
