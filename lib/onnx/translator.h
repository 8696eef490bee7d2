#pragma once

#include "onnx/draft.h"
#include "onnx/import.h"

namespace toposc::onnx {

// Even where they are kept, those loops that can't be are unrolled.
enum class Loops : uint8_t { Kept, Unrolled };

// Adds the model to the draft, with functions inlined and branches taken, and gives its outputs.
// If they need anything unsupported, fails with a list of all that is.
std::vector<NamedTerm> translate(const Model& model, const Sizes& dims, Loops loops, Draft& draft);

}  // namespace toposc::onnx
