#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace toposc::frontend {

struct Dependent {
  std::string_view name;
  TextPosition position;
  std::vector<int> needs;  // Indices of other items.
};

// Each item after those that it needs, and otherwise in the order given. Fails on a cycle, naming it.
std::vector<int> dependency_order(const JsonDocument& document, const std::vector<Dependent>& items);

}  // namespace toposc::frontend
