#include <doctest/doctest.h>

#include <random>

#include "base/shape.h"
#include "expr/rewriter.h"

namespace toposc::expr {
namespace {

TEST_CASE("a reshape that is undone leaves no division") {
  Algebra algebra;
  const Shape shape = {5, 6, 7, 4};
  const Index flat = algebra.variable(0, element_count(shape));
  CHECK(algebra.flatten(algebra.unflatten(flat, shape), shape) == flat);
  const std::vector<Index> indices = algebra.variables(shape);
  CHECK(algebra.unflatten(algebra.flatten(indices, shape), shape) == indices);
}

TEST_CASE("simplified index maps keep their values, within their stated ranges") {
  std::mt19937 random(7);
  const auto between = [&](int low, int high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    Algebra algebra;
    const Shape extents = {between(1, 12), between(1, 12), between(1, 40)};
    std::vector<Index> indices = algebra.variables(extents);
    std::vector<int64_t> values;
    Rewriter at_point(algebra);
    for (const int64_t extent : extents) {
      values.push_back(between(0, static_cast<int>(extent) - 1));
      at_point.bind(static_cast<int>(values.size()) - 1, algebra.constant(values.back()));
    }
    for (int step = 0; step < 10; ++step) {
      const size_t a = random() % values.size();
      const size_t b = random() % values.size();
      const int64_t number = between(1, 12);
      const int64_t signed_number = between(-12, 12);
      const std::array<std::pair<Index, int64_t>, 4> choices = {{
          {algebra.div(indices[a], number), floor_div(values[a], number)},
          {algebra.mod(indices[a], number), floor_mod(values[a], number)},
          {algebra.shift(indices[a], signed_number), values[a] + signed_number},
          {algebra.add(indices[a], indices[b], signed_number), values[a] + (values[b] * signed_number)},
      }};
      const auto [index, value] = choices[random() % choices.size()];
      INFO(algebra.to_string(index));
      REQUIRE(at_point(index) == algebra.constant(value));
      REQUIRE((algebra[index].min <= value && value <= algebra[index].max));
      indices.push_back(index);
      values.push_back(value);
    }
  }
}

}  // namespace
}  // namespace toposc::expr
