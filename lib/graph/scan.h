#pragma once

#include <functional>

#include "graph/value.h"

namespace toposc::lang {

struct ScanValues {
  Values carries;
  Values outputs;
};

// Gives the next carries, and the values to stack, from the carries and one slice of each sequence.
using ScanBody = std::function<ScanValues(const Values& carries, const Values& slices)>;

// Loops `length` times over the first axis of `sequences`, from their end if `reverse`, and gives the last
// carries and the stacked outputs, which are in the sequences' order either way.
//
// `body` is called once, and uses the same builder: it may read any earlier value and declare variables.
// Whatever it computes from neither carries nor slices is computed once, before the loop. Its other values
// mean nothing once it has returned.
ScanValues scan(Builder& builder, int64_t length, const Values& carries, const Values& sequences,
                const ScanBody& body, bool reverse = false);

// Copies a Scan's body into the builder's graph, with `arguments` for its variables, and gives its outputs.
// `substitute` gives what is to stand for each node's copy.
Values inline_body(Builder& builder, const Graph& body, const Values& arguments,
                   const std::function<Value(NodeId original, Value copy)>& substitute);

}  // namespace toposc::lang
