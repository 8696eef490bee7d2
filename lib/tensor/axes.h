// Changing a nest's axes, and reading what its index maps say about them.
#pragma once

#include "tensor/program.h"

namespace toposc::tensor {

// One axis of a nest within an index: index = ... + scale * axis + ...
struct Digit {
  int axis = 0;
  int64_t scale = 1;
  int64_t extent = 1;
};

// The axes of which `index` is a mixed-radix number that takes each value in [0, size) once, highest first.
std::optional<std::vector<Digit>> digits_of(const Algebra& algebra, Index index, int64_t size,
                                            int variable_limit = expr::kFirstCounter);

// Whether the indices pair the nest's parallel points with the shape's elements one to one.
bool is_one_to_one(const Algebra& algebra, const Nest& nest, std::span<const Index> indices,
                   const Shape& shape);

// For one-to-one `indices`: binds each of their axes to the value it has where they equal `place`.
void bind_inverse(Algebra& algebra, Rewriter& rewriter, std::span<const Index> indices, const Shape& shape,
                  std::span<const Index> place);

// Replaces the axis by two, of which the second has `inner_extent`, which must divide its extent.
void split_axis(Algebra& algebra, Nest& nest, int axis, int64_t inner_extent);

// Keeps only the axes listed, in that order.
void permute_axes(Algebra& algebra, Nest& nest, const std::vector<int>& order);

// Splits axes until no index divides by what a split can remove, and drops axes of one point: a flattened
// image read by a linear layer becomes three plain loops.
void refine_axes(Algebra& algebra, Nest& nest);

// Whether both factors are reused enough for the nest to be bound by its multiply-adds.
bool is_contraction(const Algebra& algebra, const Nest& nest);

// Lane operations, a multiply-add counting as one.
double operation_count(const Algebra& algebra, const Nest& nest);

}  // namespace toposc::tensor
