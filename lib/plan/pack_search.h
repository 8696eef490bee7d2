#pragma once

#include <optional>

#include "plan/pack_problem.h"

namespace toposc::packing {

// Looks for a placement no higher than `capacity`. Given enough work, it finds one if there is one.
std::optional<Placement> search(const Problem& problem, int64_t capacity, int64_t work_limit);

}  // namespace toposc::packing
