#include <doctest/doctest.h>

#include <set>

#include "io/file.h"
#include "models.h"

namespace toposc::onnx {
namespace {

TEST_CASE("weights are parameters, statistics are state, and numbers are literals") {
  TestModel m;
  const std::string ones = m.weight("bn.weight", vector_of({1, 1}));
  add_node(*m.graph().add_node(), "Identity", {ones}, {"bn.running_var"});
  const std::string normed =
      m.node("BatchNormalization", {m.input({3, 2}), ones, m.weight("bn.bias", Shape{2}),
                                    m.weight("bn.running_mean", Shape{2}), "bn.running_var"});
  m.output(m.node(
      "Mul", {m.node("Mul", {normed, m.weight("val_0", vector_of({0.5}))}), m.weight("head.gain", Shape{})}));
  const std::string graph = m.imported().graph;
  const std::string state =
      graph.substr(graph.find("\"state\""), graph.find("\"nodes\"") - graph.find("\"state\""));
  CHECK_CONTAINS(state, "bn.running_mean");
  CHECK_CONTAINS(state, "bn.running_var");
  CHECK_CONTAINS(graph, ", 0.5]");
  CHECK_CONTAINS(graph, R"("head.gain": {"shape": []})");
  CHECK(m.imported().weights.size() == 5);
}

TEST_CASE("an output may be an input, a weight or another output, under any name") {
  TestModel m;
  const std::string x = m.input(vector_of({1, -2}));
  const std::string negated = m.node("Neg", {x});
  add_node(*m.graph().add_node(), "Identity", {negated}, {"a \"b\"\n"});
  for (const std::string& name :
       {x, m.weight("w", vector_of({3, 4})), negated, std::string("a \"b\"\n"), m.node("Identity", {x})})
    m.output(name);
  const std::vector<Numbers> wanted{{1, -2}, {3, 4}, {-1, 2}, {-1, 2}, {1, -2}};
  for (size_t i = 0; i < wanted.size(); ++i) CHECK(m.values(i) == wanted[i]);
}

TEST_CASE("symbolic sizes come from the dims, and shape arithmetic is folded") {
  TestModel m;
  const std::string x = m.input({1, 6});
  m.graph()
      .mutable_input(0)
      ->mutable_type()
      ->mutable_tensor_type()
      ->mutable_shape()
      ->mutable_dim(0)
      ->set_dim_param("batch");
  const std::string rows = m.node("Mul", {m.node("Shape", {x}, {{"end", 1}}), m.integers({2})});
  m.output(m.node("Reshape", {x, m.node("Concat", {rows, m.integers({3})}, {{"axis", 0}})}));
  CHECK_CONTAINS(m.imported({{"batch", 5}}).graph, R"("shape": ["2*batch", 3])");
  CHECK_CONTAINS(m.error(), "give --dim batch=N");
  CHECK_CONTAINS(m.error({{"bach", 5}}), "unknown dim 'bach': the model has batch");

  m.inputs[x] = m.random_tensor({5, 6});
  CHECK(run(m.imported({{"batch", 5}}), m.inputs)[0].shape() == Shape{10, 3});
  SUBCASE("a size that is not in proportion") { m.output(m.node("Add", {rows, m.integers({1})})); }
  SUBCASE("a slice that only a large batch reaches") {
    m.output(m.node("Slice", {x, m.integers({0}), m.integers({512})}));
  }
  const std::string fixed = m.imported({{"batch", 5}}).graph;
  CHECK_CONTAINS(fixed, R"("shape": [10, 3])");
  CHECK(fixed.find("batch") == std::string::npos);
}

TEST_CASE("an op means what it did in the model's opset") {
  for (const auto& [opset, share] : {std::pair(12, 0.125), std::pair(13, 0.25)}) {
    TestModel m(opset);
    m.output(m.node("Softmax", {m.input(Tensor({DType::F32, {1, 2, 4}}))}));
    CHECK(m.values() == Numbers(8, share));
  }
}

TEST_CASE("all that is unsupported is in one message, unless no output needs it") {
  TestModel m;
  const std::string x = m.input({4});
  const std::string unknown = m.node("Frobnicate", {x});
  const std::string later = m.node("Twiddle", {m.node("Relu", {unknown})});
  m.node("Relu", {x}, {{"leak", 1}});
  m.node("NonZero", {x});
  m.output(m.node("Neg", {x}));
  CHECK(m.error() == "no error");
  m.output(later);
  CHECK(m.error() ==
        "0:0: cannot import the model:\n"
        "  Frobnicate 'n0': this op is not supported\n"
        "  Twiddle 'n2': this op is not supported\n"
        "  Relu 'n3': the attribute 'leak' is not supported\n"
        "  NonZero 'n4': 'x0' must be a constant, but depends on the model's inputs");
}

TEST_CASE("local functions take attributes, defaults and overloads") {
  TestModel m;
  ::onnx::FunctionProto& function = *m.message.add_functions();
  function.set_domain("local");
  function.set_name("Leak");
  function.add_input("a");
  function.add_output("b");
  add_node(*function.add_node(), "LeakyRelu", {"a"}, {"b"}, {{"alpha", AttributeReference{"slope"}}});
  ::onnx::AttributeProto fallback;
  add_attribute(fallback, "slope", 0.25);
  // As bytes, because the schema may be older than these fields.
  const auto field = [](int number, const std::string& bytes) {
    return cat(char((number << 3) | 2), char(bytes.size()), bytes);
  };
  REQUIRE(function.MergeFromString(field(11, fallback.SerializeAsString()) + field(13, "v2")));
  std::string x = m.input(vector_of({-8, 1}));
  for (const Properties& attributes : {Properties{{"slope", 0.5}}, Properties{}}) {
    x = m.node("Leak", {x}, attributes);
    m.last_node().set_domain("local");
    REQUIRE(m.last_node().MergeFromString(field(8, "v2")));
  }
  m.output(x);
  CHECK(m.values() == Numbers{-1, 1});

  *function.mutable_node(0) = m.last_node();
  function.mutable_node(0)->set_input(0, "a");
  CHECK_CONTAINS(m.error(), "nested more than 64 deep");
}

TEST_CASE("only the branch that is taken need be supported") {
  TestModel m;
  const std::string x = m.input(vector_of({1, 2}));
  m.output(m.node("If", {m.node("Equal", {m.node("Shape", {x}), m.integers({2})})}));
  for (const auto& [name, op] : {std::pair("then_branch", "Neg"), std::pair("else_branch", "Frobnicate")}) {
    ::onnx::GraphProto branch = subgraph({}, {"y"});
    add_node(*branch.add_node(), op, {x}, {"y"});
    add_graph_attribute(m.last_node(), name, branch);
  }
  CHECK(m.values() == Numbers{-1, -2});
}

TEST_CASE("a chain of many nodes needs no deep stack") {
  TestModel m;
  std::string x = m.input(vector_of({1}));
  for (int i = 0; i < 20'001; ++i) x = m.node("Neg", {x});
  m.output(x);
  CHECK(m.values() == Numbers{-1});
}

struct ExternalModel : TestModel {
  explicit ExternalModel(const std::string& location) {
    output(weight("w", vector_of({0, 0})));
    ::onnx::TensorProto& tensor = *graph().mutable_initializer(0);
    tensor.clear_raw_data();
    tensor.set_data_location(::onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location.c_str()), std::pair("offset", "1")}) {
      ::onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }
};

TEST_CASE("external data is read only from inside the model's folder") {
  const std::string bytes("?\0\0\x80\x3f\0\0\0\x40", 9);
  ExternalModel m("w.bin");
  CHECK_CONTAINS(m.error(), "cannot read it");
  m.scratch.write("w.bin", bytes);
  CHECK(m.values() == Numbers{1, 2});
  m.scratch.write("w.bin", bytes.substr(0, 8));
  CHECK_CONTAINS(m.error(), "truncated");

  const Scratch elsewhere;
  const std::filesystem::path outside = elsewhere.write("w.bin", bytes);
  CHECK_CONTAINS(ExternalModel(outside).error(), "inside the model's folder");
  CHECK_CONTAINS(
      ExternalModel("a/../.." / outside.lexically_relative(elsewhere.folder().parent_path())).error(),
      "inside the model's folder");
  std::filesystem::remove(m.scratch / "w.bin");
  std::filesystem::create_symlink(outside, m.scratch / "w.bin");
  CHECK_CONTAINS(m.error(), "inside the model's folder");

  // As a download cache lays them out.
  std::filesystem::remove(m.scratch / "model.onnx");
  std::filesystem::create_symlink(elsewhere.write("blob", m.message.SerializeAsString()),
                                  m.scratch / "model.onnx");
  CHECK(import_model(m.scratch / "model.onnx", {}).weights.size() == 1);
}

TEST_CASE("a file that is cut short anywhere is refused") {
  TestModel m;
  m.output(m.node("MatMul", {m.input({2, 2}), m.weight("w", Shape{2, 2})}));
  const std::string bytes = m.message.SerializeAsString();
  for (size_t size = 1; size < bytes.size(); ++size) {
    CHECK_CONTAINS(error_of([&] { import_bytes(m.scratch, bytes.substr(0, size)); }),
                   "not a valid ONNX model");
  }
}

// Changes one part of a model that parses, so that the damage reaches the converters.
void damage(::onnx::GraphProto& graph, std::mt19937& random) {
  const Ints numbers{0, 1, -1, 2, -2, 3, 5, 1000, INT32_MAX, INT64_MAX, INT64_MIN};
  const int64_t number = numbers[random() % numbers.size()];
  const auto any = [&](auto* items) {
    return items->empty() ? nullptr : &items->at(random() % items->size());
  };
  ::onnx::NodeProto* node = any(graph.mutable_node());
  ::onnx::AttributeProto* attribute = any(node->mutable_attribute());
  ::onnx::ValueInfoProto* input = any(graph.mutable_input());
  const unsigned kind = random() % 6;
  if (kind < 2 && attribute != nullptr) {
    attribute->set_i(number);
    if (int64_t* item = any(attribute->mutable_ints())) *item = number;
  } else if (kind == 2 && !node->input().empty()) {
    any(node->mutable_input())->clear();
  } else if (input != nullptr) {
    ::onnx::TypeProto::Tensor& type = *input->mutable_type()->mutable_tensor_type();
    auto* size = any(type.mutable_shape()->mutable_dim());
    if (kind == 3) type.set_elem_type(static_cast<int>(random() % 17));
    if (kind == 4 && size != nullptr) type.mutable_shape()->mutable_dim()->RemoveLast();
    if (kind != 3 && kind != 4 && size != nullptr) size->set_dim_value(number);
  }
}

TEST_CASE("a damaged model imports or gets an error") {
  std::set<std::filesystem::path> folders;
  for (const auto& entry : std::filesystem::directory_iterator(ONNX_TEST_DATA "/node"))
    folders.insert(entry.path());
  std::mt19937 random(7);
  const Scratch scratch;
  int refused = 0;
  for (const std::filesystem::path& folder : folders) {
    CAPTURE(folder.string());
    for (int round = 0; round < 4; ++round) {
      ::onnx::ModelProto message;
      REQUIRE(message.ParseFromString(read_file(folder / "model.onnx", INT32_MAX)));
      if (round > 0) damage(*message.mutable_graph(), random);
      std::string bytes = message.SerializeAsString();
      if (round == 0) bytes[random() % bytes.size()] = static_cast<char>(random());
      refused += error_of([&] { import_bytes(scratch, bytes); }) == "no error" ? 0 : 1;
    }
  }
  CHECK(refused > std::ssize(folders));
}

}  // namespace
}  // namespace toposc::onnx
