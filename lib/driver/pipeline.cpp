#include "driver/pipeline.h"

#include "io/file.h"
#include "plan/verify.h"
#include "tensor/passes.h"

namespace toposc {

void write_dump(const CompileOptions& options, const std::string& name, std::string_view contents) {
  std::filesystem::create_directories(options.dump_folder);
  write_file(options.dump_folder / name, contents);
}

Scheduled run_pipeline(const Graph& graph, const Backend& backend, const CompileOptions& options) {
  const tensor::Machine& machine = backend.settings.machine;
  tensor::Program program = tensor::lower(graph);
  const auto dump = [&](const char* name) {
    if (!options.dump_folder.empty()) write_dump(options, name, to_string(program));
  };
  dump("1-lowered.tensor");
  inline_maps(program);
  sequence_updates(program);
  merge_stages(program);
  order_for_memory(program);
  dump("2-fused.tensor");
  split_reductions(program, machine);
  choose_layouts(program, machine);
  dump("3-tiled.tensor");
  auto sources = std::make_shared<KernelSources>();
  Plan plan = build_plan(program, backend.settings, sources->kernels);
  verify(plan);
  return {std::move(plan), std::move(sources)};
}

}  // namespace toposc
