// A list scheduler that keeps the graph's own order, which has the locality, but for two rules: a statement
// that frees as much as it takes runs as soon as it can, and one that frees nothing waits for its first
// reader.
#include <limits>
#include <queue>

#include "tensor/dataflow.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

// Such as an optimiser's scalars, which every update waits for.
constexpr int64_t kNegligibleBytes = 64;

class BlockOrderer {
 public:
  BlockOrderer(const Program& program, const Dataflow& flow)
      : program_(program),
        flow_(flow),
        successors_(flow.effects.size()),
        waiting_(flow.effects.size()),
        due_(flow.effects.size()),
        done_(flow.effects.size()) {
    for (int position = 0; position < waiting_.size(); ++position) {
      waiting_[position] = flow.predecessors[position].size();
      for (const int before : flow.predecessors[position]) successors_[before].push_back(position);
    }
    for (const auto& [value, usage] : flow.usages) readers_left_[value] = usage.readers.size();
    for (auto position = static_cast<int>(due_.size()); position-- > 0;) due_[position] = due_time(position);
  }

  std::vector<int> run() {
    for (int position = 0; position < waiting_.size(); ++position) offer(position);
    std::vector<int> order;
    while (!ready_.empty()) {
      const int position = ready_.top().second;
      ready_.pop();
      if (done_[position]) continue;
      done_[position] = true;
      order.push_back(position);
      retire(position);
    }
    return order;
  }

 private:
  int64_t own_bytes(ValueId value) const {
    return flow_.usages.at(value).escapes ? 0 : program_.values[value].type.bytes();
  }

  int64_t bytes_taken(int position) const {
    int64_t bytes = 0;
    for (const ValueId value : flow_.effects[position].writes) {
      const Dataflow::Usage& usage = flow_.usages.at(value);
      if (usage.first() == position && usage.last() != position) bytes += own_bytes(value);
    }
    return bytes;
  }

  int due_time(int position) const {
    int64_t bytes_read = 0;
    for (const ValueId value : flow_.effects[position].reads) bytes_read += own_bytes(value);
    if (successors_[position].empty() || 4 * bytes_read >= bytes_taken(position)) return position;
    int due = std::numeric_limits<int>::max();
    for (const int successor : successors_[position]) due = std::min(due, due_[successor]);
    return due;
  }

  void offer(int position) {
    if (waiting_[position] != 0 || done_[position]) return;
    int64_t freed = 0;
    for (const ValueId value : flow_.effects[position].reads)
      freed += readers_left_[value] == 1 ? own_bytes(value) : 0;
    // The update of a random counter stays last, since nothing that drew from it can be recomputed after it.
    const bool is_urgent =
        freed + kNegligibleBytes >= bytes_taken(position) && (freed > 0 || !successors_[position].empty());
    ready_.emplace(is_urgent ? -1 : due_[position], position);
  }

  void retire(int position) {
    for (const ValueId value : flow_.effects[position].reads) {
      if (--readers_left_[value] != 1) continue;
      for (const int reader : flow_.usages.at(value).readers) offer(reader);
    }
    for (const int successor : successors_[position]) {
      --waiting_[successor];
      offer(successor);
    }
  }

  const Program& program_;
  const Dataflow& flow_;
  std::vector<std::vector<int>> successors_;
  std::vector<size_t> waiting_;
  std::vector<int> due_;
  std::vector<bool> done_;
  std::unordered_map<ValueId, size_t> readers_left_;
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> ready_;
};

}  // namespace

void order_for_memory(Program& program) {
  const std::vector<int> use_counts = count_uses(program);
  for_each_block(program.body, [&](Block& block) {
    const Dataflow flow(program, block, use_counts);
    Block ordered;
    for (const int position : BlockOrderer(program, flow).run())
      ordered.push_back(std::move(block[position]));
    block = std::move(ordered);
  });
}

}  // namespace toposc::tensor
