// Derivatives, recorded as ordinary nodes, so that they can be differentiated in turn.
#pragma once

#include "graph/builder.h"

namespace toposc::lang {

// For each of `xs`, the sum over `ys` of the cotangent times the Jacobian; absent where no y depends on it.
// Absent cotangents are zero. `on_found` is given each that is present, by its place in `xs`, as soon as the
// nodes that make it have been added.
Values pull_back(const Values& ys, const Values& cotangents, const Values& xs,
                 const std::function<void(size_t, Value)>& on_found = {});

Value vjp(Value y, Value x, Value cotangent);
Value jvp(Value y, Value x, Value tangent);
// Shaped [y's axes..., x's axes...].
Value jacobian(Value y, Value x);

}  // namespace toposc::lang
