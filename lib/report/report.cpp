#include "report/report.h"

#include <algorithm>
#include <utility>

#include "report/nodes.h"

namespace toposc::report {
namespace {

// Follows the launches in order, knowing which value each block holds.
class StepReader {
 public:
  StepReader(Report& report, const std::vector<int>& of_plan)
      : report_(report), of_plan_(of_plan), stored_by_(report.nodes.size(), kNone) {
    for (const Block& block : report.blocks) held_.push_back(block.node);
  }

  Step read(const Launch& launch, int index) {
    Step step{.recomputed = launch.recomputed,
              .flops = launch.flops,
              .bytes_moved = launch.bytes_moved,
              .estimated_seconds = launch.estimated_seconds};
    for (const Launch::Argument& argument : launch.arguments) {
      if (argument.read) note_read(step, argument.buffer, index);
    }
    std::vector<Step::Value> stored;
    for (const Launch::Argument& argument : launch.arguments) {
      if (argument.written) note_write(stored, argument, index);
    }
    for (const int plan_node : launch.nodes) {
      const int node = of_plan_[plan_node];
      if (std::exchange(stored_by_[node], index) != index) step.values.push_back({node});
    }
    step.values.insert(step.values.end(), stored.begin(), stored.end());
    ensure(!step.values.empty(), "a launch computes something");
    step.node = launch.nodes.empty() ? step.values.back().node : of_plan_[launch.nodes.back()];
    int64_t largest = 0;
    for (const Step::Value& value : stored) {
      const int64_t bytes = report_.blocks[value.block].bytes;
      if (bytes < largest) continue;
      largest = bytes;
      // What a variable is given is its update, if the step lists that.
      const int next = report_.nodes[value.node].next;
      step.node = next != kNone && stored_by_[next] == index ? next : value.node;
    }
    return step;
  }

 private:
  static bool ends_with(const std::vector<int>& steps, int index) {
    return !steps.empty() && steps.back() == index;
  }

  void note_read(Step& step, int buffer, int index) {
    Block& block = report_.blocks[buffer];
    if (block.kind == Buffer::Kind::Scratch || block.is_flag || ends_with(block.readers, index)) return;
    block.readers.push_back(index);
    step.inputs.push_back({held_[buffer], buffer, block.writers.empty() ? kNone : block.writers.back()});
  }

  void note_write(std::vector<Step::Value>& stored, const Launch::Argument& argument, int index) {
    Block& block = report_.blocks[argument.buffer];
    if (ends_with(block.writers, index)) return;
    block.writers.push_back(index);
    if (block.kind == Buffer::Kind::Scratch) return;
    const int node = held_[argument.buffer] =
        block.space == Space::State ? block.node : of_plan_[argument.node];
    stored_by_[node] = index;
    stored.push_back({node, argument.buffer, ends_with(block.readers, index)});
  }

  Report& report_;
  const std::vector<int>& of_plan_;
  std::vector<int> held_;
  std::vector<int> stored_by_;  // The last step that listed each node.
};

void add_blocks(Report& report, const Plan& plan, const NamedNodes& named) {
  for (const Buffer& buffer : plan.buffers) {
    report.blocks.push_back({buffer});
    report.blocks.back().node = named.of_plan[buffer.node];
  }
  for (const auto& [port, buffer] : plan.ports) {
    const auto variable = named.of_variable.find(port.name);
    if (port.kind == Port::Kind::State && variable != named.of_variable.end())
      report.blocks[buffer].node = variable->second;
  }
  for (const Fault& fault : plan.faults) report.blocks[fault.buffer].is_flag = true;
}

void add_steps(Report& report, const Plan& plan, const std::vector<int>& of_plan) {
  StepReader reader(report, of_plan);
  const std::vector<int64_t> live = plan.live_bytes();
  for (int i = 0; i < std::ssize(plan.launches); ++i) {
    report.steps.push_back(reader.read(plan.launches[i], i));
    report.steps.back().live_bytes = live[i];
    if (report.peak_step == kNone || live[i] > report.lower_bound_bytes) {
      report.peak_step = i;
      report.lower_bound_bytes = live[i];
    }
  }
  for (const Loop& loop : plan.loops) {
    for (int i = loop.first; i <= loop.last; ++i) {
      ++report.steps[i].depth;
      report.steps[i].repeats *= loop.count;
    }
  }
}

class ScopeTree {
 public:
  explicit ScopeTree(std::vector<Scope>& scopes) : scopes_(scopes) {}

  // Adds the amounts to each prefix of the name. Exporters part names with slashes, and functions with dots.
  void add(std::string_view name, const Scope& amounts) {
    constexpr int kDeepest = 8;
    int parent = kNone;
    for (int depth = 1; !name.empty(); ++depth) {
      const size_t length = depth < kDeepest ? name.find_first_of("./", 1) : name.size();
      const std::string part(name.substr(0, length));
      name.remove_prefix(part.size());
      const auto [entry, added] = index_.try_emplace({parent, part}, static_cast<int>(scopes_.size()));
      if (added) scopes_.push_back({part, parent});
      parent = entry->second;
      scopes_[parent].resident_bytes += amounts.resident_bytes;
      scopes_[parent].peak_bytes += amounts.peak_bytes;
      scopes_[parent].estimated_seconds += amounts.estimated_seconds;
    }
  }

 private:
  std::vector<Scope>& scopes_;
  std::map<std::pair<int, std::string>, int> index_;
};

void add_scopes(Report& report) {
  ScopeTree tree(report.scopes);
  for (const Step& step : report.steps) {
    tree.add(report.nodes[step.node].name, {.estimated_seconds = step.estimated_seconds});
  }
  for (const Block& block : report.blocks) {
    // Exporters give some weights bare serial names: those belong with the layer that reads them.
    const bool is_stray = block.space == Space::Weight && !block.readers.empty() &&
                          report.nodes[block.node].name.find_first_of("./") == std::string::npos;
    const std::string& name =
        report.nodes[is_stray ? report.steps[block.readers.front()].node : block.node].name;
    if (block.space != Space::Arena) tree.add(name, {.resident_bytes = block.all_bytes()});
    if (block.live_at(report.peak_step)) tree.add(name, {.peak_bytes = block.all_bytes()});
  }
}

}  // namespace

std::vector<int> Report::largest_at_peak(bool everywhere) const {
  std::vector<int> chosen;
  for (int i = 0; i < std::ssize(blocks); ++i) {
    if (blocks[i].live_at(peak_step) || (everywhere && blocks[i].space != Space::Arena)) chosen.push_back(i);
  }
  std::sort(chosen.begin(), chosen.end(), [&](int a, int b) {
    return std::pair(-blocks[a].all_bytes(), a) < std::pair(-blocks[b].all_bytes(), b);
  });
  return chosen;
}

Report make_report(const Plan& plan, const Graph& graph, std::span<const double> measured) {
  constexpr std::array<const char*, 3> kDeviceNames = {"cpu", "vulkan", "reference"};
  NamedNodes named = gather_nodes(graph, plan);
  Report report{.name = plan.name,
                .device = kDeviceNames[static_cast<size_t>(plan.device)],
                .target = plan.target,
                .threads = plan.threads,
                .training = plan.training,
                .space_bytes = plan.space_bytes,
                .total_bytes = plan.total_bytes(),
                .unplanned_bytes = plan.unplanned_bytes,
                .budget_bytes = plan.budget_bytes,
                .estimated_seconds = plan.estimated_seconds(),
                .unconstrained_seconds = plan.unconstrained_seconds,
                .concessions = plan.concessions,
                .loops = plan.loops,
                .exchanges = plan.exchanges};
  report.nodes = std::move(named.nodes);
  add_blocks(report, plan, named);
  add_steps(report, plan, named.of_plan);
  for (size_t i = 0; i < measured.size(); ++i) report.steps.at(i).measured_seconds = measured[i];
  add_scopes(report);
  return report;
}

}  // namespace toposc::report
