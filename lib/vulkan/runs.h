// Finds the loads and stores of neighbouring elements that one aligned access of 8 or 16 bytes can replace.
#pragma once

#include <unordered_map>

#include "loop/ir.h"

namespace toposc::vulkan {

struct Run {
  std::vector<loop::Value> members;     // By address.
  loop::Value leader = loop::kNoValue;  // Where the access stands: the first load, or the last store.
};

// Gives each member's run.
std::unordered_map<loop::Value, Run> find_runs(const loop::Function& function);

}  // namespace toposc::vulkan
