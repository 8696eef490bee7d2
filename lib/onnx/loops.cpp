// Loop and Scan. A long one becomes a scan if each iteration is the same graph; any other is unrolled.
#include <algorithm>

#include "graph/algebra.h"
#include "onnx/bags.h"
#include "onnx/node.h"
#include "onnx/scan.h"

namespace toposc::onnx {
namespace {

// So few iterations gain more from fusing with one another than they cost to compile.
constexpr int64_t kLongestAlwaysUnrolled = 4;
constexpr int64_t kLongestUnrolled = 4096;

bool is_surely_true(Term condition) {
  const std::optional<Tensor> value = condition ? condition.draft().evaluate(condition) : std::nullopt;
  return value && value->count() == 1 && value->at(0).as_real() != 0;
}

Terms tensors_of(const Bindings& bindings) {
  Terms terms;
  for (const Binding& binding : bindings) {
    terms.push_back(tensor_of(binding));
    if (!terms.back()) fail("one of its values is missing");
  }
  return terms;
}

// Gives the node its outputs by `make_scan`, unless that fails, as it does where a shape changes.
bool try_scan(Node& node, int64_t length, const std::function<Terms()>& make_scan) {
  return length > kLongestAlwaysUnrolled && node.attempt([&] {
    const Terms results = make_scan();
    node.outputs.assign(results.begin(), results.end());
  });
}

// A loop being unrolled. Its body's results from `first` on are the next carries and then values to stack.
class Iterations {
 public:
  Iterations(Node& node, Bindings carries, size_t first)
      : carries(std::move(carries)), node_(node), body_(node.graph("body")), first_(first) {
    if (body_.outputs.size() < first + this->carries.size()) fail("its body has too few outputs");
    stacks_.resize(body_.outputs.size() - first - this->carries.size());
  }

  Bindings run(const Bindings& inputs) {
    if (++count_ > kLongestUnrolled)
      fail("it must be unrolled, and has more than the limit of ", kLongestUnrolled, " steps");
    Bindings results = node_.run(body_, inputs);
    auto next = results.begin() + static_cast<ptrdiff_t>(first_);
    for (Binding& carry : carries) carry = *next++;
    for (Terms& parts : stacks_) parts.push_back(tensor_of(*next++));
    return results;
  }

  void finish() {
    node_.outputs = carries;
    for (const Terms& parts : stacks_) node_.outputs.emplace_back(stack(parts, 0));
  }

  Bindings carries;

 private:
  Node& node_;
  const GraphDef& body_;
  size_t first_;
  std::vector<Terms> stacks_;
  int64_t count_ = 0;
};

Terms scan_counted_loop(Node& node, const Bindings& carries, int64_t count, Term condition) {
  const Term counters = arange(node.draft, checked_size(count, "a count"));
  return scan(tensors_of(carries), {counters}, [&](const Terms& arguments) {
    Bindings inputs{arguments.back(), condition};
    inputs.insert(inputs.end(), arguments.begin(), arguments.end() - 1);
    const Terms results = tensors_of(node.run(node.graph("body"), inputs));
    if (node.optional(1) && !is_surely_true(results[0])) fail("it may stop early");
    return Terms(results.begin() + 1, results.end());
  });
}

Term convert_loop(Node& node) {
  if (node.inputs.size() < 2 || (!node.optional(0) && !node.optional(1)))
    fail("it has neither a count nor a condition");
  const int64_t count = node.optional(0) ? node.known_scalar(0).as_integer() : INT64_MAX;
  Iterations loop(node, {node.inputs.begin() + 2, node.inputs.end()}, 1);
  Term condition = node.optional(1) ? node[1] : node.draft.scalar(DType::Bool, 1);
  if (is_surely_true(condition) && (node.attempt([&] {
        node.give(0, embedding_bags(node, count));
      }) || try_scan(node, count, [&] { return scan_counted_loop(node, loop.carries, count, condition); }))) {
    return {};
  }
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Tensor> holds = condition ? node.draft.evaluate(condition) : std::nullopt;
    if (!holds || holds->count() != 1)
      fail("its condition must be a constant, but depends on the model's inputs");
    if (holds->at(0).as_real() == 0) break;
    const Bindings counters{node.draft.full({}, Scalar::integer(DType::I64, i)), condition};
    const Bindings results = loop.run(lang::joined(counters, loop.carries));
    if (node.optional(1)) condition = tensor_of(results[0]);
  }
  loop.finish();
  return {};
}

// Entry `index` of one of Scan's lists of axes or directions.
int64_t scan_setting(Node& node, std::string_view name, size_t index) {
  const Ints values = node.integers(name);
  return index < values.size() ? values[index] : 0;
}

Term convert_scan(Node& node) {
  if (node.opset < 9) fail("before opset 9 it is not supported");
  const Terms operands = node.all();
  const auto scanned = node.get<int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(operands)) fail("'num_scan_inputs' is out of range");
  const Terms carries(operands.begin(), operands.end() - scanned);
  Terms sequences(operands.end() - scanned, operands.end());
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = move_axis(sequences[i], scan_setting(node, "scan_input_axes", i), 0);
    if (scan_setting(node, "scan_input_directions", i) != 0) sequences[i] = flip(sequences[i], 0);
    if (sequences[i].size(0) != sequences[0].size(0)) fail("its sequences differ in length");
  }
  Iterations loop(node, {carries.begin(), carries.end()}, 0);
  const auto body = [&](const Terms& arguments) {
    return tensors_of(node.run(node.graph("body"), {arguments.begin(), arguments.end()}));
  };
  if (!try_scan(node, sequences[0].size(0), [&] { return scan(carries, sequences, body); })) {
    for (int64_t step = 0; step < sequences[0].size(0); ++step) {
      Bindings inputs = loop.carries;
      for (const Term sequence : sequences) inputs.emplace_back(pick(sequence, 0, step));
      loop.run(inputs);
    }
    loop.finish();
  }
  for (size_t i = 0; carries.size() + i < node.outputs.size(); ++i) {
    Term steps = tensor_of(node.outputs[carries.size() + i]);
    if (scan_setting(node, "scan_output_directions", i) != 0) steps = flip(steps, 0);
    node.give(carries.size() + i, move_axis(steps, 0, scan_setting(node, "scan_output_axes", i)));
  }
  return {};
}

}  // namespace

Converters loop_converters() { return {{"Loop", convert_loop}, {"Scan", convert_scan}}; }

}  // namespace toposc::onnx
