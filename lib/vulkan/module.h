// A SPIR-V module of one function, under construction.
#pragma once

#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <vector>

#include "loop/ir.h"

namespace toposc::vulkan {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

// From SPV_KHR_cooperative_matrix and SPV_KHR_bfloat16, which Debian 12's headers predate.
inline constexpr auto kCapabilityMatrices = static_cast<spv::Capability>(6022);
inline constexpr auto kCapabilityBFloat16 = static_cast<spv::Capability>(5116);
inline constexpr auto kCapabilityBFloat16Matrices = static_cast<spv::Capability>(5118);
inline constexpr auto kOpTypeMatrix = static_cast<spv::Op>(4456);
inline constexpr auto kOpLoadMatrix = static_cast<spv::Op>(4457);
inline constexpr auto kOpStoreMatrix = static_cast<spv::Op>(4458);
inline constexpr auto kOpMultiplyMatrices = static_cast<spv::Op>(4459);

// Integers have no sign in their types, only in their instructions, and f16 and bf16 are held as 16 bits.
class Module {
 public:
  static constexpr size_t kHeaderWords = 5;

  Module();

  Id new_id() { return next_id_++; }
  void require(spv::Capability capability) { capabilities_.insert(capability); }
  void decorate(Id target, spv::Decoration decoration, const Words& operands = {});
  void decorate_member(Id structure, uint32_t member, uint32_t offset);

  // Each of these is declared once, however often it is asked for.
  Id type(spv::Op op, const Words& operands = {});
  Id type(DType dtype);
  Id words(int count) { return type(spv::OpTypeVector, {type(DType::U32), static_cast<uint32_t>(count)}); }
  Id matrix(const MatrixShape& shape, loop::MatrixRole role);
  Id pointer(spv::StorageClass storage, Id pointee) { return type(spv::OpTypePointer, {storage, pointee}); }
  Id constant(Scalar value);
  Id filled(Id matrix_type, Scalar value) {
    return constant(spv::OpConstantComposite, matrix_type, {constant(value)});
  }
  Id word(int64_t value) { return constant(Scalar::integer(DType::U32, value)); }
  Id built_in(spv::BuiltIn which, Id value_type);  // Gives its value.

  Id specialization_constant(uint32_t value);
  Id variable(spv::StorageClass storage, Id pointee);

  // These append to the function.
  void statement(spv::Op op, const Words& operands = {}) { append(code_, op, operands); }
  Id value(spv::Op op, Id result_type, Words operands);
  Id value(spv::Op op, DType dtype, const Words& operands) { return value(op, type(dtype), operands); }
  Id extended(uint32_t glsl_op, DType dtype, Words operands);
  void start_block(Id label) { statement(spv::OpLabel, {label}); }

  Words finish(int workgroup_size) &&;

 private:
  static void append(Words& section, spv::Op op, const Words& operands);
  Id constant(spv::Op op, Id result_type, const Words& literal);

  Id next_id_ = 1;
  Id glsl_;
  std::set<spv::Capability> capabilities_;
  std::map<Words, Id> declared_;
  std::map<spv::BuiltIn, Id> built_ins_;
  Words globals_;
  Words decorations_;
  Words declarations_;
  Words locals_;
  Words code_;
};

}  // namespace toposc::vulkan
