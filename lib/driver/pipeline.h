#pragma once

#include "driver/backend.h"

namespace toposc {

struct KernelSources {
  std::vector<expr::Kernel> kernels;
};

// Runs the passes from a graph to a verified plan, within `options.budget_bytes` if it can.
Scheduled run_pipeline(const Graph& graph, const Backend& backend, const CompileOptions& options);

void write_dump(const CompileOptions& options, const std::string& name, std::string_view contents);

}  // namespace toposc
