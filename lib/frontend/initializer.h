// Seeded initialisers, with the distributions and defaults of torch.nn.init.
#pragma once

#include <functional>

#include "base/tensor.h"
#include "frontend/sizes.h"

namespace toposc::frontend {

using Initializer = std::function<Tensor(uint64_t seed)>;

// From a "value": nested lists, or one number to fill.
Initializer read_value(const Sizes& sizes, const Json& json, const Type& type);

// From an "init": a number, "kaiming_uniform", or {"kind": "normal", "std": 0.02}.
Initializer read_initializer(const Sizes& sizes, const Json& json, const Type& type, const std::string& name);

std::vector<std::string_view> initializer_names();

}  // namespace toposc::frontend
