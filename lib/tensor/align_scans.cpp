// A recurrence with too few rows to share out has its threads share each step, and meet twice in it: after
// the product, whose gates the cell reads at several offsets, and after the cell, which overwrites the state
// that the product reads. With the gates on an axis of their own, and the state in two slots that take turns,
// a thread can take its hidden units through both.
#include <algorithm>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/dataflow.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

constexpr int64_t kMostGates = 8;
// With a larger state, a step is too long for one more meeting to matter.
constexpr int64_t kLargestDoubled = 16 << 10;

using Move = std::function<void(std::vector<Index>& indices, bool is_store)>;

void move_accesses(Program& program, Nest& nest, ValueId value, const Move& move) {
  Rewriter rewriter(program.algebra);
  nest.rewrite(
      rewriter.on_leaf([&](const expr::Node& leaf, std::vector<Index> indices) -> std::optional<Expr> {
        if (leaf.kind != expr::Node::Kind::Load || leaf.source != value) return std::nullopt;
        move(indices, false);
        return program.load(value, indices);
      }));
  for (expr::Store& store : nest.stores) {
    if (store.target == value) move(store.indices, true);
  }
}

// The width of the equal parts of the value's last axis, if each load reads exactly one of them.
std::optional<int64_t> gate_width(Program& program, const Block& body, const Dataflow::Usage& usage,
                                  ValueId value) {
  std::vector<int64_t> widths;
  for (const int reader : usage.readers) {
    for (const Expr load : body[reader].stage()->nest.loads(program.algebra)) {
      if (program.algebra[load].source != value) continue;
      const expr::Sum& index = program.algebra[program.algebra[load].indices.back()];
      widths.push_back(index.max - index.min + 1);
      if (index.min % widths.back() != 0) return std::nullopt;
    }
  }
  sort_unique(widths);
  const int64_t size = program.values[value].type.shape.back();
  if (widths.size() != 1 || widths[0] == size || size % widths[0] != 0 || size > kMostGates * widths[0])
    return std::nullopt;
  return widths[0];
}

void separate_gates(Program& program, Block& body, const Dataflow& flow) {
  Algebra& algebra = program.algebra;
  for (Statement& statement : body) {
    Nest& nest = statement.stage()->nest;
    const ValueId value = nest.stores[0].target;
    const Dataflow::Usage& usage = flow.usages.at(value);
    Shape& shape = program.values[value].type.shape;
    if (nest.stores.size() != 1 || !factors_of(algebra, nest) || !usage.is_made_once() || shape.empty())
      continue;
    const auto digits = digits_of(algebra, nest.stores[0].indices.back(), shape.back());
    const std::optional<int64_t> width = gate_width(program, body, usage, value);
    if (!digits || digits->size() != 1 || !width) continue;
    split_axis(algebra, nest, digits->front().axis, *width);
    shape.back() /= *width;
    shape.push_back(*width);
    const Move split = [&](std::vector<Index>& indices, bool /*is_store*/) {
      const Index whole = indices.back();
      indices.back() = algebra.div(whole, *width);
      indices.push_back(algebra.mod(whole, *width));
    };
    move_accesses(program, nest, value, split);
    for (const int reader : usage.readers) move_accesses(program, body[reader].stage()->nest, value, split);
  }
}

// The carries that a product reads before a later stage replaces them whole.
std::vector<ValueId> contested_carries(const Program& program, const Block& body, const Dataflow& flow) {
  std::vector<ValueId> carries;
  for (int position = 0; position < body.size(); ++position) {
    const Nest& nest = body[position].stage()->nest;
    for (const expr::Store& store : nest.stores) {
      const Value& value = program.values[store.target];
      const Dataflow::Usage& usage = flow.usages.at(store.target);
      const auto is_earlier_product = [&](int reader) {
        return reader < position && factors_of(program.algebra, body[reader].stage()->nest);
      };
      if (value.space == Space::Arena && value.type.bytes() <= kLargestDoubled && usage.writers.size() == 1 &&
          usage.last() == position && std::ranges::any_of(usage.readers, is_earlier_product) &&
          !store.condition && is_one_to_one(program.algebra, nest, store.indices, value.type.shape))
        carries.push_back(store.target);
    }
  }
  return carries;
}

void alternate_slots(Program& program, const Repeat& scan, ValueId carry) {
  Algebra& algebra = program.algebra;
  Shape& shape = program.values[carry].type.shape;
  shape.insert(shape.begin(), 2);
  Index read = algebra.constant(0);
  Index written = read;
  const Move add_slot = [&](std::vector<Index>& indices, bool is_store) {
    indices.insert(indices.begin(), is_store ? written : read);
  };
  for_each_stage(program.body, [&](Stage& stage) {
    if (&stage == scan.body.front().stage()) {
      read = algebra.mod(algebra.variable(expr::kFirstCounter, scan.count), 2);
      written = algebra.add(algebra.constant(1), read, -1);
    }
    const Effects effects = program.effects(stage.nest);
    if (contains(effects.reads, carry) || contains(effects.writes, carry))
      move_accesses(program, stage.nest, carry, add_slot);
    if (&stage == scan.body.back().stage()) read = written = algebra.constant(scan.count % 2);
  });
}

}  // namespace

void align_scans(Program& program, const Machine& machine) {
  if (machine.threads == 1) return;
  for_each_flat_scan(program, [&](Statement& statement, const Dataflow& flow) {
    Repeat& scan = *statement.repeat();

    const std::vector<ValueId> carries = contested_carries(program, scan.body, flow);
    if (!carries.empty()) separate_gates(program, scan.body, flow);
    for (const ValueId carry : carries) alternate_slots(program, scan, carry);
  });
}

}  // namespace toposc::tensor
