#pragma once

#include "tensor/program.h"

namespace toposc::tensor {

// Where the element at `indices` lies in the value's buffer. Row-major if the value has no layout yet.
Index address_of(Algebra& algebra, const Value& value, std::span<const Index> indices);

// The elements in the value's buffer, padding included.
int64_t stored_count(const Value& value);

}  // namespace toposc::tensor
