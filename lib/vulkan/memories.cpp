// Shared memory of u32s is declared as vectors of four, so that a run is sure to be one instruction.
#include "vulkan/memories.h"

#include <algorithm>

#include "vulkan/arithmetic.h"

namespace toposc::vulkan {
namespace {

using loop::Instruction;
using loop::Memory;

// Without it, no barrier orders an access.
constexpr uint32_t kSeenByOthers = spv::MemoryAccessNonPrivatePointerMask;

DType stored_dtype(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }

}  // namespace

Memories::Memories(Module& module, const loop::Function& function, const std::vector<Id>& ids)
    : module_(module), function_(function), ids_(ids), runs_(find_runs(function)) {
  declare_push_constants();
  const auto direct = static_cast<int64_t>(PushConstants::direct_count(
      std::ranges::count(function_.memories, Memory::Kind::Argument, &Memory::kind)));
  for (const Memory& memory : function_.memories) {
    ensure(memory.kind != Memory::Kind::Private, "a shader has no private arrays");
    const int64_t number = std::ssize(bases_);
    if (memory.kind == Memory::Kind::Shared) {
      bases_.push_back(
          memory.dtype == DType::U32
              ? shared_array(module_.words(4), 16, ceil_div(memory.count, 4))
              : shared_array(module_.type(stored_dtype(memory.dtype)), size_of(memory.dtype), memory.count));
    } else if (number < direct) {
      bases_.push_back(pushed(number));
    } else {
      const Id entry = device_pointer(pushed(direct), 8 * (number - direct), module_.type(DType::U64));
      bases_.push_back(module_.value(spv::OpLoad, DType::U64, {entry, spv::MemoryAccessAlignedMask, 8}));
    }
  }
}

void Memories::declare_push_constants() {
  Words members(kMemberCount, module_.type(DType::U32));
  std::fill_n(members.begin(), kCounters, module_.type(DType::U64));
  const Id block = module_.type(spv::OpTypeStruct, members);
  module_.decorate(block, spv::DecorationBlock);
  for (uint32_t member = 0, offset = 0; member < kMemberCount; offset += member++ < kCounters ? 8 : 4) {
    module_.decorate_member(block, member, offset);
  }
  push_constants_ = module_.variable(spv::StorageClassPushConstant, block);
}

Id Memories::pushed(int64_t member) {
  const Id type = module_.type(member < kCounters ? DType::U64 : DType::U32);
  const Id place = module_.value(spv::OpAccessChain, module_.pointer(spv::StorageClassPushConstant, type),
                                 {push_constants_, module_.word(member)});
  return module_.value(spv::OpLoad, type, {place});
}

Id Memories::shared_array(Id element_type, int element_bytes, int64_t count) {
  shared_bytes_ += element_bytes * count;
  return module_.variable(spv::StorageClassWorkgroup,
                          module_.type(spv::OpTypeArray, {element_type, module_.word(count)}));
}

Id Memories::shared_pointer(Id type, const Words& array_and_indices) {
  return module_.value(spv::OpAccessChain, module_.pointer(spv::StorageClassWorkgroup, type),
                       array_and_indices);
}

// Addresses are summed in 64 bits here, since a driver may compute an access chain in 32.
Id Memories::device_pointer(Id address, int64_t offset, Id type) {
  const Id sum = module_.value(spv::OpIAdd, DType::U64,
                               {address, module_.constant(Scalar::integer(DType::U64, offset))});
  return module_.value(spv::OpConvertUToPtr, module_.pointer(spv::StorageClassPhysicalStorageBuffer, type),
                       {sum});
}

// The pointer that a load or a store uses, and then its memory operands. The instruction's offset is added
// last, so that it can be part of the device's instruction.
Words Memories::access(const Instruction& instruction, Id type, uint32_t bytes) {
  const Memory& memory = function_.memories[instruction.memory];
  const loop::Value index = instruction.operands[0];
  const int64_t offset = instruction.immediate;
  const Id base = bases_[instruction.memory];
  if (memory.kind == Memory::Kind::Shared) {
    const auto with = [&](spv::Op op, Id a, int64_t b) {
      return module_.value(op, DType::U32, {a, module_.word(b)});
    };
    const Id narrow = translate_cast(module_, ids_[index], dtype_of(index), DType::U32);
    if (memory.dtype != DType::U32)
      return {shared_pointer(type, {base, with(spv::OpIAdd, narrow, offset)}), kSeenByOthers};
    const Id place = with(spv::OpIAdd, narrow, offset % 4);
    Words chain = {base, with(spv::OpIAdd, with(spv::OpShiftRightLogical, place, 2), offset / 4)};
    if (bytes == 4) chain.push_back(with(spv::OpBitwiseAnd, place, 3));
    return {shared_pointer(type, chain), kSeenByOthers};
  }
  if (bytes == 1) module_.require(spv::CapabilityStorageBuffer8BitAccess);
  if (bytes == 2) module_.require(spv::CapabilityStorageBuffer16BitAccess);
  const int size = size_of(memory.dtype);
  const Id wide = translate_cast(module_, ids_[index], dtype_of(index), DType::I64);
  const Id distance =
      module_.value(spv::OpIMul, DType::U64, {wide, module_.constant(Scalar::integer(DType::U64, size))});
  return {device_pointer(module_.value(spv::OpIAdd, DType::U64, {base, distance}), offset * size, type),
          spv::MemoryAccessAlignedMask | (memory.is_exchanged ? kSeenByOthers : 0), bytes};
}

Id Memories::load(loop::Value self) {
  if (const auto run = runs_.find(self); run != runs_.end()) return load_member(run->second, self);
  const DType stored = stored_dtype(dtype_of(self));
  const Words place = access(function_.instructions[self], module_.type(stored), size_of(stored));
  return translate_cast(module_, module_.value(spv::OpLoad, stored, place), stored, dtype_of(self));
}

Id Memories::load_member(const Run& run, loop::Value self) {
  const DType dtype = dtype_of(self);
  const int size = size_of(dtype);
  if (self == run.leader) {
    const int bytes = size * static_cast<int>(run.members.size());
    const Id type = module_.words(bytes / 4);
    const Id whole =
        module_.value(spv::OpLoad, type, access(function_.instructions[run.members[0]], type, bytes));
    Id word = 0;
    for (int i = 0; i < run.members.size(); ++i) {
      if (i * size % 4 == 0)
        word =
            module_.value(spv::OpCompositeExtract, DType::U32, {whole, static_cast<uint32_t>(i * size / 4)});
      words_[run.members[i]] = {word, i};
    }
  }
  const auto [word, place] = words_.at(self);
  if (size == 4) return translate_bitcast(module_, word, DType::U32, dtype);
  const Id shifted =
      module_.value(spv::OpShiftRightLogical, DType::U32, {word, module_.word(place % 2 * 16)});
  return translate_cast(module_, shifted, DType::U32, DType::U16);
}

Id Memories::pair(loop::Value low, loop::Value high) {
  if (words_.contains(low) && words_.contains(high) && words_[low].first == words_[high].first &&
      words_[low].second < words_[high].second)
    return words_[low].first;
  const auto wide = [&](loop::Value half) {
    return translate_cast(module_, ids_[half], DType::U16, DType::U32);
  };
  const Id upper = module_.value(spv::OpShiftLeftLogical, DType::U32, {wide(high), module_.word(16)});
  return module_.value(spv::OpBitwiseOr, DType::U32, {wide(low), upper});
}

void Memories::write_store(Words access, Id value) {
  access.insert(access.begin() + 1, value);
  module_.statement(spv::OpStore, access);
}

void Memories::store(loop::Value self) {
  if (const auto run = runs_.find(self); run != runs_.end()) {
    if (self == run->second.leader) store_run(run->second);
    return;
  }
  const Instruction& instruction = function_.instructions[self];
  const DType stored = stored_dtype(dtype_of(self));
  const Id value = translate_cast(module_, ids_[instruction.operands[1]], dtype_of(self), stored);
  write_store(access(instruction, module_.type(stored), size_of(stored)), value);
}

void Memories::store_run(const Run& run) {
  const DType dtype = dtype_of(run.leader);
  const auto stored = [&](size_t i) { return function_.instructions[run.members[i]].operands[1]; };
  Words words;
  for (size_t i = 0; i < run.members.size(); i += 4 / size_of(dtype)) {
    words.push_back(size_of(dtype) == 4 ? translate_bitcast(module_, ids_[stored(i)], dtype, DType::U32)
                                        : pair(stored(i), stored(i + 1)));
  }
  const auto count = static_cast<int>(words.size());
  const Id whole = module_.value(spv::OpCompositeConstruct, module_.words(count), words);
  write_store(access(function_.instructions[run.members[0]], module_.words(count), 4 * count), whole);
}

// The pointer, the layout, the distance between lines in vectors, and the memory operands.
Words Memories::matrix_access(const Instruction& instruction) {
  return {access(instruction, module_.words(4), kBufferAlignment)[0], module_.word(instruction.pattern[1]),
          module_.word(instruction.pattern[0] / 4), kSeenByOthers};
}

Id Memories::load_matrix(const Instruction& instruction) {
  return module_.value(kOpLoadMatrix, module_.matrix(function_.matrices, instruction.type.role),
                       matrix_access(instruction));
}

void Memories::store_matrix(const Instruction& instruction) {
  Words operands = matrix_access(instruction);
  operands.insert(operands.begin() + 1, ids_[instruction.operands[1]]);
  module_.statement(kOpStoreMatrix, operands);
}

void Memories::barrier() {
  uint32_t semantics = spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsMakeAvailableMask |
                       spv::MemorySemanticsMakeVisibleMask | spv::MemorySemanticsWorkgroupMemoryMask;
  if (std::ranges::any_of(function_.memories, &Memory::is_exchanged))
    semantics |= spv::MemorySemanticsUniformMemoryMask;
  const Id workgroup = module_.word(spv::ScopeWorkgroup);
  module_.statement(spv::OpControlBarrier, {workgroup, workgroup, module_.word(semantics)});
}

Id Memories::swap(Id word, Id thread, Id other_thread) {
  const Id type = module_.type(DType::U32);
  if (mailboxes_ == 0) mailboxes_ = shared_array(type, 4, function_.workgroup_size);
  write_store({shared_pointer(type, {mailboxes_, thread}), kSeenByOthers}, word);
  barrier();
  const Id other =
      module_.value(spv::OpLoad, type, {shared_pointer(type, {mailboxes_, other_thread}), kSeenByOthers});
  barrier();
  return other;
}

}  // namespace toposc::vulkan
