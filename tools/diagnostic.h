#pragma once

#include <string>

#include "base/error.h"

namespace toposc {

// The error as a compiler shows it, with every control character made harmless:
//   model.json:14:22: error: unknown op 'rleu'; did you mean 'relu'?
//      14 |     "y": {"op": "rleu", "in": ["x"]}
//         |                 ^
std::string render(const Error& error);

}  // namespace toposc
