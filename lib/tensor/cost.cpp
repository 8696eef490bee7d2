#include "tensor/cost.h"

#include <algorithm>

#include "tensor/axes.h"

namespace toposc::tensor {

std::unordered_map<ValueId, double> weigh_values(const Program& program, const Dataflow& flow) {
  const std::unordered_map<ValueId, int64_t> peaks = flow.peaks_seen(program);
  int64_t highest = 1;
  for (const auto& [value, peak] : peaks) highest = std::max(highest, peak);
  std::unordered_map<ValueId, double> weighed;
  for (const auto& [value, peak] : peaks) {
    const double nearness = static_cast<double>(peak) / static_cast<double>(highest);
    weighed[value] = nearness * nearness * nearness * static_cast<double>(program.values[value].type.bytes());
  }
  return weighed;
}

double stage_seconds(const Program& program, const Machine& machine, const Nest& nest) {
  const Effects effects = program.effects(nest);
  double bytes = 0;
  for (const auto* values : {&effects.reads, &effects.writes}) {
    for (const ValueId value : *values) {
      const Type& type = program.values[value].type;
      bytes += static_cast<double>(std::min(type.count(), nest.points()) * size_of(type.dtype));
    }
  }
  double operations = operation_count(program.algebra, nest);
  if (!is_contraction(program.algebra, nest)) {
    for (const Expr load : nest.loads(program.algebra))
      operations += static_cast<double>(nest.points(program.algebra[load].variables));
  }
  const double width = static_cast<double>(machine.vector_bytes) /
                       (4.0 * lanes_for(program.algebra, nest, machine.vector_bytes));
  return std::max(operations * width / machine.operations_per_second, bytes / machine.private_cache_rate);
}

Outline outline_of(const Program& program, const Machine& machine) {
  // To save all of the memory is worth this share of the time.
  constexpr double kWorth = 0.4;
  double seconds = 0;
  for (const Statement& statement : program.body) {
    if (const Stage* stage = statement.stage())
      seconds += (stage_seconds(program, machine, stage->nest) / machine.threads) + machine.launch_seconds;
  }
  const Dataflow flow(program, program.body, count_uses(program));
  int64_t bytes = 1;  // A whole number, so that the order of the sum cannot matter.
  for (const auto& [value, weighed] : weigh_values(program, flow)) bytes += static_cast<int64_t>(weighed);
  Outline outline = {.fair_byte_price = kWorth * seconds / static_cast<double>(bytes)};
  for (const int64_t live : flow.live_bytes(program)) outline.peak_bytes = std::max(outline.peak_bytes, live);
  for (const auto& [value, usage] : flow.usages)
    outline.outside_bytes += usage.escapes ? program.values[value].type.bytes() : 0;
  outline.has_gradients = std::ranges::any_of(program.values, &Value::is_gradient);
  return outline;
}

}  // namespace toposc::tensor
