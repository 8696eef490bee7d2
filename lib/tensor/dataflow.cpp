#include "tensor/dataflow.h"

#include "base/lists.h"

namespace toposc::tensor {
namespace {

void visit_uses(const Program& program, const Block& block, const std::function<void(ValueId)>& visit) {
  for (const Statement& statement : block) {
    if (const Repeat* repeat = statement.repeat()) {
      visit_uses(program, repeat->body, visit);
      continue;
    }
    const Effects effects = program.effects(statement);
    std::ranges::for_each(effects.reads, visit);
    std::ranges::for_each(effects.writes, visit);
  }
}

bool is_flat_scan(const Statement& statement) {
  constexpr size_t kLongestBody = 200;
  const Repeat* scan = statement.repeat();
  return scan != nullptr && scan->is_scan && scan->body.size() <= kLongestBody &&
         std::ranges::all_of(scan->body, [](const Statement& inner) { return inner.stage() != nullptr; });
}

}  // namespace

std::vector<int> count_uses(const Program& program) {
  std::vector<int> counts(program.values.size());
  visit_uses(program, program.body, [&](ValueId value) { ++counts[value]; });
  return counts;
}

void for_each_flat_scan(Program& program, const std::function<void(Statement&, const Dataflow&)>& visit) {
  if (std::ranges::none_of(program.body, is_flat_scan)) return;
  const std::vector<int> use_counts = count_uses(program);
  for (Statement& statement : program.body) {
    if (is_flat_scan(statement)) visit(statement, Dataflow(program, statement.repeat()->body, use_counts));
  }
}

int Dataflow::Usage::first() const { return writers.empty() ? readers.front() : writers.front(); }
int Dataflow::Usage::last() const {
  return std::max(readers.empty() ? 0 : readers.back(), writers.empty() ? 0 : writers.back());
}

Dataflow::Dataflow(const Program& program, const Block& block, const std::vector<int>& use_counts)
    : predecessors(block.size()) {
  effects.reserve(block.size());
  usages.reserve(2 * block.size());
  for (int position = 0; position < block.size(); ++position) {
    effects.push_back(program.effects(block[position]));
    std::vector<int>& before = predecessors[position];
    for (const ValueId value : effects.back().reads) {
      if (const Usage& usage = usages[value]; !usage.writers.empty()) before.push_back(usage.writers.back());
    }
    for (const ValueId value : effects.back().writes) {
      Usage& usage = usages[value];
      if (!usage.writers.empty()) before.push_back(usage.writers.back());
      append(before, usage.readers);
      usage.writers.push_back(position);
    }
    for (const ValueId value : effects.back().reads) usages[value].readers.push_back(position);
    sort_unique(before);
  }
  // A loop is one statement here, but each of its stages counts.
  std::unordered_map<ValueId, int> more_uses;
  for (int position = 0; position < block.size(); ++position) {
    if (block[position].repeat() == nullptr) continue;
    visit_uses(program, block[position].repeat()->body, [&](ValueId value) { ++more_uses[value]; });
    for (const ValueId value : effects[position].reads) --more_uses[value];
    for (const ValueId value : effects[position].writes) --more_uses[value];
  }
  for (auto& [value, usage] : usages) {
    const auto more = more_uses.find(value);
    const size_t uses =
        usage.readers.size() + usage.writers.size() + (more != more_uses.end() ? more->second : 0);
    usage.escapes = program.values[value].space != Space::Arena || uses != use_counts[value];
  }
}

std::unordered_map<ValueId, int64_t> Dataflow::peaks_seen(const Program& program) const {
  const std::vector<int64_t> live = live_bytes(program);
  std::unordered_map<ValueId, int64_t> peaks;
  std::vector<int> descending;  // The positions so far that no later one exceeds.
  for (int position = 0; position < live.size(); ++position) {
    while (!descending.empty() && live[descending.back()] <= live[position]) descending.pop_back();
    descending.push_back(position);
    for (const ValueId value : effects[position].reads) {
      const Usage& usage = usages.at(value);
      if (!usage.escapes)
        peaks[value] = live[*std::ranges::lower_bound(descending, std::min(usage.first(), position))];
    }
  }
  return peaks;
}

std::vector<int64_t> Dataflow::live_bytes(const Program& program) const {
  std::vector<int64_t> live(effects.size() + 1);
  for (const auto& [value, usage] : usages) {
    if (usage.escapes) continue;
    live[usage.first()] += program.values[value].type.bytes();
    live[usage.last() + 1] -= program.values[value].type.bytes();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

}  // namespace toposc::tensor
