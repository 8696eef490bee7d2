#include "vulkan/spirv.h"

#include <algorithm>
#include <cstring>

#include "vulkan/arithmetic.h"

namespace toposc::vulkan {
namespace {

using loop::Instruction;
using loop::Memory;
using loop::Opcode;

DType stored_dtype(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }

class ShaderWriter {
 public:
  explicit ShaderWriter(const loop::Function& function)
      : function_(function),
        ids_(function.instructions.size()),
        exchanges_(std::ranges::count(function.instructions, Opcode::Exchange, &Instruction::opcode) != 0) {}

  Words write() && {
    declare_push_constants();
    declare_memories();
    for (const loop::Type type : function_.variables) {
      variables_.push_back(module_.variable(spv::StorageClassFunction, module_.type(type.dtype)));
    }
    if (function_.wave != 0) module_.specialization_constant(static_cast<uint32_t>(function_.wave));
    thread_ = exchanges_ ? thread_by_subgroup() : built_in(spv::BuiltInLocalInvocationIndex);
    write(function_.body);
    return std::move(module_).finish(function_.workgroup_size);
  }

 private:
  enum Member : uint8_t {
    kCounters = PushConstants::kAddressCount,
    kFirstTask = kCounters + kDeepestLoop,
    kZero,
    kMemberCount
  };

  void declare_push_constants() {
    Words members(kMemberCount, module_.type(DType::U32));
    std::fill_n(members.begin(), kCounters, module_.type(DType::U64));
    const Id block = module_.type(spv::OpTypeStruct, members);
    module_.decorate(block, spv::DecorationBlock);
    for (uint32_t member = 0, offset = 0; member < kMemberCount; offset += member++ < kCounters ? 8 : 4) {
      module_.decorate_member(block, member, offset);
    }
    push_constants_ = module_.variable(spv::StorageClassPushConstant, block);
  }

  Id pushed(int64_t member) {
    const Id type = module_.type(member < kCounters ? DType::U64 : DType::U32);
    const Id place = module_.value(spv::OpAccessChain, module_.pointer(spv::StorageClassPushConstant, type),
                                   {push_constants_, module_.word(member)});
    return module_.value(spv::OpLoad, type, {place});
  }

  Id shared_array(DType dtype, int64_t count) {
    return module_.variable(spv::StorageClassWorkgroup,
                            module_.type(spv::OpTypeArray, {module_.type(dtype), module_.word(count)}));
  }

  void declare_memories() {
    const auto direct = static_cast<int64_t>(PushConstants::direct_count(
        std::ranges::count(function_.memories, Memory::Kind::Argument, &Memory::kind)));
    for (const Memory& memory : function_.memories) {
      ensure(memory.kind != Memory::Kind::Private, "a shader has no private arrays");
      const int64_t number = std::ssize(memories_);
      if (memory.kind == Memory::Kind::Shared) {
        memories_.push_back(shared_array(stored_dtype(memory.dtype), memory.count));
      } else if (number < direct) {
        memories_.push_back(pushed(number));
      } else {
        const Id entry = device_pointer(pushed(direct), DType::U64, number - direct);
        memories_.push_back(module_.value(spv::OpLoad, DType::U64, {entry, spv::MemoryAccessAlignedMask, 8}));
      }
    }
  }

  Id built_in(spv::BuiltIn which) { return module_.built_in(which, module_.type(DType::U32)); }
  Id on_words(spv::Op op, const Words& operands) { return module_.value(op, DType::U32, operands); }
  Id as_index(Id word) { return translate_cast(module_, word, DType::U32, function_.index_dtype); }
  Id integer(DType dtype, int64_t value) { return module_.constant(Scalar::integer(dtype, value)); }

  // Nothing says that a subgroup's invocations have consecutive local indices, so threads are renumbered.
  Id thread_by_subgroup() {
    module_.require(spv::CapabilityGroupNonUniform);
    const Id first =
        on_words(spv::OpIMul, {built_in(spv::BuiltInSubgroupId), built_in(spv::BuiltInSubgroupSize)});
    return on_words(spv::OpIAdd, {first, built_in(spv::BuiltInSubgroupLocalInvocationId)});
  }

  Id task() {
    const Id group = module_.built_in(spv::BuiltInWorkgroupId,
                                      module_.type(spv::OpTypeVector, {module_.type(DType::U32), 3}));
    return as_index(
        on_words(spv::OpIAdd, {on_words(spv::OpCompositeExtract, {group, 0}), pushed(kFirstTask)}));
  }

  // Addresses are summed in 64 bits here, since a driver may compute an access chain in 32.
  Id device_pointer(Id address, DType dtype, int64_t offset) {
    const Id sum =
        module_.value(spv::OpIAdd, DType::U64, {address, integer(DType::U64, offset * size_of(dtype))});
    return module_.value(spv::OpConvertUToPtr,
                         module_.pointer(spv::StorageClassPhysicalStorageBuffer, module_.type(dtype)), {sum});
  }

  Id shared_pointer(Id array, DType dtype, Id index) {
    return module_.value(spv::OpAccessChain, module_.pointer(spv::StorageClassWorkgroup, module_.type(dtype)),
                         {array, index});
  }

  // The pointer that a load or a store uses, and then its memory operands.
  Words access(const Instruction& instruction) {
    const Memory& memory = function_.memories[instruction.memory];
    const DType dtype = stored_dtype(memory.dtype);
    const DType index_dtype = dtype_of(instruction.operands[0]);
    const Id index = ids_[instruction.operands[0]];
    const Id base = memories_[instruction.memory];
    if (memory.kind == Memory::Kind::Shared) {
      const Id sum =
          module_.value(spv::OpIAdd, index_dtype, {index, integer(index_dtype, instruction.immediate)});
      return {shared_pointer(base, dtype, sum)};
    }
    const auto size = static_cast<uint32_t>(size_of(dtype));
    if (size == 1) module_.require(spv::CapabilityStorageBuffer8BitAccess);
    if (size == 2) module_.require(spv::CapabilityStorageBuffer16BitAccess);
    const Id wide = translate_cast(module_, index, index_dtype, DType::I64);
    const Id bytes = module_.value(spv::OpIMul, DType::U64, {wide, integer(DType::U64, size)});
    return {
        device_pointer(module_.value(spv::OpIAdd, DType::U64, {base, bytes}), dtype, instruction.immediate),
        spv::MemoryAccessAlignedMask, size};
  }

  DType dtype_of(loop::Value value) const { return function_.instructions[value].type.dtype; }

  void write(const loop::Block& block) {
    for (const loop::Value value : block) ids_[value] = write(value, function_.instructions[value]);
  }

  Id write(loop::Value self, const Instruction& instruction) {
    ensure(instruction.type.lanes == 1, "a shader's values are scalars");
    const DType dtype = instruction.type.dtype;
    const auto operand = [&](size_t i) { return ids_[instruction.operands[i]]; };
    switch (instruction.opcode) {
      case Opcode::Constant:
        return module_.constant(Scalar::from_bits(dtype, instruction.immediate));
      case Opcode::Task:
        return task();
      case Opcode::Thread:
        return as_index(thread_);
      case Opcode::Counter:
        return as_index(pushed(kCounters + instruction.immediate));
      case Opcode::Apply:
        return apply(instruction);
      case Opcode::Load:
        return translate_cast(module_, module_.value(spv::OpLoad, stored_dtype(dtype), access(instruction)),
                              stored_dtype(dtype), dtype);
      case Opcode::Store: {
        Words operands = access(instruction);
        operands.insert(operands.begin() + 1,
                        translate_cast(module_, operand(1), dtype, stored_dtype(dtype)));
        module_.statement(spv::OpStore, operands);
        return 0;
      }
      case Opcode::Get:
        return module_.value(spv::OpLoad, dtype, {variables_[instruction.immediate]});
      case Opcode::Set:
        module_.statement(spv::OpStore, {variables_[instruction.immediate], operand(0)});
        return 0;
      case Opcode::For:
        write_loop(self, instruction);
        return 0;
      case Opcode::If:
        branch(operand(0), [&] { write(instruction.blocks[0]); }, [&] { write(instruction.blocks[1]); });
        return 0;
      case Opcode::Barrier:
        barrier();
        return 0;
      case Opcode::Exchange:
        return exchange(operand(0), dtype, module_.word(instruction.immediate));
      default:
        throw std::logic_error("a shader has no vector instructions");
    }
  }

  Id apply(const Instruction& instruction) {
    const ScalarOp op = instruction.op;
    const bool is_arithmetic = (op >= ScalarOp::Add && op <= ScalarOp::Div) || op == ScalarOp::MulAdd;
    std::vector<Operand> operands;
    for (const loop::Value value : instruction.operands) {
      const Instruction& source = function_.instructions[value];
      Operand& operand = operands.emplace_back(Operand{ids_[value], source.type.dtype});
      if (source.opcode != Opcode::Constant) continue;
      operand.constant = Scalar::from_bits(operand.dtype, source.immediate);
      if (is_arithmetic && is_float(operand.dtype) && source.immediate == 0) {
        operand.id = translate_cast(module_, pushed(kZero), DType::U32, operand.dtype);
      }
    }
    return translate_op(module_, op, instruction.type.dtype, operands);
  }

  void write_loop(loop::Value self, const Instruction& instruction) {
    const DType dtype = instruction.type.dtype;
    const Id counter = module_.variable(spv::StorageClassFunction, module_.type(dtype));
    const Id header = module_.new_id();
    const Id body = module_.new_id();
    const Id next = module_.new_id();
    const Id after = module_.new_id();
    module_.statement(spv::OpStore, {counter, ids_[instruction.operands[0]]});
    module_.statement(spv::OpBranch, {header});
    module_.start_block(header);
    ids_[self] = module_.value(spv::OpLoad, dtype, {counter});
    const Id goes_on =
        module_.value(spv::OpSLessThan, DType::Bool, {ids_[self], ids_[instruction.operands[1]]});
    module_.statement(spv::OpLoopMerge, {after, next, spv::LoopControlMaskNone});
    module_.statement(spv::OpBranchConditional, {goes_on, body, after});
    module_.start_block(body);
    write(instruction.blocks[0]);
    module_.statement(spv::OpBranch, {next});
    module_.start_block(next);
    module_.statement(spv::OpStore,
                      {counter, module_.value(spv::OpIAdd, dtype, {ids_[self], integer(dtype, 1)})});
    module_.statement(spv::OpBranch, {header});
    module_.start_block(after);
  }

  void branch(Id condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
    const std::array labels = {module_.new_id(), module_.new_id()};
    const Id after = module_.new_id();
    module_.statement(spv::OpSelectionMerge, {after, spv::SelectionControlMaskNone});
    module_.statement(spv::OpBranchConditional, {condition, labels[0], labels[1]});
    for (const Id label : labels) {
      module_.start_block(label);
      (label == labels[0] ? then : otherwise)();
      module_.statement(spv::OpBranch, {after});
    }
    module_.start_block(after);
  }

  void barrier() {
    const Id workgroup = module_.word(spv::ScopeWorkgroup);
    const Id semantics =
        module_.word(spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask);
    module_.statement(spv::OpControlBarrier, {workgroup, workgroup, semantics});
  }

  // Values travel as 32-bit words, the one type that every device can shuffle.
  Id exchange(Id value, DType dtype, Id distance) {
    if (size_of(dtype) < 4) {
      const Id word = exchange_word(translate_cast(module_, value, dtype, DType::U32), distance);
      return translate_cast(module_, word, DType::U32, dtype);
    }
    if (size_of(dtype) == 4) {
      const Id word = exchange_word(translate_bitcast(module_, value, dtype, DType::U32), distance);
      return translate_bitcast(module_, word, DType::U32, dtype);
    }
    const Id pair_type = module_.type(spv::OpTypeVector, {module_.type(DType::U32), 2});
    const Id pair = module_.value(spv::OpBitcast, pair_type, {value});
    Words halves;
    for (const uint32_t half : {0, 1}) {
      halves.push_back(exchange_word(on_words(spv::OpCompositeExtract, {pair, half}), distance));
    }
    return module_.value(spv::OpBitcast, dtype,
                         {module_.value(spv::OpCompositeConstruct, pair_type, halves)});
  }

  // By a shuffle within a subgroup, and else through shared memory. The driver knows which, and drops the
  // other.
  Id exchange_word(Id word, Id distance) {
    module_.require(spv::CapabilityGroupNonUniformShuffle);
    if (mailboxes_ == 0) mailboxes_ = shared_array(DType::U32, function_.workgroup_size);
    const Id result = module_.variable(spv::StorageClassFunction, module_.type(DType::U32));
    const auto shuffle = [&] {
      const Id other =
          on_words(spv::OpGroupNonUniformShuffleXor, {module_.word(spv::ScopeSubgroup), word, distance});
      module_.statement(spv::OpStore, {result, other});
    };
    const auto share = [&] {
      module_.statement(spv::OpStore, {shared_pointer(mailboxes_, DType::U32, thread_), word});
      barrier();
      const Id other =
          shared_pointer(mailboxes_, DType::U32, on_words(spv::OpBitwiseXor, {thread_, distance}));
      module_.statement(spv::OpStore, {result, on_words(spv::OpLoad, {other})});
      barrier();
    };
    branch(module_.value(spv::OpULessThan, DType::Bool, {distance, built_in(spv::BuiltInSubgroupSize)}),
           shuffle, share);
    return on_words(spv::OpLoad, {result});
  }

  const loop::Function& function_;
  Module module_;
  std::vector<Id> ids_;       // By loop::Value.
  std::vector<Id> memories_;  // An argument's address, or a shared array.
  std::vector<Id> variables_;
  bool exchanges_;
  Id push_constants_ = 0;
  Id thread_ = 0;
  Id mailboxes_ = 0;
};

}  // namespace

KernelCode to_spirv(const loop::Function& function) {
  const Words words = ShaderWriter(function).write();
  KernelCode code = {std::vector<uint8_t>(4 * words.size())};
  std::memcpy(code.bytes.data(), words.data(), code.bytes.size());
  return code;
}

// The wave is the module's one specialization constant.
ShaderTraits traits_of(const KernelCode& shader) {
  Words words(shader.bytes.size() / 4);
  std::memcpy(words.data(), shader.bytes.data(), 4 * words.size());
  ShaderTraits traits;
  for (size_t at = Module::kHeaderWords; at + 3 < words.size();
       at += std::max(words[at] >> spv::WordCountShift, 1U)) {
    const uint32_t op = words[at] & spv::OpCodeMask;
    if (op == spv::OpFunction) break;
    if (op == spv::OpCapability) traits.capabilities.push_back(words[at + 1]);
    if (op == spv::OpSpecConstant) traits.wave = words[at + 3];
  }
  return traits;
}

}  // namespace toposc::vulkan
