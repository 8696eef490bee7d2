#pragma once

#include <string>

#include "graph/builder.h"

namespace toposc::lang {

struct OpFamily {
  std::string_view title;
  std::vector<Op> ops;
};

const std::vector<OpFamily>& op_families();
// Sorted by name.
const std::vector<const Op*>& all_ops();
// Null if there is none.
const Op* find_op(std::string_view name);

// An optional operand is left off the end, or skipped with `{}`. Throws an Error that says what was expected
// and what was found; the caller knows the node and its location.
Value call(Builder& builder, std::string_view op, const std::vector<Operand>& operands,
           Attributes attributes = {});

// The manual's page of ops, man/toposc-ops.7.md.
std::string op_reference();

}  // namespace toposc::lang
