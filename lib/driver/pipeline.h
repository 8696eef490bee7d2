// The passes from a graph to a plan, in two halves: a search for a budget repeats only the second.
#pragma once

#include "driver/backend.h"
#include "tensor/passes.h"

namespace toposc {

struct KernelSources {
  std::vector<expr::Kernel> kernels;
};

struct Strategy {
  tensor::MemoryGoal recomputing;
  tensor::MemoryGoal tiling;
  // Tiles may then take in the copies; the other way round, only what tiles leave is recomputed.
  bool recomputes_first = false;
  int64_t extra_weight_bytes = INT64_MAX;  // That may be spent to save arithmetic.
};

tensor::Program fuse(const Graph& graph, const tensor::Machine& machine, const CompileOptions& options);
Scheduled place(tensor::Program program, const Strategy& strategy, const PlanSettings& settings,
                const CompileOptions& options);

void write_dump(const CompileOptions& options, const std::string& name, std::string_view contents);

}  // namespace toposc
