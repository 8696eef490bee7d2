#include "sample.h"

namespace toposc::report {
namespace {

enum SampleNode : uint8_t { X, W, S, A, B, C, Y };

const Type& sample_type() {
  static const Type type{DType::F32, {8, 8}};
  return type;
}

Graph sample_graph(const std::string& name) {
  const auto file =
      std::make_shared<SourceFile>("models/sample.json", "{\n x\n w\n s\n a\n\t \"b\": {add}\r\n c\n y\n}");
  Graph graph{.name = "sample", .origins = {}};
  const auto add = [&](const std::string& label, const char* op, Primitive primitive,
                       std::vector<NodeId> inputs) {
    const int origin = static_cast<int>(graph.origins.size());
    const auto id = static_cast<NodeId>(graph.nodes.size());
    graph.origins.push_back({label, op, {file, origin + 2, 2}, Phase::Forward, id});
    graph.nodes.push_back({std::move(primitive), std::move(inputs), sample_type(), origin});
    return id;
  };
  graph.variables = {{"x", Role::Input, add("x", "input", primitive::Source{0}, {})},
                     {"w", Role::Parameter, add("net.w", "param", primitive::Source{1}, {})},
                     {"s", Role::State, add("s", "state", primitive::Source{2}, {})}};
  const NodeId a = add("net.a", "mul", primitive::Map{ScalarOp::Mul}, {X, W});
  graph.nodes.push_back({primitive::Constant{Tensor::filled({}, Scalar::real(DType::F32, 2))}, {}, {}, B});
  const NodeId b = add("net.b", "add", primitive::Map{ScalarOp::Add}, {a, a + 1});
  const NodeId c = add(name, "exp", primitive::Map{ScalarOp::Exp}, {b});
  const NodeId y = add("y", "add", primitive::Map{ScalarOp::Add}, {c, S});
  graph.variables.back().next = y;
  graph.outputs = {{"y", y}};
  return graph;
}

}  // namespace

Sample make_sample(const std::string& name) {
  Sample sample{sample_graph(name)};
  Plan& plan = sample.plan;
  plan.name = "sample";
  plan.target = "x86-64-v3";
  plan.threads = 2;
  for (const Origin& origin : sample.graph.origins) {
    plan.nodes.push_back(
        {.name = origin.name, .op = origin.op, .origin = static_cast<int>(plan.nodes.size())});
  }
  const auto add_buffer = [&](Space space, Buffer::Kind kind, int node) {
    plan.buffers.push_back({.space = space, .kind = kind, .node = node, .type = sample_type(), .bytes = 256});
    return static_cast<int>(plan.buffers.size()) - 1;
  };
  const int x = add_buffer(Space::Input, Buffer::Kind::Variable, X);
  const int w = add_buffer(Space::Weight, Buffer::Kind::Variable, W);
  const int s = add_buffer(Space::State, Buffer::Kind::Variable, S);
  const int y = add_buffer(Space::Output, Buffer::Kind::Activation, Y);
  const int b = add_buffer(Space::Arena, Buffer::Kind::Activation, B);
  plan.buffers[b].last = 2;
  const int scratch = b + 1;
  plan.buffers.push_back(
      {Space::Arena, Buffer::Kind::Scratch, C, {DType::F32, {16}}, {}, 256, 64, 2, 128, 1, 1});

  const auto reads = [](int buffer) { return Launch::Argument{buffer, true, false}; };
  const auto writes = [](int buffer, int node) { return Launch::Argument{buffer, false, true, node}; };
  plan.launches = {{.arguments = {reads(x), reads(w), writes(b, B)}, .nodes = {A, B}},
                   {.arguments = {reads(b), writes(b, C), reads(scratch), writes(scratch, C)}, .nodes = {C}},
                   {.arguments = {reads(b), reads(s), writes(y, Y)}, .nodes = {Y}},
                   {.arguments = {reads(y), writes(s, Y)}, .nodes = {Y}}};
  for (Launch& launch : plan.launches) launch.estimated_seconds = 0.001;
  plan.loops = {{.first = 1, .last = 1, .count = 4, .workers = 2}};
  plan.space_bytes = {256, 256, 256, 256, 448};
  plan.unplanned_bytes = 896;
  return sample;
}

}  // namespace toposc::report
