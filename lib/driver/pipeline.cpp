#include "driver/pipeline.h"

#include "io/file.h"
#include "plan/verify.h"
#include "tensor/exchange.h"

namespace toposc {

void write_dump(const CompileOptions& options, const std::string& name, std::string_view contents) {
  std::filesystem::create_directories(options.dump_folder);
  write_file(options.dump_folder / name, contents);
}

namespace {

void dump_program(const CompileOptions& options, const char* name, const tensor::Program& program) {
  if (!options.dump_folder.empty()) write_dump(options, name, to_string(program));
}

// Which of the dumped kernels each launch runs.
std::string launch_listing(const Plan& plan) {
  std::ostringstream out;
  auto loop = plan.loops.begin();
  for (int i = 0; i < plan.launches.size(); ++i) {
    for (; loop != plan.loops.end() && loop->first == i; ++loop)
      out << "repeat " << loop->count << " on " << loop->workers << " to launch " << loop->last << '\n';
    out << "launch " << i << " kernel " << plan.launches[i].kernel << " tasks " << plan.launches[i].tasks
        << '\n';
  }
  return std::move(out).str();
}

}  // namespace

tensor::Program fuse(const Graph& graph, const tensor::Machine& machine, const CompileOptions& options) {
  tensor::Program program = tensor::lower(graph);
  dump_program(options, "1-lowered.tensor", program);
  inline_maps(program, machine);
  sequence_updates(program);
  merge_stages(program);
  fuse_softmax(program, machine);
  order_for_memory(program);
  dump_program(options, "2-fused.tensor", program);
  return program;
}

Scheduled place(tensor::Program program, const Strategy& strategy, const PlanSettings& settings,
                const CompileOptions& options) {
  const tensor::Machine& machine = settings.machine;
  if (machine.packs_weights) use_winograd(program, machine, strategy.extra_weight_bytes);
  if (strategy.recomputes_first) recompute(program, machine, strategy.recomputing);
  share_scans(program, machine);
  align_scans(program, machine);
  tile_chains(program, machine, strategy.tiling);
  recompute(program, machine, {strategy.tiling.target_bytes, strategy.recomputing.byte_price});
  split_reductions(program, machine);
  skip_masked_work(program);
  open_exchanges(program);
  choose_layouts(program, machine);
  dump_program(options, "3-tiled.tensor", program);
  auto sources = std::make_shared<KernelSources>();
  PlanSettings own_settings = settings;
  if (strategy.tiling.target_bytes > 0) own_settings.arrange = nullptr;  // It takes memory that no pass sees.
  Plan plan = build_plan(program, own_settings, sources->kernels);
  verify(plan);
  if (!options.dump_folder.empty()) write_dump(options, "4-launches.txt", launch_listing(plan));
  return {std::move(plan), std::move(sources)};
}

}  // namespace toposc
