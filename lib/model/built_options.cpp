#include "model/built_options.h"

#include <algorithm>

#include "io/file.h"

namespace toposc {

void check_against_built(const ModelOptions& asked, const ModelOptions& built, const Plan& plan) {
  const auto require = [&](bool agrees, std::string_view option) {
    if (agrees) return;
    throw file_error(
        asked.path, cat("the plan was not built with this ", option, "; make one that is with 'toposc build ",
                        asked.path.string(), " -o NEW.plan' and that option"));
  };
  const CompileOptions& compile = asked.compile;
  require(asked.graph.purpose != Purpose::Training || built.graph.purpose == Purpose::Training, "--train");
  require(!asked.graph.distributed || built.graph.distributed, "--distributed");
  require(std::ranges::includes(built.graph.dims, asked.graph.dims), "--dim");
  require(asked.graph.nodes.empty() || asked.graph.nodes == built.graph.nodes, "--node");
  require(!asked.graph.precision || asked.graph.precision == built.graph.precision, "--precision");
  require(asked.weights.empty(), "--weights");
  require(!asked.device_is_given || compile.device == plan.device, "--device");
  require(compile.target.empty() || compile.target == built.compile.target || compile.target == plan.target,
          "--target");
  require(compile.threads == 0 || compile.threads == built.compile.threads || compile.threads == plan.threads,
          "--threads");
  for (const auto& [key, value] : asked.graph.train) {
    const bool agrees = key == "epochs" || key == "steps" ||
                        (built.graph.train.contains(key) && built.graph.train.at(key) == value);
    std::string option = "--" + key;
    std::ranges::replace(option, '_', '-');
    require(agrees, option);
  }
}

ModelOptions over_built(ModelOptions asked, const ModelOptions& built) {
  GraphOptions& graph = asked.graph;
  if (built.graph.purpose == Purpose::Training) graph.purpose = Purpose::Training;
  graph.distributed |= built.graph.distributed;
  graph.dims.insert(built.graph.dims.begin(), built.graph.dims.end());
  graph.train.insert(built.graph.train.begin(), built.graph.train.end());
  if (graph.nodes.empty()) graph.nodes = built.graph.nodes;
  if (!graph.precision) graph.precision = built.graph.precision;
  if (!asked.seed) asked.seed = built.seed;
  CompileOptions& compile = asked.compile;
  if (!asked.device_is_given) compile.device = built.compile.device;
  if (compile.target.empty()) compile.target = built.compile.target;
  if (compile.threads == 0) compile.threads = built.compile.threads;
  if (compile.budget_bytes == 0) compile.budget_bytes = built.compile.budget_bytes;
  return asked;
}

}  // namespace toposc
