#include "vulkan/spirv.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "vulkan/arithmetic.h"
#include "vulkan/memories.h"

namespace toposc::vulkan {
namespace {

using loop::Instruction;
using loop::Opcode;

// A module keeps these as its specialization constants, which nothing in it uses.
void for_each_trait(ShaderTraits& traits, const auto& visit) {
  MatrixShape& shape = traits.matrices;
  std::apply([&](auto&... each) { (visit(each), ...); },
             std::tie(traits.wave, traits.workgroup_size, shape.dtype, shape.rows, shape.columns, shape.depth,
                      traits.subgroup_size, traits.shared_bytes));
}

class ShaderWriter {
 public:
  explicit ShaderWriter(const loop::Function& function)
      : function_(function), ids_(function.instructions.size()), memories_(module_, function, ids_) {}

  Words write() && {
    for (const loop::Type type : function_.variables)
      variables_.push_back(module_.variable(spv::StorageClassFunction, type_of(type)));
    const bool uses_subgroups =
        function_.matrices.rows != 0 ||
        std::ranges::count(function_.instructions, Opcode::Exchange, &Instruction::opcode) != 0;
    thread_ = uses_subgroups ? thread_by_subgroup() : built_in(spv::BuiltInLocalInvocationIndex);
    write(function_.body);
    ShaderTraits traits = {{},
                           function_.wave,
                           function_.workgroup_size,
                           function_.matrices,
                           function_.subgroup_size,
                           memories_.shared_bytes()};
    for_each_trait(traits,
                   [&](auto trait) { module_.specialization_constant(static_cast<uint32_t>(trait)); });
    return std::move(module_).finish(function_.workgroup_size);
  }

 private:
  Id type_of(loop::Type type) {
    return type.role == loop::MatrixRole::None ? module_.type(type.dtype)
                                               : module_.matrix(function_.matrices, type.role);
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
    const Id group = module_.built_in(spv::BuiltInWorkgroupId, module_.words(3));
    return as_index(on_words(spv::OpIAdd, {on_words(spv::OpCompositeExtract, {group, 0}),
                                           memories_.pushed(Memories::kFirstTask)}));
  }

  void write(const loop::Block& block) {
    for (const loop::Value value : block) ids_[value] = write(value, function_.instructions[value]);
  }

  Id write(loop::Value self, const Instruction& instruction) {
    ensure(instruction.type.lanes == 1, "a shader's values are scalars");
    const DType dtype = instruction.type.dtype;
    const auto operand = [&](size_t i) { return ids_[instruction.operands[i]]; };
    switch (instruction.opcode) {
      case Opcode::Constant:
        return constant(instruction);
      case Opcode::Task:
        return task();
      case Opcode::Thread:
        return as_index(thread_);
      case Opcode::Counter:
        return as_index(memories_.pushed(Memories::kCounters + instruction.immediate));
      case Opcode::Apply:
        return apply(instruction);
      case Opcode::Load:
        return memories_.load(self);
      case Opcode::Store:
        memories_.store(self);
        return 0;
      case Opcode::Pair:
        return memories_.pair(instruction.operands[0], instruction.operands[1]);
      case Opcode::LoadMatrix:
        return memories_.load_matrix(instruction);
      case Opcode::StoreMatrix:
        memories_.store_matrix(instruction);
        return 0;
      case Opcode::MultiplyMatrices:
        return module_.value(kOpMultiplyMatrices, type_of(instruction.type),
                             {operand(0), operand(1), operand(2)});
      case Opcode::Get:
        return module_.value(spv::OpLoad, type_of(instruction.type), {variables_[instruction.immediate]});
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
        memories_.barrier();
        return 0;
      case Opcode::Exchange:
        return exchange(operand(0), dtype, module_.word(instruction.immediate));
      default:
        throw std::logic_error("a shader has no vector instructions");
    }
  }

  Id constant(const Instruction& instruction) {
    const Scalar value = Scalar::from_bits(instruction.type.dtype, instruction.immediate);
    return instruction.type.role == loop::MatrixRole::None ? module_.constant(value)
                                                           : module_.filled(type_of(instruction.type), value);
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
        operand.id = translate_cast(module_, memories_.pushed(Memories::kZero), DType::U32, operand.dtype);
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
    const Id pair_type = module_.words(2);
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
    const Id result = module_.variable(spv::StorageClassFunction, module_.type(DType::U32));
    const auto shuffle = [&] {
      const Id other =
          on_words(spv::OpGroupNonUniformShuffleXor, {module_.word(spv::ScopeSubgroup), word, distance});
      module_.statement(spv::OpStore, {result, other});
    };
    const auto share = [&] {
      const Id other = memories_.swap(word, thread_, on_words(spv::OpBitwiseXor, {thread_, distance}));
      module_.statement(spv::OpStore, {result, other});
    };
    branch(module_.value(spv::OpULessThan, DType::Bool, {distance, built_in(spv::BuiltInSubgroupSize)}),
           shuffle, share);
    return on_words(spv::OpLoad, {result});
  }

  const loop::Function& function_;
  Module module_;
  std::vector<Id> ids_;  // By loop::Value.
  Memories memories_;
  std::vector<Id> variables_;
  Id thread_ = 0;
};

}  // namespace

KernelCode to_spirv(const loop::Function& function) {
  const Words words = ShaderWriter(function).write();
  KernelCode code = {std::vector<uint8_t>(4 * words.size())};
  std::memcpy(code.bytes.data(), words.data(), code.bytes.size());
  return code;
}

ShaderTraits traits_of(const KernelCode& shader) {
  Words words(shader.bytes.size() / 4);
  std::memcpy(words.data(), shader.bytes.data(), 4 * words.size());
  ShaderTraits traits;
  Words constants;
  for (size_t at = Module::kHeaderWords; at + 3 < words.size();
       at += std::max(words[at] >> spv::WordCountShift, 1U)) {
    const uint32_t op = words[at] & spv::OpCodeMask;
    if (op == spv::OpFunction) break;
    if (op == spv::OpCapability) traits.capabilities.push_back(words[at + 1]);
    if (op == spv::OpSpecConstant) constants.push_back(words[at + 3]);
  }
  size_t next = 0;
  for_each_trait(traits, [&]<typename T>(T& trait) { trait = static_cast<T>(constants.at(next++)); });
  return traits;
}

}  // namespace toposc::vulkan
