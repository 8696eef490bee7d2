#include "stablehlo/export.h"

#include <algorithm>
#include <unordered_map>

#include "base/lists.h"
#include "stablehlo/arithmetic.h"
#include "stablehlo/movement.h"

namespace toposc::stablehlo {
namespace {

constexpr DType kFaultDType = DType::I32;

struct Checks {
  void add(const Graph& graph) {
    const std::vector<bool> live = live_nodes(graph);
    for (NodeId id = 0; id < std::ssize(live); ++id) {
      if (!live[id]) continue;
      const Node& node = graph.nodes[id];
      if (const auto* scan = node.as<primitive::Scan>()) add(*scan->body);
      const auto* check = node.as<primitive::Check>();
      if (check == nullptr) continue;
      messages.push_back(string_literal(cat("node '", graph.origin_of(id).name, "': ", check->message)));
      numbers[&node] = std::ssize(messages);
    }
  }

  std::vector<std::string> messages;
  std::unordered_map<const Node*, int64_t> numbers;
};

// Translates one graph, the model's or a scan's body.
class Translation {
 public:
  Translation(Writer& out, const Graph& graph, const Checks& checks, std::function<Value(int)> variables,
              Value fault)
      : out_(out),
        graph_(graph),
        checks_(checks),
        variables_(std::move(variables)),
        fault_(std::move(fault)),
        values_(graph.nodes.size()) {
    const std::vector<bool> live = live_nodes(graph);
    for (NodeId id = 0; id < std::ssize(live); ++id) {
      if (!live[id]) continue;
      out_.locate(graph.origin_of(id).name);
      values_[id] = translate(id);
    }
  }

  const Value& value_of(NodeId id) const { return values_[id].front(); }
  const Value& fault() const { return fault_; }

  Values outputs() const {
    Values values;
    for (const Output& output : graph_.outputs) values.push_back(value_of(output.node));
    return values;
  }

 private:
  Values translate(NodeId id) {
    const Node& node = graph_.nodes[id];
    Values in;
    for (const NodeId input : graph_.dependencies(id)) append(in, values_[input]);
    if (const auto* scan = node.as<primitive::Scan>()) return loop(*scan, in);
    if (node.type.count() == 0 && node.as<primitive::Check>() == nullptr) return {zeros(node.type)};
    return {std::visit([&](const auto& how) { return translate(how, node, in); }, node.primitive)};
  }

  Value zeros(const Type& type) { return out_.full(type.shape, Scalar::integer(type.dtype, 0)); }
  Value index(int64_t number) { return out_.full({}, Scalar::integer(DType::I64, number)); }
  static bool is_empty(const Value& value) { return value.type.count() == 0; }

  Value translate(const primitive::Source& source, const Node& /*node*/, const Values& /*in*/) {
    return variables_(source.variable);
  }
  Value translate(const primitive::Constant& constant, const Node& /*node*/, const Values& /*in*/) {
    return out_.constant(constant.value);
  }
  Value translate(primitive::Iota /*how*/, const Node& node, const Values& /*in*/) {
    return out_.iota(node.type, 0);
  }
  static Value translate(primitive::Composite /*how*/, const Node& /*node*/, const Values& in) {
    return in[0];
  }
  static Value translate(primitive::After /*how*/, const Node& /*node*/, const Values& in) { return in[0]; }
  static Value translate(primitive::Result how, const Node& /*node*/, const Values& in) {
    return in[how.index];
  }
  Value translate(primitive::Map how, const Node& node, const Values& in) {
    return map(out_, how.op, in, node.type.dtype);
  }
  Value translate(primitive::Reshape /*how*/, const Node& node, const Values& in) {
    return out_.reshape(in[0], node.type.shape);
  }
  Value translate(const primitive::View& how, const Node& node, const Values& in) {
    if (is_empty(in[0])) return out_.full(node.type.shape, how.fill.cast(node.type.dtype));
    return view(out_, how, in[0], node.type.shape);
  }
  Value translate(const primitive::Fold& how, const Node& node, const Values& in) {
    return is_empty(in[0]) ? zeros(node.type) : fold(out_, how.window, in[0], node.type.shape);
  }
  Value translate(primitive::Concat how, const Node& node, const Values& in) {
    return out_.op("concatenate", in, node.type, cat("dimension = ", how.axis, " : i64"));
  }
  Value translate(const primitive::Reduce& how, const Node& /*node*/, const Values& in) {
    return reduce(out_, how.op, in[0], {how.axes.begin(), how.axes.end()});
  }
  Value translate(const primitive::Contract& how, const Node& node, const Values& in) {
    return std::ranges::any_of(in, is_empty) ? zeros(node.type)
                                             : contract(out_, how, in[0], in[1], node.type);
  }
  Value translate(primitive::Gather how, const Node& node, const Values& in) {
    return is_empty(in[0]) ? zeros(node.type) : gather(out_, how.batch_rank, in[0], in[1], node.type.shape);
  }
  Value translate(const primitive::Scatter& how, const Node& /*node*/, const Values& in) {
    return is_empty(in[2]) ? in[0] : scatter(out_, how, in[0], in[1], in[2]);
  }

  Value translate(const primitive::Check& /*how*/, const Node& node, const Values& in) {
    const Value holds = reduce(out_, ScalarOp::And, in[1], counting(0, in[1].type.rank()));
    const Value is_settled = out_.op("or", {holds, out_.compare(fault_, "NE", zeros(fault_.type))});
    fault_ = out_.select(is_settled, fault_,
                         out_.full({}, Scalar::integer(kFaultDType, checks_.numbers.at(&node))));
    return in[0];
  }

  static Value translate(primitive::SumOverRanks /*how*/, const Node& /*node*/, const Values& /*in*/) {
    fail("a distributed step cannot be exported to StableHLO");
  }
  static Value translate(const primitive::Scan& /*how*/, const Node& /*node*/, const Values& /*in*/) {
    throw std::logic_error("a scan has several results");
  }

  // The operands of a dynamic slice that starts at row `counter`.
  Values at_row(Values operands, const Value& counter) {
    operands.push_back(counter);
    operands.insert(operands.end(), operands[0].type.rank() - 1, index(0));
    return operands;
  }

  static Shape as_row(Shape shape) {
    shape[0] = 1;
    return shape;
  }

  // What a loop carries is its results so far, then the fault, then the counter.
  Values iterate(const primitive::Scan& scan, const Values& in, const Values& carried) {
    const Graph& body = *scan.body;
    const Value& counter = carried.back();
    const auto variable = [&](int place) {
      if (place < scan.carries) return carried[place];
      if (place >= scan.carries + scan.sequences) return in[place];
      const Shape row = as_row(in[place].shape());
      return out_.reshape(out_.op("dynamic_slice", at_row({in[place]}, counter), {in[place].dtype(), row},
                                  "slice_sizes = " + array_of(row)),
                          body.type_of(body.variables[place].node).shape);
    };
    const Translation iteration(out_, body, checks_, variable, carried[carried.size() - 2]);
    Values next = iteration.outputs();
    for (size_t i = scan.carries; i < next.size(); ++i) {
      next[i] = out_.op("dynamic_update_slice",
                        at_row({carried[i], out_.reshape(next[i], as_row(carried[i].shape()))}, counter));
    }
    append(next, {iteration.fault(), out_.op("add", {counter, index(1)})});
    return next;
  }

  Values loop(const primitive::Scan& scan, const Values& in) {
    Values carried(in.begin(), in.begin() + scan.carries);
    for (const Output& output : std::span(scan.body->outputs).subspan(scan.carries)) {
      Type stack = scan.body->type_of(output.node);
      stack.shape.insert(stack.shape.begin(), scan.length);
      carried.push_back(zeros(stack));
    }
    if (scan.length == 0) return carried;
    append(carried, {fault_, index(0)});
    const std::vector<Type> types = types_of(carried);
    const Region goes_on = {
        types, [&](const Values& now) { return Values{out_.compare(now.back(), "LT", index(scan.length))}; }};
    const Region body = {types, [&](const Values& now) { return iterate(scan, in, now); }};
    Values results = out_.op("while", carried, types, "", {goes_on, body});
    results.pop_back();
    fault_ = results.back();
    results.pop_back();
    return results;
  }

  Writer& out_;
  const Graph& graph_;
  const Checks& checks_;
  std::function<Value(int)> variables_;
  Value fault_;
  std::vector<Values> values_;  // By node. Only a scan has other than one.
};

std::string declaration(const Type& type, std::string_view kind, std::string_view name) {
  return cat(spelling_of(type), " {toposc.kind = \"", kind, "\", toposc.name = ", string_literal(name), "}");
}

}  // namespace

std::vector<int> arguments_of(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int> inputs;
  std::vector<int> states;
  for (int index = 0; index < std::ssize(graph.variables); ++index) {
    const Variable& variable = graph.variables[index];
    if (!live[variable.node]) continue;
    if (variable.role == Role::Input) inputs.push_back(index);
    if (variable.next != kNoNode) states.push_back(index);
  }
  append(inputs, states);
  return inputs;
}

void write_module(const Graph& graph, const std::function<Tensor(int)>& weights,
                  const std::function<void(std::string_view)>& sink) {
  Writer out(sink);
  Checks checks;
  checks.add(graph);
  std::unordered_map<int, Value> arguments;
  std::vector<std::string> takes;
  std::vector<std::string> gives;
  std::vector<NodeId> results;
  for (const Output& output : graph.outputs) {
    gives.push_back(declaration(graph.type_of(output.node), "output", output.name));
    results.push_back(output.node);
  }
  for (const int index : arguments_of(graph)) {
    const Variable& variable = graph.variables[index];
    const Value& value = arguments[index] = out.fresh(graph.type_of(variable.node));
    const std::string text =
        declaration(value.type, variable.next == kNoNode ? "input" : "state", variable.name);
    takes.push_back(cat(value.name, ": ", text));
    if (variable.next == kNoNode) continue;
    gives.push_back(text);
    results.push_back(variable.next);
  }
  if (!checks.messages.empty()) gives.push_back(declaration({kFaultDType, {}}, "fault", "fault"));
  constexpr std::string_view kBreak = ",\n      ";
  out.text(cat("module attributes {toposc.format = ", kFormatVersion,
               " : i64, toposc.name = ", string_literal(graph.name), ", toposc.faults = [",
               join(checks.messages), "]} {\n  func.func public @main(\n      ", join(takes, kBreak),
               "\n  ) -> (\n      ", join(gives, kBreak), "\n  ) {\n"));

  const auto variable = [&](int index) {
    return arguments.contains(index) ? arguments.at(index) : out.constant(weights(index));
  };
  const Translation step(out, graph, checks, variable, out.full({}, Scalar::integer(kFaultDType, 0)));
  Values returned;
  for (const NodeId id : results) returned.push_back(step.value_of(id));
  if (!checks.messages.empty()) returned.push_back(step.fault());
  out.end_block("func.return", returned);
  out.text("  }\n}\n");
  out.flush();
}

}  // namespace toposc::stablehlo
