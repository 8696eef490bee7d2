#include <doctest/doctest.h>

#include "models.h"

namespace toposc::onnx {
namespace {

bool has_scan(const TestModel& model) { return model.imported().graph.find("\"scan\"") != std::string::npos; }

Tensor integer_tensor(const Shape& shape, const Numbers& values) {
  return tensor_of({DType::I64, shape}, values);
}

TEST_CASE("a loop's iterations share its body's weights") {
  TestModel m;
  m.output(m.node("Loop", {m.integers({3}), "", m.input(vector_of({1, 1}))}));
  ::onnx::GraphProto body = subgraph({"i", "go", "a"}, {"go", "b"});
  store(vector_of({2, 3}), *body.add_initializer());
  body.mutable_initializer(0)->set_name("w");
  add_node(*body.add_node(), "Mul", {"a", "w"}, {"b"});
  add_graph_attribute(m.last_node(), "body", body);
  CHECK(m.values() == Numbers{8, 27});
  CHECK(m.imported().weights.size() == 1);

  m.last_node().set_input(0, "");
  m.last_node().set_input(1, m.weight("forever", tensor_of({DType::Bool, {}}, {1})));
  CHECK_CONTAINS(m.error(), "more than the limit of 4096 steps");
}

TEST_CASE("a recurrent layer stops each sequence at its length") {
  for (const auto& [op, gates] : {std::pair("RNN", 1), std::pair("GRU", 3), std::pair("LSTM", 4)}) {
    TestModel m;
    const Strings operands{m.input({4, 1, 2}), m.weight("w", Shape{2, 3 * gates, 2}),
                           m.weight("r", Shape{2, 3 * gates, 3}), m.weight("b", Shape{2, 6 * gates})};
    const auto first_steps = [&](const std::string& x) {
      return m.node("Slice", {x, m.integers({0}), m.integers({3})});
    };
    Strings cut = operands;
    cut[0] = first_steps(cut[0]);
    Strings measured = operands;
    measured.push_back(m.input(tensor_of({DType::I32, {1}}, {3})));
    m.output(m.node(op, cut, {{"direction", "bidirectional"}}));
    m.output(first_steps(m.node(op, measured, {{"direction", "bidirectional"}})));
    const std::vector<Tensor> outputs = run(m.imported(), m.inputs);
    CHECK(difference(outputs[1], outputs[0], 1e-4) == "");
  }
}

TEST_CASE("loops within loops stay loops, and read values from every level around them") {
  TestModel m;
  const std::string table = m.node("Neg", {m.input(vector_of({-1, -2, -3, -4, -5, -6}))});
  const std::string half = m.number(0.5);
  const std::string count = m.integers({6});
  ::onnx::GraphProto inner = subgraph({"j", "on", "b"}, {"on", "b2"});
  add_node(*inner.add_node(), "Gather", {table, "j"}, {"entry"});
  add_node(*inner.add_node(), "Mul", {"entry", "factor"}, {"term"});
  add_node(*inner.add_node(), "Add", {"b", "term"}, {"b2"});
  ::onnx::GraphProto outer = subgraph({"i", "go", "a"}, {"go", "a2", "a", "a"});
  add_node(*outer.add_node(), "Cast", {"i"}, {"real"}, {{"to", int64_t{1}}});
  add_node(*outer.add_node(), "Mul", {"real", half}, {"factor"});
  add_node(*outer.add_node(), "Loop", {count, "go", "a"}, {"a2"});
  add_graph_attribute(*outer.mutable_node(2), "body", inner);
  const std::string first = m.number(100);
  add_node(*m.graph().add_node(), "Loop", {count, "", first}, {"total", "history", "again"});
  add_graph_attribute(m.last_node(), "body", outer);
  for (const std::string& name : Strings{"total", "history", half}) m.output(name);
  CHECK(has_scan(m));
  CHECK(m.values(0) == Numbers{257.5});
  CHECK(m.values(1) == Numbers{100, 100, 110.5, 131.5, 163, 205});
}

TEST_CASE("a long Scan follows its axes and directions") {
  TestModel m;
  const std::string x = m.input(tensor_of({DType::F32, {1, 5}}, {1, 2, 3, 4, 5}));
  const std::string zero = m.input(vector_of({0}));
  ::onnx::GraphProto body = subgraph({"a", "x"}, {"b", "b"});
  add_node(*body.add_node(), "Add", {"a", "x"}, {"b"});
  add_node(*m.graph().add_node(), "Scan", {zero, x}, {"", "sums"},
           {{"num_scan_inputs", int64_t{1}},
            {"scan_input_axes", Ints{1}},
            {"scan_input_directions", Ints{1}},
            {"scan_output_axes", Ints{-1}},
            {"scan_output_directions", Ints{1}}});
  add_graph_attribute(m.last_node(), "body", body);
  m.output("sums");
  CHECK(has_scan(m));
  CHECK(difference(run(m.imported(), m.inputs)[0], tensor_of({DType::F32, {1, 5}}, {15, 14, 12, 9, 5}), 0) ==
        "");
}

TEST_CASE("a loop is unrolled if its carry grows, it stops early, or its result is a shape") {
  const auto loop = [](TestModel& m, const std::string& first, const ::onnx::GraphProto& body) {
    const std::string go = m.constant(tensor_of({DType::Bool, {}}, {1}));
    const std::string last = m.node("Loop", {m.integers({7}), go, first});
    add_graph_attribute(m.last_node(), "body", body);
    return last;
  };
  TestModel m;
  ::onnx::GraphProto body = subgraph({"i", "go", "a"}, {"go", "b"});
  Numbers wanted(8, 3);
  SUBCASE("grows") {
    const std::string x = m.input(vector_of({3}));
    add_node(*body.add_node(), "Concat", {"a", x}, {"b"}, {{"axis", int64_t{0}}});
    m.output(loop(m, x, body));
  }
  SUBCASE("stops") {
    body.mutable_output(0)->set_name("more");
    add_node(*body.add_node(), "Less", {"i", m.constant(integer_tensor({}, {2}))}, {"more"});
    add_node(*body.add_node(), "Add", {"a", "a"}, {"b"});
    m.output(loop(m, m.input(vector_of({1})), body));
    wanted = {8};
  }
  SUBCASE("is a shape") {
    add_node(*body.add_node(), "Add", {"a", m.integers({1})}, {"b"});
    const std::string size = loop(m, m.integers({1}), body);
    m.output(m.node("Expand", {m.input(vector_of({3})), size}));
  }
  CHECK(!has_scan(m));
  CHECK(m.values() == wanted);
}

TEST_CASE("embedding bags of one size are one gather, and others are unrolled") {
  for (const bool is_even : {true, false}) {
    TestModel m;
    const std::string table = m.weight("table", tensor_of({DType::F32, {3, 1}}, {1, 10, 100}));
    const std::string indices = m.input(integer_tensor({6}, {0, 2, 1, 1, 2, 0}));
    const std::string first_axis = m.integers({0});
    ::onnx::GraphProto body = subgraph({"i", "go"}, {"go", "sum"});
    for (const auto& [name, bounds] :
         {std::pair("start", Ints{0, 2, is_even ? 4 : 5}), std::pair("end", Ints{2, is_even ? 4 : 5, 6})}) {
      add_node(*body.add_node(), "Gather", {m.integers(bounds), "i"}, {cat(name, "0")});
      add_node(*body.add_node(), "Unsqueeze", {cat(name, "0"), first_axis}, {name});
    }
    add_node(*body.add_node(), "Slice", {indices, "start", "end", first_axis}, {"bag"});
    add_node(*body.add_node(), "Gather", {table, "bag"}, {"rows"});
    add_node(*body.add_node(), "ReduceSum", {"rows", first_axis}, {"sum"}, {{"keepdims", int64_t{0}}});
    m.output(m.node("Loop", {m.integers({3}), ""}));
    add_graph_attribute(m.last_node(), "body", body);
    CHECK(m.values() == (is_even ? Numbers{101, 20, 101} : Numbers{101, 120, 1}));
    CHECK((m.imported().graph.find("\"stack\"") == std::string::npos) == is_even);
  }
}

}  // namespace
}  // namespace toposc::onnx
