// The loop IR: one kernel as structured SSA with explicit lanes and memories. Generators in kernels/ write
// it, and each back end translates it instruction by instruction.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/cpu_target.h"
#include "base/matrix_shape.h"
#include "base/scalar.h"

namespace toposc::loop {

// A matrix is one value of a whole subgroup.
enum class MatrixRole : uint8_t { None, Left, Right, Sum };

struct Type {
  DType dtype = DType::F32;
  int lanes = 1;
  MatrixRole role = MatrixRole::None;
  bool operator==(const Type&) const = default;
};

// An instruction's result, named by its place in Function::instructions.
using Value = int32_t;
inline constexpr Value kNoValue = -1;

enum class Opcode : uint8_t {
  Constant,  // `immediate` holds the bits of every lane.
  Task,      // Which of the launch's tasks, or workgroups, this is.
  Thread,    // Which of its workgroup's invocations this is.
  Counter,   // The iteration of plan loop number `immediate`, counting from the outermost.
  // `op`, lane by lane, with the meaning of base/scalar.h. Never an elementary function, Scale or a float
  // Rem, and on f16 and bf16 only Select, Bitcast and f16's Cast to and from f32: `math::apply` sees to it.
  Apply,
  Splat,    // (scalar)
  Lanes,    // 0, 1, 2, ...
  Shuffle,  // (a, b): lane i is lane `pattern[i]` of a and b joined. With one index, a scalar.
  // (index): consecutive elements of `memory` from index + `immediate`; or, by a vector index, one each.
  Load,
  Store,     // (index, value), addressed as Load is; or (index, value, mask) to write only some lanes.
  Prefetch,  // (index): a hint, harmless at any address.
  Get,       // Reads variable `immediate`.
  Set,       // (value): writes variable `immediate`.
  For,       // (begin, end): runs blocks[0] with its own value as begin, begin + 1, ..., end - 1.
  If,        // (condition): runs blocks[0], or else blocks[1].
  Barrier,   // The workgroup waits, and sees each other's stores.
  Exchange,  // (value): that of invocation Thread ^ `immediate`. The whole workgroup must take part.
  Pair,      // (low, high): the u32 that holds two 16-bit values.
  // (index): a matrix in shared memory of u32s, whose lines start `pattern[0]` words apart. They are its
  // rows, or with `pattern[1]` its columns. The index and the distance are multiples of four.
  LoadMatrix,
  StoreMatrix,       // (index, matrix), addressed as LoadMatrix is.
  MultiplyMatrices,  // (left, right, sum): left * right + sum.
};

using Block = std::vector<Value>;

struct Instruction {
  Opcode opcode = Opcode::Constant;
  Type type;
  std::vector<Value> operands;
  ScalarOp op = ScalarOp::Cast;
  int64_t immediate = 0;
  int memory = 0;
  // Of a Load that may pass its memory's margins. Elements outside the memory are not touched, and have any
  // value.
  bool strays = false;
  std::vector<int> pattern;
  std::vector<Block> blocks;
  bool operator==(const Instruction&) const = default;
};

struct Memory {
  enum class Kind : uint8_t { Argument, Private, Shared };
  Kind kind = Kind::Argument;
  DType dtype = DType::F32;
  int64_t count = 0;
  bool written = false;
  Margins margins;
  bool is_exchanged = false;  // An argument in which threads see each other's stores after a Barrier.
};

struct Function {
  std::vector<Memory> memories;  // Arguments come first, in the launch's order.
  std::vector<Type> variables;
  std::vector<Instruction> instructions;
  Block body;
  DType index_dtype = DType::I64;  // Of Task, Thread, Counter, For and scalar indices.
  int workgroup_size = 1;
  MatrixShape matrices;  // Of all that it has, which are dealt to subgroups of this size.
  int subgroup_size = 0;
  int64_t wave = 0;  // If not 0, tasks run this many at a time, and each wave sees the stores of the last.
};

// Two functions that print the same are the same kernel.
std::string to_string(const Function& function);

}  // namespace toposc::loop
