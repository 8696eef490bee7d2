#include "plan/build_plan.h"

#include <algorithm>
#include <unordered_map>

#include "plan/placement.h"
#include "plan/sharing.h"
#include "tensor/axes.h"
#include "tensor/exchange.h"
#include "tensor/layout.h"
#include "tensor/to_kernel.h"

namespace toposc {
namespace {

using tensor::ValueId;

// Arithmetic as people count it: one for each op but a cast, be it an addition or an exponential.
int64_t flops_of(const expr::Algebra& algebra, const expr::Nest& nest) {
  if (nest.softmax_depth != 0) return 2 * softmax_multiply_adds(algebra, nest);
  const auto count = [&](const std::vector<expr::Expr>& exprs) {
    return std::ranges::count_if(exprs, [&](expr::Expr part) {
      return algebra[part].kind == expr::Node::Kind::Apply && !algebra[part].is(ScalarOp::Cast);
    });
  };
  return ((count(nest.walk_reductions(algebra)) + std::ssize(nest.reductions)) * nest.points()) +
         (count(nest.walk_stores(algebra)) * nest.points(~nest.variables_of(expr::Axis::Kind::Reduced)));
}

int64_t bytes_moved_by(const tensor::Program& program, const expr::Nest& nest) {
  std::unordered_map<ValueId, int64_t> elements_read;
  for (const expr::Expr load : nest.loads(program.algebra)) {
    const expr::Node& node = program.algebra[load];
    const bool has_depth = (node.variables & expr::only(expr::kDepthVariable)) != 0;
    elements_read[node.source] += nest.points(node.variables) * (has_depth ? nest.softmax_depth : 1);
  }
  int64_t bytes = 0;
  for (const auto& [value, elements] : elements_read) {
    const Type& type = program.values[value].type;
    bytes += std::min(elements, type.count()) * size_of(type.dtype);
  }
  for (const expr::Store& store : nest.stores) {
    bytes += nest.points(~nest.variables_of(expr::Axis::Kind::Reduced)) *
             size_of(program.values[store.target].type.dtype);
  }
  return bytes;
}

class PlanBuilder {
 public:
  PlanBuilder(tensor::Program& program, const PlanSettings& settings, std::vector<expr::Kernel>& kernels)
      : program_(program),
        settings_(settings),
        kernels_(kernels),
        spans_(program.values.size()),
        buffer_of_(program.values.size(), -1),
        sharing_(program, settings.machine) {
    for (const tensor::Value& value : program.values)
      weight_bytes_ += value.space == Space::Weight ? value.type.bytes() : 0;
  }

  Plan run() && {
    plan_.threads = settings_.machine.threads;
    plan_.nodes = program_.nodes;
    add_block(program_.body, -1);
    for (Plan::BoundPort port : program_.ports) {
      port.buffer = buffer_for(port.buffer);
      plan_.ports.push_back(std::move(port));
    }
    for (Fault fault : program_.faults) {
      fault.buffer = buffer_for(fault.buffer);
      plan_.faults.push_back(std::move(fault));
    }
    for (int launch = 0; launch < plan_.launches.size(); ++launch) bind_arguments(launch);
    plan_.exchanges = exchanges_of(program_);
    for (Exchange& exchange : plan_.exchanges) exchange.buffer = buffer_for(exchange.buffer);
    if (settings_.arrange) settings_.arrange(plan_, kernels_);
    place_buffers(plan_, settings_.least_alignment);
    return std::move(plan_);
  }

 private:
  struct Span {
    int first = -1;
    int last = -1;
  };
  struct Site {
    std::vector<ValueId> values;
    int loop = -1;  // The innermost around it.
  };

  void add_block(const tensor::Block& block, int loop) {
    for (const tensor::Statement& statement : block) {
      if (const tensor::Stage* stage = statement.stage()) {
        add_launch(*stage, loop);
        continue;
      }
      const tensor::Repeat& repeat = *statement.repeat();
      const auto inner = static_cast<int>(plan_.loops.size());
      plan_.loops.push_back(
          {static_cast<int>(plan_.launches.size()), 0, repeat.count, repeat.workers, repeat.chunk});
      parents_.push_back(loop);
      add_block(repeat.body, inner);
      plan_.loops[inner].last = static_cast<int>(plan_.launches.size()) - 1;
    }
  }

  void add_launch(const tensor::Stage& stage, int loop) {
    std::vector<int64_t> counts;
    int64_t iterations = 1;
    int64_t rounds = 1;
    SharingCost::Place place;
    for (int around = loop; around >= 0; around = parents_[around]) {
      const Loop& outer = plan_.loops[around];
      counts.insert(counts.begin(), outer.count);
      iterations *= outer.count;
      rounds *= ceil_div(outer.count, outer.workers);
      if (place.parallel_loop != nullptr) ++place.parallel_depth;
      if (outer.workers > 1) place = {outer.first, &outer};
    }
    auto [kernel, values] = to_kernel(program_, stage, counts);
    kernel.threads = place.parallel_loop == nullptr ? plan_.threads : 1;
    const auto position = static_cast<int>(plan_.launches.size());
    Launch launch = {.nodes = stage.nodes, .recomputed = stage.recomputed};
    for (size_t i = 0; i < values.size(); ++i) {
      const tensor::Value& value = program_.values[values[i]];
      kernel.arguments[i].streamed =
          value.space == Space::Weight && weight_bytes_ > settings_.machine.private_cache_bytes;
      launch.arguments.push_back({0, kernel.arguments[i].read, kernel.arguments[i].written, value.node});
      Span& span = spans_[values[i]];
      span = {span.first < 0 ? position : span.first, position};
    }
    launch.kernel = intern(std::move(kernel));
    launch.tasks = shapes_[launch.kernel].tasks;
    launch.flops = flops_of(program_.algebra, stage.nest) * iterations;
    launch.bytes_moved = bytes_moved_by(program_, stage.nest) * iterations;
    if (place.parallel_loop == nullptr && launch.tasks > 1) place.job = position;
    launch.estimated_seconds =
        (shapes_[launch.kernel].seconds + sharing_.seconds(stage.nest, place)) * static_cast<double>(rounds);
    plan_.launches.push_back(std::move(launch));
    sites_.push_back({std::move(values), loop});
  }

  int intern(expr::Kernel kernel) {
    const auto [entry, is_new] =
        kernel_ids_.try_emplace(to_string(kernel), static_cast<int>(kernels_.size()));
    if (is_new) {
      tensor::coalesce_axes(kernel);
      shapes_.push_back(settings_.launch_shape(kernel));
      kernels_.push_back(std::move(kernel));
    }
    return entry->second;
  }

  // A value that enters or leaves a loop is live through all of it.
  Span lifetime_of(ValueId value) const {
    const Span used = spans_[value];
    Span live = used;
    for (int loop = sites_[used.first].loop; loop >= 0 && plan_.loops[loop].last < used.last;
         loop = parents_[loop])
      live.first = plan_.loops[loop].first;
    for (int loop = sites_[used.last].loop; loop >= 0 && plan_.loops[loop].first > used.first;
         loop = parents_[loop])
      live.last = plan_.loops[loop].last;
    return live;
  }

  // Whether every use of the value is in one iteration of the loop.
  bool is_inside(ValueId value, int loop) const {
    return loop < 0 ||
           (spans_[value].first >= plan_.loops[loop].first && spans_[value].last <= plan_.loops[loop].last);
  }

  int copies_of(ValueId value) const {
    for (int loop = sites_[spans_[value].first].loop; loop >= 0; loop = parents_[loop]) {
      if (plan_.loops[loop].workers > 1 && is_inside(value, loop)) return plan_.loops[loop].workers;
    }
    return 1;
  }

  int add_buffer(Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  int buffer_for(ValueId id) {
    if (buffer_of_[id] >= 0) return buffer_of_[id];
    const tensor::Value& value = program_.values[id];
    Buffer buffer = {.space = value.space,
                     .kind = Buffer::Kind::Variable,
                     .node = value.node,
                     .type = value.type,
                     .bytes = stored_count(value) * size_of(value.type.dtype)};
    if (value.space == Space::Arena) {
      const Span live = lifetime_of(id);
      buffer.kind = value.is_gradient ? Buffer::Kind::Gradient : Buffer::Kind::Activation;
      buffer.bytes = round_up(buffer.bytes, kArenaAlignment);
      buffer.copies = copies_of(id);
      buffer.first = live.first;
      buffer.last = live.last;
    } else {
      buffer.layout = value.layout.value_or(Layout());
    }
    buffer_of_[id] = add_buffer(std::move(buffer));
    if (value.space == Space::Weight) plan_.weights.push_back({buffer_of_[id], value.recipe, value.prepare});
    return buffer_of_[id];
  }

  // Gives a value that this launch creates the buffer of one that dies here, where the kernel allows.
  void reuse_in_place(int launch, int written) {
    const Site& site = sites_[launch];
    const ValueId target = site.values[written];
    for (int read = 0; read < site.values.size(); ++read) {
      const ValueId source = site.values[read];
      if (program_.values[source].space != Space::Arena || buffer_of_[source] < 0 ||
          !is_inside(source, site.loop))
        continue;
      Buffer& buffer = plan_.buffers[buffer_of_[source]];
      if (buffer.last != launch ||
          !tensor::may_overwrite(kernels_[plan_.launches[launch].kernel], written, read))
        continue;
      buffer.last = lifetime_of(target).last;
      buffer_of_[target] = buffer_of_[source];
      return;
    }
  }

  void bind_arguments(int position) {
    Launch& launch = plan_.launches[position];
    const Site& site = sites_[position];
    for (int i = 0; i < site.values.size(); ++i) {
      const ValueId id = site.values[i];
      const tensor::Value& value = program_.values[id];
      const bool is_new = value.space == Space::Arena && buffer_of_[id] < 0;
      if (is_new && is_inside(id, site.loop)) reuse_in_place(position, i);
      launch.arguments[i].buffer = buffer_for(id);
      const Buffer& buffer = plan_.buffers[launch.arguments[i].buffer];
      if (is_new) plan_.unplanned_bytes += std::max(value.whole_bytes, buffer.bytes * buffer.copies);
    }
    const int64_t scratch_bytes = round_up(shapes_[launch.kernel].scratch_bytes, kArenaAlignment);
    if (scratch_bytes == 0) return;
    int copies = static_cast<int>(std::min<int64_t>(kernels_[launch.kernel].threads, launch.tasks));
    for (int loop = site.loop; loop >= 0; loop = parents_[loop])
      copies = std::max(copies, plan_.loops[loop].workers);
    const int node = launch.arguments.back().node;
    const int buffer = add_buffer({.kind = Buffer::Kind::Scratch,
                                   .node = node,
                                   .type = {DType::U8, {scratch_bytes}},
                                   .bytes = scratch_bytes,
                                   .copies = copies,
                                   .first = position,
                                   .last = position});
    launch.arguments.push_back({buffer, false, true, node});
    plan_.unplanned_bytes += scratch_bytes * copies;
  }

  tensor::Program& program_;
  const PlanSettings& settings_;
  std::vector<expr::Kernel>& kernels_;
  Plan plan_;
  int64_t weight_bytes_ = 0;
  std::unordered_map<std::string, int> kernel_ids_;
  std::vector<kernels::LaunchShape> shapes_;  // By kernel.
  std::vector<Site> sites_;                   // By launch.
  std::vector<int> parents_;                  // By loop.
  std::vector<Span> spans_;                   // By value: the first and last launches that use it.
  std::vector<int> buffer_of_;                // By value.
  SharingCost sharing_;
};

}  // namespace

Plan build_plan(tensor::Program& program, const PlanSettings& settings, std::vector<expr::Kernel>& kernels) {
  return PlanBuilder(program, settings, kernels).run();
}

}  // namespace toposc
