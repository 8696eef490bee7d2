#include <algorithm>
#include <unordered_set>

#include "tensor/axes.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

// Who reads and writes each value, over the whole program.
struct Uses {
  explicit Uses(Program& program) : readers(program.values.size()), writers(program.values.size()) {
    for_each_stage(program.body, [&](Stage& stage) {
      const Effects effects = program.effects(stage.nest);
      for (const ValueId value : effects.reads) readers[value].push_back(&stage);
      for (const ValueId value : effects.writes) writers[value].push_back(&stage);
    });
  }

  std::vector<std::vector<Stage*>> readers;
  std::vector<std::vector<Stage*>> writers;
};

// The load that a stage copies, if it only rearranges a whole value.
const expr::Node* copied_load(const Program& program, const Nest& nest) {
  if (nest.stores.size() != 1) return nullptr;
  const expr::Store& store = nest.stores[0];
  const expr::Node& load = program.algebra[store.value];
  const bool is_copy =
      load.kind == expr::Node::Kind::Load &&
      is_one_to_one(program.algebra, nest, load.indices, program.values[load.source].type.shape) &&
      is_one_to_one(program.algebra, nest, store.indices, program.values[store.target].type.shape);
  return is_copy ? &load : nullptr;
}

// For `table = state; table[i] = x; ...; state = table`, drops both copies and uses the state as the table.
void scatter_in_place(Program& program, const Uses& uses, ValueId state) {
  Algebra& algebra = program.algebra;
  if (uses.readers[state].size() != 1 || uses.writers[state].size() != 1) return;
  Nest& copy_in = uses.readers[state][0]->nest;
  Nest& copy_back = uses.writers[state][0]->nest;
  const expr::Node* from_state = copied_load(program, copy_in);
  const expr::Node* from_table = copied_load(program, copy_back);
  if (from_state == nullptr || from_table == nullptr) return;
  const ValueId table = from_table->source;
  if (uses.writers[table].empty() || uses.writers[table][0] != uses.readers[state][0] ||
      program.values[table].space != Space::Arena)
    return;

  const std::vector<Index> table_indices = copy_in.stores[0].indices;
  const auto in_state = [&](std::span<const Index> place) {
    Rewriter rewriter(algebra);
    bind_inverse(algebra, rewriter, table_indices, program.values[table].type.shape, place);
    return rewriter(from_state->indices);
  };
  if (in_state(from_table->indices) != copy_back.stores[0].indices) return;
  copy_in.stores.clear();
  copy_back.stores.clear();
  for (const auto* stages : {&uses.readers[table], &uses.writers[table]}) {
    for (Stage* stage : *stages) {
      Rewriter rewriter(algebra);
      stage->nest.rewrite(
          rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> place) -> std::optional<Expr> {
            if (leaf.kind != expr::Node::Kind::Load || leaf.source != table) return std::nullopt;
            return program.load(state, in_state(place));
          }));
      for (expr::Store& store : stage->nest.stores) {
        if (store.target == table) store = {state, in_state(store.indices), store.value, store.condition};
      }
    }
  }
}

// Updates are the block's last stages. One that would read what an earlier one has overwritten is computed
// into a temporary before any of them runs; merging removes the temporaries that turn out to be needless.
void sequence_block(Program& program, Block& block) {
  const auto target_of = [](const Statement& statement) { return statement.stage()->nest.stores[0].target; };
  auto first = block.end();
  while (first != block.begin()) {
    const Stage* stage = std::prev(first)->stage();
    if (stage == nullptr || !stage->is_update) break;
    --first;
  }
  Block updates(std::make_move_iterator(first), std::make_move_iterator(block.end()));
  block.erase(first, block.end());
  // Small states, such as a step counter, are the ones that many others read.
  std::ranges::sort(updates, {}, [&](const Statement& update) {
    return std::pair(-program.values[target_of(update)].type.count(), target_of(update));
  });

  std::unordered_set<ValueId> overwritten;
  for (Statement& update : updates) {
    Nest& nest = update.stage()->nest;
    const ValueId target = target_of(update);
    const bool reads_stale = std::ranges::any_of(nest.loads(program.algebra), [&](Expr load) {
      const expr::Node& node = program.algebra[load];
      return overwritten.contains(node.source) ||
             (node.source == target && node.indices != nest.stores[0].indices);
    });
    overwritten.insert(target);
    if (!reads_stale) continue;
    const ValueId temporary = program.add_temporary(program.values[target].type, target);
    block.push_back(update);
    block.back().stage()->nest.stores[0].target = temporary;
    nest.stores[0].value = program.load(temporary, nest.stores[0].indices);
  }
  block.insert(block.end(), std::make_move_iterator(updates.begin()), std::make_move_iterator(updates.end()));
}

}  // namespace

void sequence_updates(Program& program) {
  const Uses uses(program);
  for (const Plan::BoundPort& port : program.ports) {
    if (port.port.kind == Port::Kind::State) scatter_in_place(program, uses, port.buffer);
  }
  remove_dead_stores(program);
  for_each_block(program.body, [&](Block& block) { sequence_block(program, block); });
}

}  // namespace toposc::tensor
