// Writes loop IR that needs no optimiser after it: a pure instruction is folded if its operands are
// constants, shared if it was made before, and placed in the outermost loop where its operands exist.
#pragma once

#include <functional>
#include <unordered_map>

#include "loop/ir.h"

namespace toposc::loop {

class Builder {
 public:
  explicit Builder(DType index_dtype);

  int add_memory(Memory memory);
  const Memory& memory(int id) const { return function_.memories[id]; }
  int add_variable(Type type);
  Type type_of(Value value) const { return function_.instructions[value].type; }
  DType index_dtype() const { return function_.index_dtype; }
  std::optional<Scalar> constant_of(Value value) const;

  Value constant(Scalar value, int lanes = 1);
  Value index(int64_t value) { return constant(Scalar::integer(index_dtype(), value)); }
  Value task() { return pure({.opcode = Opcode::Task, .type = {index_dtype()}}); }
  Value thread() { return pure({.opcode = Opcode::Thread, .type = {index_dtype()}}); }
  Value counter(int depth) {
    return pure({.opcode = Opcode::Counter, .type = {index_dtype()}, .immediate = depth});
  }

  // Scalar operands are splatted to the width of the others.
  Value apply(ScalarOp op, std::vector<Value> operands);
  Value cast(Value value, DType dtype) { return convert(ScalarOp::Cast, value, dtype); }
  Value bitcast(Value value, DType dtype) { return convert(ScalarOp::Bitcast, value, dtype); }
  // `op` with a constant of the value's dtype on the right.
  Value apply(ScalarOp op, Value value, int64_t right);
  Value add(Value a, Value b) { return apply(ScalarOp::Add, {a, b}); }
  Value select(Value condition, Value a, Value b) { return apply(ScalarOp::Select, {condition, a, b}); }

  Value splat(Value value, int lanes);
  Value lane_numbers(DType dtype, int lanes) {
    return pure({.opcode = Opcode::Lanes, .type = {dtype, lanes}});
  }
  Value shuffle(Value a, Value b, std::vector<int> pattern);
  Value pair(Value low, Value high) {
    return pure({.opcode = Opcode::Pair, .type = {DType::U32}, .operands = {low, high}});
  }

  // A load from memory that is never written counts as pure, but stays inside the `when` that guards it.
  Value load(int memory, Value index, int64_t offset = 0, int lanes = 1, bool strays = false);
  void store(int memory, Value index, int64_t offset, Value value, Value mask = kNoValue);
  void prefetch(int memory, Value index, int64_t offset);
  Value get(int variable);
  void set(int variable, Value value);
  void barrier() { append({.opcode = Opcode::Barrier}); }
  Value exchange(Value value, int distance);
  // For the instructions on matrices, which are neither folded nor moved.
  Value append(Instruction instruction);

  void repeat(Value begin, Value end, const std::function<void(Value)>& body);
  void repeat(int64_t count, const std::function<void(Value)>& body) { repeat(index(0), index(count), body); }
  void when(Value condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});

  // Runs `body`, which must only compute and load, and orders what it adds by depth, so that independent
  // chains of arithmetic alternate instead of each waiting out its own latency.
  void interleave(const std::function<void()>& body);

  Function finish(int workgroup_size = 1) &&;

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };
  struct Scope {
    Block block;
    std::unordered_map<Instruction, Value, Hash> known;
    size_t guard_depth = 0;  // Of the innermost `when` at or around this scope.
  };

  Value convert(ScalarOp op, Value value, DType dtype);
  Value fold(const Instruction& instruction);
  Value create(Instruction instruction, size_t depth);
  Value pure(Instruction instruction, size_t least_depth = 0);
  Block nested(bool guarded, const std::function<void()>& body);

  Function function_;
  std::vector<Scope> scopes_;
  std::vector<size_t> depths_;  // Of each value's scope.
};

}  // namespace toposc::loop
