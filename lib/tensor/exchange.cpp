#include "tensor/exchange.h"

#include <algorithm>
#include <utility>

#include "tensor/dataflow.h"
#include "tensor/stage_writer.h"

namespace toposc::tensor {
namespace {

// A statement that takes more of the arena than this belongs to the model, not to the optimiser. The rest of
// the model would overtake it, and so undo the order that was chosen for memory.
constexpr int64_t kMostHeldBytes = 1024;

const Bucket* bucket_of(const Statement& statement) {
  const Repeat* repeat = statement.repeat();
  return repeat != nullptr && repeat->bucket ? &*repeat->bucket : nullptr;
}

// Points each part's store at its place in the bucket.
void for_each_place(Program& program, const Bucket& bucket,
                    const std::function<expr::Store&(ValueId part)>& store_of) {
  int64_t offset = 0;
  for (const ValueId part : bucket.parts) {
    const Type type = program.values[part].type;
    expr::Store& store = store_of(part);
    store.target = bucket.value;
    store.indices = {program.algebra.shift(program.algebra.flatten(store.indices, type.shape), offset)};
    offset += type.count();
  }
}

expr::Store& append_copy(Program& program, Block& block, ValueId part) {
  const Expr load = program.load(part, program.algebra.variables(program.values[part].type.shape));
  block.push_back({Stage{program.map_to(part, load), {program.values[part].node}}});
  return block.back().stage()->nest.stores[0];
}

bool takes_memory(const Program& program, const Effects& effects) {
  return std::ranges::any_of(effects.writes, [&](ValueId value) {
    return program.values[value].space == Space::Arena && program.values[value].type.bytes() > kMostHeldBytes;
  });
}

std::vector<int> overlapped_order(const Program& program, const Dataflow& flow) {
  std::vector<int> order;
  std::vector<int> held;
  std::vector<bool> is_held(program.body.size());
  int travelling = -1;
  const auto release = [&] {
    for (const int position : std::exchange(held, {})) {
      order.push_back(position);
      is_held[position] = false;
    }
    travelling = -1;
  };
  for (int position = 0; position < std::ssize(is_held); ++position) {
    const bool is_exchange = bucket_of(program.body[position]) != nullptr;
    const bool waits = std::ranges::any_of(flow.predecessors[position], [&](int before) {
      return is_held[before] || (before == travelling && !is_exchange);
    });
    if (waits && !is_exchange && !takes_memory(program, flow.effects[position])) {
      held.push_back(position);
      is_held[position] = true;
      continue;
    }
    if (waits) release();
    order.push_back(position);
    if (!is_exchange) continue;
    release();
    travelling = position;
  }
  release();
  return order;
}

int launches_in(const Statement& statement) {
  if (statement.stage() != nullptr) return 1;
  int count = 0;
  for (const Statement& inner : statement.repeat()->body) count += launches_in(inner);
  return count;
}

}  // namespace

ValueId append_exchange(Program& program, Block& block, int node,
                        const std::vector<std::pair<Expr, Shape>>& parts) {
  Algebra& algebra = program.algebra;
  const DType dtype = algebra[parts.front().first].dtype;
  StageWriter writer(program, block);
  writer.attribute_to(node, /*is_gradient=*/true);
  Bucket bucket;
  int64_t count = 0;
  for (const auto& [tensor, shape] : parts) {
    if (element_count(shape) != 0) bucket.parts.push_back(writer.copy(shape, tensor));
    count += element_count(shape);
  }
  bucket.value = writer.add_value({dtype, {count}});

  Repeat repeat = {.bucket = bucket};
  // Every rank must start its sums in one order, so each seems to need the one before.
  if (!program.buckets.empty()) {
    const Expr earlier = program.load(program.buckets.back(), {algebra.constant(0)});
    repeat.body.push_back({Stage{program.map_to(bucket.value, algebra.cast(earlier, dtype)), {node}}});
  }
  for_each_place(program, bucket,
                 [&](ValueId part) -> expr::Store& { return append_copy(program, repeat.body, part); });
  block.push_back({std::move(repeat)});
  return program.buckets.emplace_back(bucket.value);
}

void open_exchanges(Program& program) {
  if (program.buckets.empty()) return;
  const Dataflow flow(program, program.body, count_uses(program));
  const std::vector<int> order = overlapped_order(program, flow);
  std::unordered_map<ValueId, std::vector<expr::Store*>> stores;
  for_each_stage(program.body, [&](Stage& stage) {
    for (expr::Store& store : stage.nest.stores) stores[store.target].push_back(&store);
  });
  Block result;
  for (const int position : order) {
    const Bucket* bucket = bucket_of(program.body[position]);
    if (bucket == nullptr) {
      result.push_back(std::move(program.body[position]));
      continue;
    }
    for_each_place(program, *bucket, [&](ValueId part) -> expr::Store& {
      const bool is_only_summed = stores[part].size() == 1 && flow.usages.at(part).readers.size() == 1;
      return is_only_summed ? *stores[part].front() : append_copy(program, result, part);
    });
  }
  program.body = std::move(result);
}

std::vector<Exchange> exchanges_of(const Program& program) {
  if (program.buckets.empty()) return {};
  const Dataflow flow(program, program.body, count_uses(program));
  std::vector<int> launches_before = {0};
  for (const Statement& statement : program.body)
    launches_before.push_back(launches_before.back() + launches_in(statement));
  std::vector<Exchange> exchanges;
  int start = 0;
  for (const ValueId bucket : program.buckets) {
    const auto usage = flow.usages.find(bucket);
    if (usage == flow.usages.end() || usage->second.readers.empty()) continue;
    start = std::max(start, launches_before[usage->second.writers.back() + 1]);
    exchanges.push_back(
        {bucket, program.values[bucket].type, start, launches_before[usage->second.readers.front()]});
    ensure(start <= exchanges.back().due, "a sum over ranks starts before it is needed");
  }
  return exchanges;
}

}  // namespace toposc::tensor
