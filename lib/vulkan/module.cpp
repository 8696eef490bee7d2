#include "vulkan/module.h"

#include <cstring>

namespace toposc::vulkan {
namespace {

// From 1.6 on, a subgroup's size may vary within a pipeline.
constexpr uint32_t kSpirv15 = 0x10500;

Words with_text(Words words, std::string_view text) {
  const size_t start = words.size();
  words.resize(start + (text.size() / 4) + 1);
  std::memcpy(&words[start], text.data(), text.size());
  return words;
}

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Module::Module()
    : glsl_(new_id()),
      capabilities_{spv::CapabilityShader, spv::CapabilityPhysicalStorageBufferAddresses,
                    spv::CapabilitySignedZeroInfNanPreserve, spv::CapabilityVulkanMemoryModel} {}

void Module::append(Words& section, spv::Op op, const Words& operands) {
  section.push_back((static_cast<uint32_t>(operands.size() + 1) << spv::WordCountShift) | op);
  section.insert(section.end(), operands.begin(), operands.end());
}

void Module::decorate(Id target, spv::Decoration decoration, const Words& operands) {
  append(decorations_, spv::OpDecorate, joined({target, decoration}, operands));
}

void Module::decorate_member(Id structure, uint32_t member, uint32_t offset) {
  append(decorations_, spv::OpMemberDecorate, {structure, member, spv::DecorationOffset, offset});
}

Id Module::type(spv::Op op, const Words& operands) {
  Id& id = declared_[joined({op}, operands)];
  if (id == 0) {
    id = new_id();
    append(declarations_, op, joined({id}, operands));
  }
  return id;
}

Id Module::type(DType dtype) {
  if (dtype == DType::Bool) return type(spv::OpTypeBool);
  const uint32_t width = 8 * size_of(dtype);
  if (dtype == DType::F64) require(spv::CapabilityFloat64);
  if (dtype == DType::F32 || dtype == DType::F64) return type(spv::OpTypeFloat, {width});
  if (width == 8) require(spv::CapabilityInt8);
  if (width == 16) require(spv::CapabilityInt16);
  if (width == 64) require(spv::CapabilityInt64);
  return type(spv::OpTypeInt, {width, 0});
}

Id Module::matrix(const MatrixShape& shape, loop::MatrixRole role) {
  using enum loop::MatrixRole;
  constexpr uint32_t kBFloat16Encoding = 0;
  require(kCapabilityMatrices);
  Id element = type(DType::F32);
  if (role != Sum && shape.dtype == DType::F16) {
    require(spv::CapabilityFloat16);
    element = type(spv::OpTypeFloat, {16});
  } else if (role != Sum) {
    capabilities_.insert({kCapabilityBFloat16, kCapabilityBFloat16Matrices});
    element = type(spv::OpTypeFloat, {16, kBFloat16Encoding});
  }
  return type(kOpTypeMatrix,
              {element, word(spv::ScopeSubgroup), word(role == Right ? shape.depth : shape.rows),
               word(role == Left ? shape.depth : shape.columns),
               word(static_cast<int>(role) - static_cast<int>(Left))});
}

Id Module::constant(Scalar value) {
  spv::Op op = spv::OpConstant;
  Words literal = {static_cast<uint32_t>(value.bits())};
  if (size_of(value.dtype()) == 8) literal.push_back(static_cast<uint32_t>(value.bits() >> 32));
  if (value.dtype() == DType::Bool) {
    op = value.bits() != 0 ? spv::OpConstantTrue : spv::OpConstantFalse;
    literal.clear();
  }
  return constant(op, type(value.dtype()), literal);
}

Id Module::constant(spv::Op op, Id result_type, const Words& literal) {
  Id& id = declared_[joined({op, result_type}, literal)];
  if (id == 0) {
    id = new_id();
    append(declarations_, op, joined({result_type, id}, literal));
  }
  return id;
}

Id Module::built_in(spv::BuiltIn which, Id value_type) {
  Id& input = built_ins_[which];
  if (input == 0) {
    input = variable(spv::StorageClassInput, value_type);
    decorate(input, spv::DecorationBuiltIn, {which});
  }
  return value(spv::OpLoad, value_type, {input});
}

Id Module::specialization_constant(uint32_t value) {
  const Id result_type = type(DType::U32);
  const Id id = new_id();
  append(declarations_, spv::OpSpecConstant, {result_type, id, value});
  return id;
}

Id Module::variable(spv::StorageClass storage, Id pointee) {
  const Id result_type = pointer(storage, pointee);
  const Id id = new_id();
  const bool is_local = storage == spv::StorageClassFunction;
  append(is_local ? locals_ : declarations_, spv::OpVariable, {result_type, id, storage});
  if (!is_local) globals_.push_back(id);
  return id;
}

Id Module::value(spv::Op op, Id result_type, Words operands) {
  const Id id = new_id();
  operands.insert(operands.begin(), {result_type, id});
  statement(op, operands);
  return id;
}

Id Module::extended(uint32_t glsl_op, DType dtype, Words operands) {
  operands.insert(operands.begin(), {glsl_, glsl_op});
  return value(spv::OpExtInst, dtype, operands);
}

Words Module::finish(int workgroup_size) && {
  const Id nothing = type(spv::OpTypeVoid);
  const Id signature = type(spv::OpTypeFunction, {nothing});
  const Id main = new_id();
  const Id entry = new_id();
  Words words = {spv::MagicNumber, kSpirv15, 0, next_id_, 0};
  for (const spv::Capability capability : capabilities_) append(words, spv::OpCapability, {capability});
  if (capabilities_.contains(kCapabilityMatrices))
    append(words, spv::OpExtension, with_text({}, "SPV_KHR_cooperative_matrix"));
  if (capabilities_.contains(kCapabilityBFloat16))
    append(words, spv::OpExtension, with_text({}, "SPV_KHR_bfloat16"));
  append(words, spv::OpExtInstImport, with_text({glsl_}, "GLSL.std.450"));
  append(words, spv::OpMemoryModel, {spv::AddressingModelPhysicalStorageBuffer64, spv::MemoryModelVulkan});
  append(words, spv::OpEntryPoint, joined(with_text({spv::ExecutionModelGLCompute, main}, "main"), globals_));
  append(words, spv::OpExecutionMode,
         {main, spv::ExecutionModeLocalSize, static_cast<uint32_t>(workgroup_size), 1, 1});
  append(words, spv::OpExecutionMode, {main, spv::ExecutionModeSignedZeroInfNanPreserve, 32});
  if (capabilities_.contains(spv::CapabilityFloat64)) {
    append(words, spv::OpExecutionMode, {main, spv::ExecutionModeSignedZeroInfNanPreserve, 64});
  }
  words = joined(joined(std::move(words), decorations_), declarations_);
  append(words, spv::OpFunction, {nothing, main, spv::FunctionControlMaskNone, signature});
  append(words, spv::OpLabel, {entry});
  words = joined(joined(std::move(words), locals_), code_);
  append(words, spv::OpReturn, {});
  append(words, spv::OpFunctionEnd, {});
  return words;
}

}  // namespace toposc::vulkan
