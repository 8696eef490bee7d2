// Fits a file's tensors to the dtypes that a graph declares.
#pragma once

#include "base/tensor.h"

namespace toposc {

// Floats convert to any float dtype, and integers to any dtype that holds every one of them. Otherwise
// this fails with a message that starts with `subject`.
void check_convertible(const Tensor& tensor, DType dtype, const std::string& subject);

// Casts `count` elements. The memory need not be aligned.
void convert_elements(const std::byte* source, DType from, std::byte* destination, DType to, int64_t count);

// The tensor itself if it has the dtype already.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace toposc
