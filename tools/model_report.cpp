#include "model_report.h"

#include <algorithm>

namespace toposc {

report::Report report_of(Model& model, std::span<const double> measured) {
  report::Report result = report::make_report(model.plan(), model.graph(), measured);
  if (result.name.empty()) result.name = model.options().path.stem().string();
  const GraphOptions& options = model.options().graph;
  for (const auto& [name, size] : options.dims) result.dims[name] = cat(size);
  for (const auto& [name, json] : options.train) {
    std::ranges::remove_copy(json, std::back_inserter(result.settings[name]), '"');
  }
  if (!options.nodes.empty()) result.settings["node"] = join(options.nodes, ",");
  if (model.graph().precision != DType::F32) result.settings["precision"] = name_of(model.graph().precision);
  return result;
}

}  // namespace toposc
