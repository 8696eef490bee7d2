// The few primitives that every op expands into. The reference interpreter and the tensor level know
// these and nothing else. Operands of a primitive are never broadcast or converted implicitly.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace toposc {

struct Graph;
using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

namespace primitive {

// The value of one of the graph's variables.
struct Source {
  int variable = 0;
};

struct Constant {
  Tensor value;
};

// 0, 1, 2, ... along the only axis, in the node's integer dtype.
struct Iota {};

// Stands for another node: a named op is a Composite of its expansion. Its `inputs` are the op's operands,
// kept for its derivative and for reports; only `result` needs computing.
struct Composite {
  NodeId result = kNoNode;
};

// Elementwise, on operands of the node's shape.
struct Map {
  ScalarOp op;
};

struct Reshape {};

// A strided window onto a base tensor: element i of the window is the base's element j, where
//   j[a] = offsets[a] + the sum of i[k] * axes[k].stride over all k with axes[k].base_axis == a.
// It spells transposes, broadcasts, slices, flips, padding and the sliding windows of a convolution.
struct Window {
  struct Axis {
    int base_axis = -1;  // -1 repeats the base along this axis.
    int64_t stride = 1;
  };
  std::vector<Axis> axes;
  std::vector<int64_t> offsets;
};

// Reads the window of its operand. Elements outside the operand are `fill`, cast to the node's dtype.
struct View {
  Window window;
  Scalar fill;
};

// View's adjoint: the operand is the window and the node the base. Each element of the node is the sum of
// the operand's elements that lie on it.
struct Fold {
  Window window;
};

// Operands joined along `axis`.
struct Concat {
  int axis = 0;
};

// By Add, Mul, Min, Max, And or Or. The axes ascend, and are dropped from the shape.
struct Reduce {
  ScalarOp op;
  std::vector<int> axes;
};

// A sum of products of two operands, with a label for each axis of each. Labels below the node's rank are
// its own axes, and the rest are summed over. No label appears twice in one operand. An f32 node may have
// f16 or bf16 operands.
struct Contract {
  std::vector<int> left;
  std::vector<int> right;
  // The products are Scales: a left factor of zero, such as a cotangent, cancels even infinity and NaN.
  bool skips_zeros = false;
};

// (table [batch..., n, rest...], i64 indices [batch..., picks...]) gives [batch..., picks..., rest...].
// An index outside [0, n) reads zeros: ops wrap negative indices and Check them first.
struct Gather {
  int batch_rank = 0;
};

// (table, indices, updates), shaped as Gather's operands and result, gives the table with each update
// combined into it, in row-major order. An index outside [0, n) is skipped.
struct Scatter {
  int batch_rank = 0;
  std::optional<ScalarOp> combine;  // Without one, the update replaces the element.
};

// (value, bool tensor of any shape) gives the value. If any bool is false the step fails with the message.
struct Check {
  std::string message;
};

// (value, other) gives the value, as one that the compiler computes afresh once `other` exists instead of
// keeping what was computed from it before. A derivative uses it to recompute instead of saving.
struct After {};

// The operands' elements end to end, each summed over the ranks of a distributed job. In f32 or f64.
struct SumOverRanks {};

// Runs `body` `length` times. The operands are the carries' first values, then the sequences, which are
// cut along their first axis, then values that every iteration sees whole; the body has one variable for
// each, in that order. Its outputs are the next carries, then values to stack. Only Results read a Scan.
struct Scan {
  std::shared_ptr<const Graph> body;
  int64_t length = 0;
  int carries = 0;
  int sequences = 0;
};

// Output `index` of a Scan's body: a carry's last value, or the stack of another output's values.
struct Result {
  int index = 0;
};

}  // namespace primitive

using Primitive = std::variant<primitive::Source, primitive::Constant, primitive::Iota, primitive::Composite,
                               primitive::Map, primitive::Reshape, primitive::View, primitive::Fold,
                               primitive::Concat, primitive::Reduce, primitive::Contract, primitive::Gather,
                               primitive::Scatter, primitive::Check, primitive::After,
                               primitive::SumOverRanks, primitive::Scan, primitive::Result>;

}  // namespace toposc
