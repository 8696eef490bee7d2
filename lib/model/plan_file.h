// What a model keeps in a plan's file: its options and its variables, so that it can be built again.
#pragma once

#include "model/options.h"
#include "planfile/plan_file.h"

namespace toposc {

ModelOptions built_options(const PlanFile& file);

struct PlanContents {
  const SourceFile& source;
  const ModelOptions& options;
  const Graph& graph;
  const Plan& plan;
  const std::vector<KernelCode>& code;
  VariableValues values;
};

void save_plan_file(const std::filesystem::path& path, const PlanContents& contents);

}  // namespace toposc
