// Values that a graph file spells out: dtypes, shapes, numbers, tensors and attributes.
#pragma once

#include <span>

#include "frontend/sizes.h"
#include "graph/op.h"

namespace toposc::frontend {

// A list's items, or the value itself: one item may stand for a list of one.
std::span<const Json> one_or_many(const Json& json);
std::vector<std::string> read_names(const JsonDocument& document, const Json& json);

// The index of the string among `choices`; `what` is "dtype", say.
size_t read_choice(const JsonDocument& document, const Json& json, std::span<const std::string_view> choices,
                   std::string_view what);

DType read_dtype(const JsonDocument& document, const Json& json);
Shape read_shape(const Sizes& sizes, const Json& json);

// A number, a bool, "inf", "-inf" or "nan", in a dtype that keeps it whole.
std::optional<Scalar> as_number(const JsonDocument& document, const Json& json);
// One of those, or arithmetic on dims. Fails if an integer dtype cannot hold it.
Scalar read_scalar(const Sizes& sizes, const Json& json, DType dtype);

// The shape that nested lists have along their first items.
Shape literal_shape(const Json& json);
Tensor read_tensor(const Sizes& sizes, const Json& json, const Type& type);

lang::Attributes read_attributes(const Sizes& sizes, const lang::Op& op, const Json& node);

}  // namespace toposc::frontend
