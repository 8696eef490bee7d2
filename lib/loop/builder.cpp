#include "loop/builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace toposc::loop {
namespace {

bool has_effect(Opcode opcode) {
  return opcode == Opcode::Store || opcode == Opcode::Prefetch || opcode == Opcode::StoreMatrix ||
         (opcode >= Opcode::Set && opcode <= Opcode::Barrier);
}

// Walks backwards, so that each instruction is judged after all that could use it.
void remove_unused(Function& function, Block& block, std::vector<bool>& used) {
  for (auto value = block.rbegin(); value != block.rend(); ++value) {
    Instruction& instruction = function.instructions[*value];
    if (has_effect(instruction.opcode)) used[*value] = true;
    if (!used[*value]) continue;
    for (Block& inner : instruction.blocks) remove_unused(function, inner, used);
    for (const Value operand : instruction.operands) used[operand] = true;
  }
  std::erase_if(block, [&](Value value) { return !used[value]; });
}

}  // namespace

size_t Builder::Hash::operator()(const Instruction& instruction) const {
  Hasher hash;
  hash.add(instruction.opcode, instruction.op, instruction.type.dtype, instruction.immediate,
           instruction.memory);
  for (const Value operand : instruction.operands) hash.add(operand);
  return hash.value();
}

Builder::Builder(DType index_dtype) : scopes_(1) { function_.index_dtype = index_dtype; }

int Builder::add_memory(Memory memory) {
  function_.memories.push_back(memory);
  return static_cast<int>(function_.memories.size()) - 1;
}

int Builder::add_variable(Type type) {
  function_.variables.push_back(type);
  return static_cast<int>(function_.variables.size()) - 1;
}

std::optional<Scalar> Builder::constant_of(Value value) const {
  const Instruction& instruction = function_.instructions[value];
  if (instruction.opcode != Opcode::Constant) return std::nullopt;
  return Scalar::from_bits(instruction.type.dtype, instruction.immediate);
}

Value Builder::constant(Scalar value, int lanes) {
  return pure({.opcode = Opcode::Constant,
               .type = {value.dtype(), lanes},
               .immediate = static_cast<int64_t>(value.bits())});
}

Value Builder::apply(ScalarOp op, std::vector<Value> operands) {
  Type type = {is_comparison(op) ? DType::Bool : type_of(operands.back()).dtype};
  for (const Value operand : operands) type.lanes = std::max(type.lanes, type_of(operand).lanes);
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_condition = op == ScalarOp::Select && i == 0;
    ensure(is_condition || type_of(operands[i]).dtype == type_of(operands.back()).dtype,
           "operands share a dtype");
    operands[i] = splat(operands[i], type.lanes);
  }
  return fold({.opcode = Opcode::Apply, .type = type, .operands = std::move(operands), .op = op});
}

Value Builder::apply(ScalarOp op, Value value, int64_t right) {
  return apply(op, {value, constant(Scalar::integer(type_of(value).dtype, right))});
}

Value Builder::convert(ScalarOp op, Value value, DType dtype) {
  if (type_of(value).dtype == dtype) return value;
  return fold(
      {.opcode = Opcode::Apply, .type = {dtype, type_of(value).lanes}, .operands = {value}, .op = op});
}

Value Builder::fold(const Instruction& instruction) {
  const std::vector<Value>& operands = instruction.operands;
  const ScalarOp op = instruction.op;
  std::vector<Scalar> constants;
  for (const Value operand : operands) {
    if (const auto known = constant_of(operand)) constants.push_back(*known);
  }
  if (constants.size() == operands.size()) {
    return constant(evaluate(op, instruction.type.dtype, constants), instruction.type.lanes);
  }
  const auto first = constant_of(operands.front());
  if (op == ScalarOp::Select && first) return operands[first->bits() != 0 ? 1 : 2];
  if (operands.size() == 2 && !constants.empty() && !is_float(constants[0].dtype())) {
    const Value other = operands[first ? 1 : 0];
    const bool has_identity =
        op == ScalarOp::Add || op == ScalarOp::Mul || op == ScalarOp::And || op == ScalarOp::Or;
    if (has_identity && constants[0] == identity_of(op, constants[0].dtype())) return other;
    if (op == ScalarOp::Div && !first && constants[0].bits() == 1) return other;
  }
  return pure(instruction);
}

Value Builder::splat(Value value, int lanes) {
  const Type type = type_of(value);
  if (type.lanes == lanes) return value;
  ensure(type.lanes == 1, "only a scalar is splatted");
  if (const auto known = constant_of(value)) return constant(*known, lanes);
  return pure({.opcode = Opcode::Splat, .type = {type.dtype, lanes}, .operands = {value}});
}

Value Builder::shuffle(Value a, Value b, std::vector<int> pattern) {
  const Type type = {type_of(a).dtype, static_cast<int>(pattern.size())};
  return pure({.opcode = Opcode::Shuffle, .type = type, .operands = {a, b}, .pattern = std::move(pattern)});
}

Value Builder::load(int memory, Value index, int64_t offset, int lanes, bool strays) {
  const Memory& source = function_.memories[memory];
  Instruction instruction = {.opcode = Opcode::Load,
                             .type = {source.dtype, std::max(lanes, type_of(index).lanes)},
                             .operands = {index},
                             .immediate = offset,
                             .memory = memory,
                             .strays = strays};
  return source.written ? append(std::move(instruction))
                        : pure(std::move(instruction), scopes_.back().guard_depth);
}

void Builder::store(int memory, Value index, int64_t offset, Value value, Value mask) {
  ensure(function_.memories[memory].written, "a store goes to written memory");
  ensure(function_.memories[memory].dtype == type_of(value).dtype, "a store has its memory's dtype");
  Instruction instruction = {.opcode = Opcode::Store,
                             .type = type_of(value),
                             .operands = {index, value},
                             .immediate = offset,
                             .memory = memory};
  if (mask == kNoValue) {
    append(std::move(instruction));
  } else if (type_of(mask).lanes == 1) {
    when(mask, [&] { append(instruction); });
  } else {
    instruction.operands.push_back(mask);
    append(std::move(instruction));
  }
}

void Builder::prefetch(int memory, Value index, int64_t offset) {
  append({.opcode = Opcode::Prefetch, .operands = {index}, .immediate = offset, .memory = memory});
}

Value Builder::get(int variable) {
  return append({.opcode = Opcode::Get, .type = function_.variables[variable], .immediate = variable});
}

void Builder::set(int variable, Value value) {
  const Type type = function_.variables[variable];
  ensure(type.dtype == type_of(value).dtype, "a variable keeps its dtype");
  append(
      {.opcode = Opcode::Set, .type = type, .operands = {splat(value, type.lanes)}, .immediate = variable});
}

Value Builder::exchange(Value value, int distance) {
  return append(
      {.opcode = Opcode::Exchange, .type = type_of(value), .operands = {value}, .immediate = distance});
}

void Builder::repeat(Value begin, Value end, const std::function<void(Value)>& body) {
  const auto first = constant_of(begin);
  const auto stop = constant_of(end);
  if (first && stop && stop->as_integer() - first->as_integer() <= 1) {
    if (stop->as_integer() > first->as_integer()) body(begin);
    return;
  }
  const Value counter =
      create({.opcode = Opcode::For, .type = {index_dtype()}, .operands = {begin, end}}, scopes_.size());
  Block block = nested(false, [&] { body(counter); });
  function_.instructions[counter].blocks.push_back(std::move(block));
  scopes_.back().block.push_back(counter);
}

void Builder::when(Value condition, const std::function<void()>& then,
                   const std::function<void()>& otherwise) {
  if (const auto known = constant_of(condition)) {
    if (const auto& taken = known->bits() != 0 ? then : otherwise) taken();
    return;
  }
  Instruction instruction = {.opcode = Opcode::If, .operands = {condition}};
  instruction.blocks.push_back(nested(true, then));
  instruction.blocks.push_back(nested(true, otherwise));
  append(std::move(instruction));
}

void Builder::interleave(const std::function<void()>& body) {
  const size_t first = scopes_.back().block.size();
  body();
  const std::span added = std::span(scopes_.back().block).subspan(first);
  std::unordered_map<Value, int> levels;
  for (const Value value : added) {
    int level = 0;
    for (const Value operand : function_.instructions[value].operands)
      level = std::max(level, levels[operand]);
    levels[value] = level + 1;
  }
  std::ranges::sort(added, {}, [&](Value value) { return std::pair(levels[value], value); });
}

Block Builder::nested(bool guarded, const std::function<void()>& body) {
  scopes_.push_back({.guard_depth = guarded ? scopes_.size() : scopes_.back().guard_depth});
  if (body) body();
  Block block = std::move(scopes_.back().block);
  scopes_.pop_back();
  return block;
}

Value Builder::create(Instruction instruction, size_t depth) {
  function_.instructions.push_back(std::move(instruction));
  depths_.push_back(depth);
  return static_cast<Value>(depths_.size()) - 1;
}

Value Builder::append(Instruction instruction) {
  const Value value = create(std::move(instruction), scopes_.size() - 1);
  scopes_.back().block.push_back(value);
  return value;
}

Value Builder::pure(Instruction instruction, size_t least_depth) {
  size_t depth = least_depth;
  for (const Value operand : instruction.operands) depth = std::max(depth, depths_[operand]);
  ensure(depth < scopes_.size(), "a value is used only inside its scope");
  Scope& scope = scopes_[depth];
  const auto [entry, is_new] = scope.known.try_emplace(instruction, kNoValue);
  if (is_new) {
    entry->second = create(std::move(instruction), depth);
    scope.block.push_back(entry->second);
  }
  return entry->second;
}

Function Builder::finish(int workgroup_size) && {
  function_.body = std::move(scopes_.front().block);
  function_.workgroup_size = workgroup_size;
  std::vector<bool> used(function_.instructions.size());
  remove_unused(function_, function_.body, used);
  return std::move(function_);
}

}  // namespace toposc::loop
