// Branches and sequences, which are resolved while importing.
#include "onnx/node.h"

namespace toposc::onnx {
namespace {

constexpr int64_t kMaxSequenceLength = 1 << 16;

Term give_all(Node& node, Bindings outputs) {
  node.outputs = std::move(outputs);
  return {};
}

Term convert_if(Node& node) {
  const GraphDef& then_branch = node.graph("then_branch");
  const GraphDef& else_branch = node.graph("else_branch");
  return give_all(node, node.run(node.known_scalar(0).as_real() != 0 ? then_branch : else_branch, {}));
}

// Counts a negative position from the end. `slack` is 1 where the end itself is a position.
int64_t sequence_position(Node& node, size_t index, int64_t slack) {
  const int64_t length = std::ssize(node.sequence(0));
  const int64_t position = node.optional(index) ? node.known_scalar(index).as_integer() : length - 1 + slack;
  if (position < -length || position >= length + slack)
    fail("there is no position ", position, " in a sequence of ", length);
  return position < 0 ? position + length : position;
}

Term convert_sequence_insert(Node& node) {
  Terms items = node.sequence(0);
  if (items.size() >= kMaxSequenceLength)
    fail("a sequence may have at most ", kMaxSequenceLength, " tensors");
  items.insert(items.begin() + sequence_position(node, 2, 1), node[1]);
  return give_all(node, {items});
}

Term convert_sequence_erase(Node& node) {
  Terms items = node.sequence(0);
  items.erase(items.begin() + sequence_position(node, 1, 0));
  return give_all(node, {items});
}

Term convert_split_to_sequence(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const bool keeps = node.flag("keepdims", true) || node.optional(1);
  const Ints sizes = node.optional(1) ? node.known_integers(1) : Ints{1};
  const bool is_list = node.optional(1) && node[1].rank() > 0;
  Terms items;
  for (int64_t start = 0; is_list ? items.size() < sizes.size() : start < node[0].size(axis);) {
    if (items.size() >= kMaxSequenceLength)
      fail("a sequence may have at most ", kMaxSequenceLength, " tensors");
    const int64_t stop =
        start + checked_size(sizes[is_list ? items.size() : 0], "a part's size", is_list ? 0 : 1);
    items.push_back(keeps ? slice(node[0], axis, start, stop) : pick(node[0], axis, start));
    start = stop;
  }
  return give_all(node, {items});
}

Term convert_concat_from_sequence(Node& node) {
  const auto axis = node.get<int64_t>("axis");
  return node.flag("new_axis") ? stack(node.sequence(0), axis) : concat(node.sequence(0), axis);
}

}  // namespace

Converters control_converters() {
  return {
      {"ConcatFromSequence", convert_concat_from_sequence},
      {"If", convert_if},
      {"OptionalGetElement", [](Node& n) { return n[0]; }},
      {"OptionalHasElement", [](Node& n) { return n.draft.scalar(DType::Bool, n.optional(0) ? 1 : 0); }},
      {"SequenceAt", [](Node& n) { return n.sequence(0)[sequence_position(n, 1, 0)]; }},
      {"SequenceConstruct", [](Node& n) { return give_all(n, {n.all()}); }},
      {"SequenceEmpty",
       [](Node& n) {
         n.ignore("dtype");
         return give_all(n, {Terms{}});
       }},
      {"SequenceErase", convert_sequence_erase},
      {"SequenceInsert", convert_sequence_insert},
      {"SequenceLength",
       [](Node& n) { return n.draft.scalar(DType::I64, static_cast<double>(n.sequence(0).size())); }},
      {"SplitToSequence", convert_split_to_sequence},
  };
}

}  // namespace toposc::onnx
