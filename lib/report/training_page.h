#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace toposc::report {

struct Series {
  std::string name;                                // "validation loss"
  std::string panel;                               // "loss". Series of one panel share a chart.
  std::vector<std::pair<int64_t, double>> points;  // Step and value, in order of step.
};

// One HTML page, with no script, that charts a run's loss and metrics.
std::string training_page(const std::string& name, std::span<const Series> series);

}  // namespace toposc::report
