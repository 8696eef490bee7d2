#pragma once

#include <iosfwd>

#include "io/tensor_file.h"

namespace toposc {

// For people: a tensor of over a thousand elements shows only the ends of each axis.
void print_tensors(std::ostream& out, std::span<const NamedTensor> tensors);

// {"y": {"dtype": "f32", "shape": [2], "value": [1.5, "nan"]}}
void print_tensors_as_json(std::ostream& out, std::span<const NamedTensor> tensors);

}  // namespace toposc
