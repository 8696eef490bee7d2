// Branches, loops and sequences, which are all resolved while importing.
#include <algorithm>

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

// A loop being unrolled. Its body's results from `first` on are the next carries and then values to stack.
class Iterations {
 public:
  Iterations(Node& node, Bindings carries, size_t first)
      : carries(std::move(carries)), node_(node), body_(node.graph("body")), first_(first) {
    if (body_.outputs.size() < first + this->carries.size()) fail("its body has too few outputs");
    stacks.resize(body_.outputs.size() - first - this->carries.size());
  }

  Bindings run(const Bindings& inputs) {
    check_unrolled(++count_);
    Bindings results = node_.run(body_, inputs);
    auto next = results.begin() + static_cast<ptrdiff_t>(first_);
    for (Binding& carry : carries) carry = *next++;
    for (Terms& parts : stacks) parts.push_back(tensor_of(*next++));
    return results;
  }

  Bindings carries;
  std::vector<Terms> stacks;

 private:
  Node& node_;
  const GraphDef& body_;
  size_t first_;
  int64_t count_ = 0;
};

Term convert_loop(Node& node) {
  if (node.inputs.size() < 2 || (!node.optional(0) && !node.optional(1)))
    fail("it has neither a count nor a condition");
  const int64_t count = node.optional(0) ? node.known_scalar(0).as_integer() : INT64_MAX;
  Iterations loop(node, {node.inputs.begin() + 2, node.inputs.end()}, 1);
  Term condition = node.optional(1) ? node[1] : node.draft.scalar(DType::Bool, 1);
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Tensor> holds = condition ? node.draft.evaluate(condition) : std::nullopt;
    if (!holds || holds->count() != 1)
      fail("its condition must be a constant, but depends on the model's inputs");
    if (holds->at(0).as_real() == 0) break;
    Bindings inputs{node.draft.full({}, Scalar::integer(DType::I64, i)), condition};
    inputs.insert(inputs.end(), loop.carries.begin(), loop.carries.end());
    const Bindings results = loop.run(inputs);
    if (node.optional(1)) condition = tensor_of(results[0]);
  }
  for (const Terms& parts : loop.stacks) loop.carries.emplace_back(stack(parts, 0));
  return give_all(node, loop.carries);
}

Term convert_scan(Node& node) {
  if (node.opset < 9) fail("before opset 9 it is not supported");
  const Terms operands = node.all();
  const auto scanned = node.get<int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(operands)) fail("'num_scan_inputs' is out of range");
  const auto entry = [&](std::string_view name, size_t index) {
    const Ints values = node.integers(name);
    return index < values.size() ? values[index] : 0;
  };
  Terms sequences(operands.end() - scanned, operands.end());
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = move_axis(sequences[i], entry("scan_input_axes", i), 0);
    if (entry("scan_input_directions", i) != 0)
      sequences[i] = op("flip", {sequences[i]}, {{"axis", Ints{0}}});
    if (sequences[i].size(0) != sequences[0].size(0)) fail("its sequences differ in length");
  }
  Iterations loop(node, {operands.begin(), operands.end() - scanned}, 0);
  for (int64_t step = 0; step < sequences[0].size(0); ++step) {
    Bindings inputs = loop.carries;
    for (const Term sequence : sequences) inputs.emplace_back(pick(sequence, 0, step));
    loop.run(inputs);
  }
  for (size_t i = 0; i < loop.stacks.size(); ++i) {
    if (entry("scan_output_directions", i) != 0) std::ranges::reverse(loop.stacks[i]);
    loop.carries.emplace_back(stack(loop.stacks[i], entry("scan_output_axes", i)));
  }
  return give_all(node, loop.carries);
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
      {"Loop", convert_loop},
      {"OptionalGetElement", [](Node& n) { return n[0]; }},
      {"OptionalHasElement", [](Node& n) { return n.draft.scalar(DType::Bool, n.optional(0) ? 1 : 0); }},
      {"Scan", convert_scan},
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
