#include <doctest/doctest.h>

#include <cmath>
#include <numbers>

#include "models.h"

namespace toposc::onnx {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr int64_t kLength = 9;

bool calls(const Imported& imported, const std::string& op) {
  return imported.graph.find(R"("op": ")" + op + '"') != std::string::npos;
}

// Checks the values against those of the model as it is spelled out.
Imported simplified(TestModel& model, const std::string& result) {
  model.output(result);
  const Imported imported = model.imported();
  TestModel spelled;
  spelled.message = model.message;
  spelled.inputs = model.inputs;
  spelled.graph().clear_node();
  for (const ::onnx::NodeProto& node : model.graph().node()) {
    // No rule sees through a clip, which with no bounds changes nothing.
    ::onnx::NodeProto& copy = *spelled.graph().add_node() = node;
    if (node.op_type() != "Softmax" && node.op_type() != "Erf" && node.op_type() != "Tanh" &&
        node.op_type() != "Sqrt" && node.op_type() != "Sigmoid")
      continue;
    copy.set_output(0, node.output(0) + "_hidden");
    add_node(*spelled.graph().add_node(), "Clip", {copy.output(0)}, {node.output(0)});
  }
  CHECK(difference(run(imported, model.inputs)[0], run(spelled.imported(), model.inputs)[0], 1e-4) == "");
  return imported;
}

Tensor triangle(DType dtype, double lower, double upper) {
  std::vector<double> values;
  for (int64_t i = 0; i < kLength * kLength; ++i)
    values.push_back(i % kLength <= i / kLength ? lower : upper);
  return tensor_of({dtype, {1, 1, kLength, kLength}}, values);
}

struct AttentionModel : TestModel {
  std::string scores() {
    const std::string q = node("Mul", {input({2, 3, kLength, 4}), number(0.7)});
    const std::string k = node("Transpose", {input({2, kLength, 3, 4})}, {{"perm", Ints{0, 2, 3, 1}}});
    return node("Div", {node("MatMul", {q, k}), number(3)});
  }
  Imported finish(const std::string& masked, bool cleans = false) {
    std::string weights = node("Softmax", {masked});
    if (cleans) weights = node("Where", {node("IsNaN", {weights}), number(0), weights});
    return simplified(*this, node("MatMul", {weights, input({2, 3, kLength, 5})}));
  }
};

TEST_CASE("a causal mask in any spelling becomes an attribute") {
  AttentionModel m;
  const std::string scores = m.scores();
  std::string masked;
  SUBCASE("a stored bias") {
    masked = m.node("Add", {scores, m.weight("h.mask", triangle(DType::F32, 0, kMinusInfinity))});
  }
  SUBCASE("stored bools") {
    masked = m.node("Where", {m.constant(triangle(DType::Bool, 1, 0)), scores, m.number(-3e38)});
  }
  SUBCASE("cut from stored ones") {
    const std::string ones =
        m.weight("val_1", Tensor::filled({kLength, kLength}, Scalar::real(DType::F32, 1)));
    const std::string hidden = m.node("Equal", {m.node("Trilu", {ones}, {{"upper", 0}}), m.number(0)});
    masked = m.node("Where", {hidden, m.number(kMinusInfinity), scores});
  }
  SUBCASE("compared positions") {
    const std::string places = m.node("Range", {m.number(0), m.number(kLength), m.number(1)});
    const std::string seen = m.node("LessOrEqual", {places, m.node("Unsqueeze", {places, m.integers({1})})});
    masked = m.node("Add", {m.node("Where", {seen, m.number(0), m.number(kMinusInfinity)}), scores});
  }
  const Imported imported = m.finish(masked);
  CHECK_CONTAINS(imported.graph, "\"causal\": true");
  CHECK(!calls(imported, "where"));
  CHECK(imported.weights.empty());
}

TEST_CASE("other masks keep their meaning, in rows that see no key too") {
  AttentionModel m;
  const std::string scores = m.scores();
  std::vector<double> keys(2 * kLength);
  keys[1] = keys[4] = 1;
  const std::string seen = m.input(tensor_of({DType::Bool, {2, 1, 1, kLength}}, keys));
  std::string masked;
  SUBCASE("-inf") { masked = m.node("Where", {seen, scores, m.number(kMinusInfinity)}); }
  SUBCASE("the lowest number") { masked = m.node("Where", {seen, scores, m.number(-3e38)}); }
  SUBCASE("a shallow triangle") { masked = m.node("Add", {scores, m.constant(triangle(DType::F32, 0, -2))}); }
  SUBCASE("a trainable bias of zeros") {
    masked = m.node("Add", {scores, m.weight("b.bias", Tensor({DType::F32, {kLength, kLength}}))});
  }
  SUBCASE("one row of a triangle, for every query") {
    const std::string whole = m.constant(triangle(DType::F32, 0, kMinusInfinity));
    masked =
        m.node("Add", {scores, m.node("Slice", {whole, m.integers({0}), m.integers({1}), m.integers({2})})});
  }
  SUBCASE("scaled afterwards") {
    masked = m.node("Mul", {m.node("Add", {scores, m.input({kLength})}), m.number(2)});
  }
  SUBCASE("with a causal one") {
    const std::string causal = m.node("Add", {scores, m.constant(triangle(DType::F32, 0, kMinusInfinity))});
    masked = m.node("Where", {seen, causal, m.number(kMinusInfinity)});
  }
  SUBCASE("beside a finite causal one") {
    const std::string causal = m.node("Add", {scores, m.constant(triangle(DType::F32, 0, -1e38))});
    masked = m.node("Where", {seen, causal, m.number(kMinusInfinity)});
  }
  const Imported imported = m.finish(masked);
  CHECK(calls(imported, "attention"));
  CHECK(!calls(imported, "softmax"));
}

TEST_CASE("the clean-up of rows that see no key is attention's own") {
  AttentionModel m;
  const std::string seen = m.input(Tensor({DType::Bool, {kLength}}));
  CHECK(!calls(m.finish(m.node("Where", {seen, m.scores(), m.number(kMinusInfinity)}), true), "where"));
}

TEST_CASE("weights that are an output too are not computed twice") {
  AttentionModel m;
  const std::string weights = m.node("Softmax", {m.scores()});
  m.output(weights);
  m.output(m.node("MatMul", {weights, m.input({kLength, 2})}));
  CHECK(!calls(m.imported(), "attention"));
}

TEST_CASE("spelled-out activations become the named ops") {
  TestModel m;
  const std::string x = m.input({3, 5});
  const auto gated = [&](const std::string& gate) {
    return m.node("Mul", {m.node("Mul", {m.number(0.5), x}), m.node("Add", {gate, m.number(1)})});
  };
  SUBCASE("GELU") {
    CHECK(calls(simplified(m, gated(m.node("Erf", {m.node("Div", {x, m.number(std::numbers::sqrt2)})}))),
                "gelu"));
  }
  SUBCASE("not GELU") {
    CHECK(!calls(simplified(m, gated(m.node("Erf", {m.node("Div", {x, m.number(1.41)})}))), "gelu"));
  }
  SUBCASE("GELU by tanh") {
    const std::string cubic = m.node("Mul", {m.node("Pow", {x, m.number(3)}), m.number(0.044715)});
    const std::string gate =
        m.node("Tanh", {m.node("Mul", {m.node("Add", {x, cubic}), m.number(0.7978845608)})});
    CHECK_CONTAINS(simplified(m, gated(gate)).graph, R"("approximate": "tanh")");
  }
  SUBCASE("SiLU") { CHECK(calls(simplified(m, m.node("Mul", {m.node("Sigmoid", {x}), x})), "silu")); }
}

TEST_CASE("spelled-out norms become the named ops, with their weights") {
  TestModel m;
  const std::string x = m.input({3, 5});
  const auto mean = [&](const std::string& of) { return m.node("ReduceMean", {of}, {{"axes", Ints{-1}}}); };
  const auto root = [&](const std::string& of) {
    return m.node("Sqrt", {m.node("Add", {mean(m.node("Pow", {of, m.number(2)})), m.number(0.25)})});
  };
  SUBCASE("layer norm") {
    const std::string centred = m.node("Sub", {x, mean(x)});
    const std::string scaled =
        m.node("Mul", {m.node("Div", {centred, root(centred)}), m.weight("w", Shape{5})});
    CHECK_CONTAINS(simplified(m, m.node("Add", {scaled, m.weight("b", Shape{5})})).graph,
                   R"("layer_norm", "in": ["x0", "w", "b"], "eps": 0.25)");
  }
  SUBCASE("RMS norm") {
    const std::string normed = m.node("Mul", {x, m.node("Div", {m.number(1), root(x)})});
    CHECK_CONTAINS(simplified(m, m.node("Mul", {m.weight("w", Shape{5}), normed})).graph,
                   R"("rms_norm", "in": ["x0", "w"])");
  }
}

TEST_CASE("ReduceL2 is the norm, whose gradient at zero is not NaN") {
  TestModel m;
  m.output(m.node("ReduceL2", {m.input(vector_of({-5, 12}))}));
  CHECK(calls(m.imported(), "vector_norm"));
  CHECK(m.values() == Numbers{13});
}

TEST_CASE("a linear layer keeps its weights' names, even with one output") {
  TestModel m;
  const std::string product =
      m.node("MatMul", {m.input({2, 3, 4}), m.node("Transpose", {m.weight("w", Shape{1, 4})})});
  const Imported imported = simplified(m, m.node("Add", {m.weight("b", Shape{1}), product}));
  CHECK_CONTAINS(imported.graph, R"("linear", "in": ["x0", "w", "b"])");
  CHECK(imported.weights.size() == 2);
}

}  // namespace
}  // namespace toposc::onnx
