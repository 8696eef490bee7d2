#include "frontend/graph_file.h"

#include <doctest/doctest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "frontend/schema.h"
#include "reference/interpreter.h"
#include "scratch.h"

namespace toposc {
namespace {

using Numbers = std::vector<double>;

Graph build_text(const std::string& text, const GraphOptions& options = {}) {
  return GraphFile(std::make_shared<SourceFile>(SourceFile{"test.json", text})).build(options).graph;
}

// The members of a graph file, which start on its second line.
Graph build(const std::string& members, const GraphOptions& options = {}) {
  return build_text("{\"toposc\": 1,\n" + members + "}", options);
}

std::string build_error(const std::string& members, const GraphOptions& options = {}) {
  return error_of([&] { build(members, options); });
}

std::string node_error(const std::string& node) {
  return build_error(R"("nodes": {"y": )" + node + R"(}, "outputs": ["y"], "dims": {"width": 6},
    "inputs": {"image": {"shape": [2, 3]}, "label": {"dtype": "i64", "shape": [2]}})");
}

Numbers output(const Graph& graph, size_t index = 0, uint64_t seed = 0) {
  return values_of(reference::evaluate(graph, graph.outputs.at(index).node, [&](int variable) {
    return graph.variables[variable].initial(seed);
  }));
}

Numbers parameter(const std::string& declaration, uint64_t seed = 0, const std::string& name = "w") {
  return output(
      build(cat(R"("params": {")", name, "\": ", declaration, R"(}, "nodes": {}, "outputs": ")", name, "\"")),
      0, seed);
}

std::vector<std::string> variable_names(const Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.variables.size());
  for (const Variable& variable : graph.variables) names.push_back(variable.name);
  return names;
}

constexpr const char* kLayers = R"(
  "dims": {"depth": 2}, "inputs": {"x": {"value": [1, 2]}},
  "functions": {
    "scale": {"dims": ["n"], "in": ["x"], "params": {"weight": {"shape": ["n"], "init": 3}},
              "nodes": {"y": {"op": "mul", "in": ["x", "weight"]}}, "out": "y"},
    "layer": {"in": ["x", "shift"], "out": "y",
              "nodes": {"y": {"op": "add", "in": ["fc", "shift"]}, "fc": {"op": "scale", "in": ["x"], "dims": {"n": 2}}}}},
  "nodes": {"tied": {"op": "mul", "in": ["h", "h.0.fc.weight"]}, "h": {"op": "layer", "in": ["x", 1], "repeat": "depth"}},
  "outputs": ["h", "tied"])";

TEST_CASE("sizes are arithmetic on dims, which may be in any order and overridden") {
  const std::string members = R"j("dims": {"c": "-(a - b) * 2 + b // a + b % 4", "b": "a*a + 6/a", "a": 3},
    "nodes": {"y": {"op": "add", "in": ["c", 0]}}, "outputs": ["y"])j";
  CHECK(output(build(members)) == Numbers{22});
  CHECK(output(build(members, {.dims = {{"a", 2}}})) == Numbers{16});
  CHECK_CONTAINS(build_error(members, {.dims = {{"a", 4}}}), "6 is not a multiple of 4");
  CHECK_CONTAINS(build_error(members, {.dims = {{"d", 4}}}), "expected one of a, b, c");
  const auto dim_error = [](const std::string& size) {
    return build_error(R"("dims": {"n": )" + size +
                       R"(}, "nodes": {"y": {"op": "neg", "in": [1]}}, "outputs": ["y"])");
  };
  CHECK(dim_error(R"("n+1")") == "2:10: 'n' depends on itself: n -> n");
  CHECK_CONTAINS(dim_error(R"("9223372036854775807+1")"), "overflows");
  CHECK_CONTAINS(dim_error(R"("1/0")"), "positive divisor");
  CHECK_CONTAINS(dim_error(R"("(1")"), "expected ')'");
  CHECK_CONTAINS(dim_error("-1"), "from 0 up");
  CHECK_CONTAINS(dim_error("1.5"), "expected an integer, found 1.5");
}

TEST_CASE("calls own their parameters, under names that can be used from outside") {
  const Graph graph = build(kLayers);
  CHECK(variable_names(graph) == std::vector<std::string>{"x", "h.0.fc.weight", "h.1.fc.weight"});
  CHECK(output(graph, 0) == Numbers{13, 22});
  CHECK(output(graph, 1) == Numbers{39, 66});
  CHECK(output(build(kLayers, {.nodes = {"h.1.fc"}})) == Numbers{12, 21});
  CHECK(output(build(kLayers, {.dims = {{"depth", 1}}})) == Numbers{4, 7});
  CHECK_CONTAINS(build_error(kLayers, {.nodes = {"h.1.fc.wieght"}}), "did you mean 'h.1.fc.weight'?");
  CHECK_CONTAINS(build_error(kLayers, {.dims = {{"depth", int64_t{1} << 62}}}), "more than the limit");
}

TEST_CASE("a function may have several results, and wrap the op of its name") {
  const Graph graph = build(
      R"("functions": {"add": {"in": ["a", "b"], "nodes": {"c": {"op": "add", "in": ["a", "b"]}}, "out": ["b", "c"]}},
    "nodes": {"fib": {"op": "add", "in": [0, 1], "repeat": 10}}, "outputs": ["fib", "fib.c"])");
  CHECK(output(graph, 0) == Numbers{55});
  CHECK(output(graph, 1) == Numbers{89});
}

TEST_CASE("a scan carries, stacks and is differentiated") {
  const auto members = [](const std::string& settings, const std::string& outputs) {
    return R"("inputs": {"xs": {"value": [[1, 2, 3], [4, 5, 6]]}, "zero": {"value": [0, 0]}},
      "functions": {"cell": {"in": ["h", "x"], "params": {"w": {"value": 2}}, "out": ["new", "new"],
        "nodes": {"kept": {"op": "mul", "in": ["h", "w"]}, "new": {"op": "add", "in": ["kept", "x"]}}}},
      "nodes": {"rnn": {"op": "scan", "function": "cell", "in": ["zero", "xs"], "axis": 1)" +
           settings + R"(},
        "slope": {"op": "grad", "in": [{"op": "sum", "in": ["rnn.last.new"]}, "rnn.w"]}}, "outputs": )" +
           outputs;
  };
  const Graph graph = build(members("", R"(["rnn", "rnn.last.new", "slope"])"));
  CHECK(output(graph, 0) == Numbers{1, 4, 11, 4, 13, 32});
  CHECK(output(graph, 1) == Numbers{11, 32});
  CHECK(output(graph, 2) == Numbers{27});
  CHECK(output(build(members(R"(, "reverse": true)", R"("rnn")"))) == Numbers{17, 8, 3, 38, 17, 6});
  CHECK_CONTAINS(build_error(members("", R"("rnn.kept")")), "only inside its scan");
  CHECK_CONTAINS(build_error(members(R"(, "carries": 2)", R"("rnn")")), "2 carries and 1 sequences");
}

TEST_CASE("initialisers have PyTorch's spread, and depend on the seed and the name alone") {
  const auto deviation = [](const std::string& init) {
    const Numbers w = parameter(R"({"shape": [100, 20, 2], "init": )" + init + "}");
    return std::sqrt(std::inner_product(w.begin(), w.end(), w.begin(), 0.0) / static_cast<double>(w.size()));
  };
  const auto near = [](double value) { return doctest::Approx(value).epsilon(0.04).scale(0); };
  CHECK(deviation(R"("kaiming_uniform")") == near(std::sqrt(2.0 / 40)));
  CHECK(deviation(R"({"kind": "kaiming_normal", "a": 1})") == near(std::sqrt(1.0 / 40)));
  CHECK(deviation(R"("xavier_uniform")") == near(std::sqrt(2.0 / 240)));
  CHECK(deviation(R"({"kind": "normal", "std": 0.02})") == near(0.02));
  CHECK(deviation(R"("trunc_normal")") == near(0.8796));
  CHECK(deviation(R"("uniform")") == near(std::sqrt(1.0 / 3)));
  const std::string normal = R"({"shape": [3], "init": "normal"})";
  CHECK(parameter(normal, 1) == parameter(normal, 1));
  CHECK(parameter(normal, 1) != parameter(normal, 2));
  CHECK(parameter(normal, 1) != parameter(normal, 1, "v"));
}

TEST_CASE("literals keep their value or are refused") {
  CHECK(parameter(R"({"shape": [2], "value": "-inf"})") == Numbers{-INFINITY, -INFINITY});
  CHECK(parameter(R"({"shape": [2, 0, 3], "value": [[], []]})").empty());
  CHECK(parameter(R"({"dtype": "u64", "value": 18446744073709551615})") == Numbers{0x1p64});
  const auto refusal = [](const std::string& declaration) {
    return error_of([&] { parameter(declaration); });
  };
  CHECK_CONTAINS(refusal(R"({"dtype": "u8", "value": [1, 256]})"), "a value that u8 can hold, found 256");
  CHECK_CONTAINS(refusal(R"({"dtype": "i32", "value": 0.5})"), "i32 can hold");
  CHECK_CONTAINS(refusal(R"({"value": [[1, 2], [3]]})"), "expected a list of 2, found a list of 1");
  CHECK_CONTAINS(refusal(R"({"dtype": "float32", "value": 1})"), "expected one of bool, i8");
  CHECK_CONTAINS(refusal(R"({"shape": [4], "init": "kaiming_uniform"})"), "two or more axes");
  CHECK_CONTAINS(refusal(R"({"shape": [4], "init": {"kind": "normal", "sdt": 1}})"), "did you mean 'std'?");
  CHECK_CONTAINS(refusal(R"({"shape": [1000000000, 1000000000], "init": 0})"), "in 'w'");
}

TEST_CASE("errors point at the cause, and suggest the remedy") {
  CHECK(node_error(R"({"op": "rleu", "in": ["image"]})") == "2:23: unknown op 'rleu'; did you mean 'relu'?");
  CHECK(node_error(R"({"op": "relu", "in": ["imgae"]})") ==
        "2:38: unknown name 'imgae'; did you mean 'image'?");
  CHECK(node_error(R"({"op": "sum", "in": ["image"], "axes": 0})") ==
        "2:47: unknown key 'axes' in sum; did you mean 'axis'?");
  CHECK(node_error(R"({"op": "reshape", "in": ["image"], "shape": ["widht"]})") ==
        "2:61: unknown dim 'widht'; did you mean 'width'?");
  CHECK(node_error(R"({"op": "neg", "in": [{"op": "neg", "in": ["y"]}]})") ==
        "2:11: 'y' depends on itself: y -> y");
  const std::string mismatch =
      node_error(R"({"op": "neg", "in": [{"op": "matmul", "in": ["image", "image"]}]})");
  CHECK_CONTAINS(mismatch, "2:37: in 'y/matmul'");
  CHECK_CONTAINS(mismatch, "f32[2, 3], f32[2, 3]");
  CHECK_CONTAINS(node_error(R"({"op": "add", "in": ["image", "label"]})"), "cast");
  CHECK_CONTAINS(
      build_error(
          R"("inputs": {"x": {"shape": []}}, "nodes": {"x": {"op": "neg", "in": [1]}}, "outputs": ["x"])"),
      "'x' is repeated");
  CHECK_CONTAINS(build_error(R"("nodes": {}, "output": ["x"])"), "did you mean 'outputs'?");
  CHECK_CONTAINS(
      build_error(
          R"("state": {"s": {"value": [1], "next": "y"}}, "nodes": {"y": {"op": "sum", "in": ["s"]}}, "outputs": ["y"])"),
      "to be f32[1], found f32[]");
  CHECK_CONTAINS(
      build_error(
          R"("functions": {"f": {"nodes": {"y": {"op": "f"}}, "out": "y"}}, "nodes": {"y": {"op": "f"}}, "outputs": ["y"])"),
      "'f' depends on itself");
  CHECK_CONTAINS(error_of([] { build_text(R"({"toposc": 2, "later": 1})"); }),
                 "expected format version 1, found 2");
}

TEST_CASE("a long chain is read in any order on the default stack, and deep nesting is refused") {
  constexpr int kLength = 30000;
  std::string nodes;
  for (int i = kLength; i > 0; --i) nodes += cat("\"n", i, R"(": {"op": "neg", "in": ["n)", i - 1, "\"]},");
  CHECK(output(build(R"("nodes": {)" + nodes +
                     cat(R"("n0": {"op": "neg", "in": [1]}}, "outputs": "n)", kLength, "\""))) ==
        Numbers{-1});
  const auto nested = [](int depth) {
    std::string node = "1";
    for (int i = 0; i < depth; ++i) node.insert(0, R"({"op": "neg", "in": )").append("}");
    return node;
  };
  CHECK(node_error(nested(600)) == "no error");
  CHECK_CONTAINS(node_error(nested(1000)), "deeper than the limit of 600");
}

TEST_CASE("functions that double at each level are refused before they are expanded") {
  std::string text =
      R"({"toposc": 1, "nodes": {"y": {"op": "f40"}}, "outputs": "y", "functions": {"f0": {"nodes": {"y": {"op": "neg", "in": 1}}, "out": "y"})";
  for (int i = 0; i < 40; ++i) {
    text += cat(",\"f", i + 1, R"(": {"out": "y", "nodes": {"x": {"op": "f)", i, R"("}, "y": {"op": "f)", i,
                "\"}}}");
  }
  CHECK_CONTAINS(error_of([&] { GraphFile(std::make_shared<SourceFile>(SourceFile{"", text + "}}"})); }),
                 "more than the limit");
}

TEST_CASE("a fixed batch can be changed, through the reshapes that spell it out") {
  const GraphFile file(std::make_shared<SourceFile>(
      SourceFile{"test.json", R"({"toposc": 1, "inputs": {"x": {"shape": [4, 4, 6]}},
    "nodes": {"rows": {"op": "reshape", "in": ["x"], "shape": [16, -1]},
      "heads": {"op": "reshape", "in": [{"op": "transpose", "in": ["x"], "axes": [1, 0, 2]}], "shape": [4, 8, 3]},
      "by_row": {"op": "reshape", "in": ["rows"], "shape": [4, 4, 6]},
      "by_step": {"op": "reshape", "in": [{"op": "reshape", "in": ["heads"], "shape": [32, 3]}], "shape": [4, 4, 6]}},
    "outputs": ["rows", "heads", "by_row", "by_step"]})"}));
  const Graph graph = file.build({.rebatch = Rebatch{{"x"}, 4, 3, file.build({}).shaped}}).graph;
  CHECK(graph.type_of(graph.outputs[0].node).shape == Shape{12, 6});
  CHECK(graph.type_of(graph.outputs[1].node).shape == Shape{4, 6, 3});
  CHECK(graph.type_of(graph.outputs[2].node).shape == Shape{3, 4, 6});
  CHECK(graph.type_of(graph.outputs[3].node).shape == Shape{4, 3, 6});
}

TEST_CASE("a value that is repeated for each row follows the batch, but only where it has to") {
  const auto shape_at_three = [](const std::string& node) {
    const GraphFile file(std::make_shared<SourceFile>(SourceFile{
        "test.json", R"({"toposc": 1, "inputs": {"x": {"shape": [4, 1, 6]}, "token": {"shape": [1, 6]}},
                         "outputs": "y", "nodes": {"y": )" +
                         node + "}}"}));
    const Graph graph = file.build({.rebatch = Rebatch{{"x"}, 4, 3, file.build({}).shaped}}).graph;
    return graph.type_of(graph.outputs[0].node).shape;
  };
  CHECK(shape_at_three(R"({"op": "broadcast_to", "in": "x", "shape": [4, 4, 6]})") == Shape{3, 4, 6});
  CHECK(shape_at_three(R"({"op": "add", "in": ["x", {"op": "const", "value": 1, "shape": [4, 6]}]})") ==
        Shape{3, 4, 6});
  CHECK(shape_at_three(R"({"op": "concat", "axis": 1, "in": [{"op": "const", "value": 0, "shape": [4, 2, 6]},
                           {"op": "broadcast_to", "in": "token", "shape": [4, 4, 6]}, "x"]})") ==
        Shape{3, 7, 6});
}

TEST_CASE("the schema is JSON, and has every op") {
  const std::string schema = graph_schema();
  CHECK(JsonDocument(std::make_shared<SourceFile>(SourceFile{"", schema})).root().find("$defs") != nullptr);
  CHECK_CONTAINS(schema, R"({"const": "layer_norm"})");
}

std::vector<std::string> tokens_of(const std::string& text) {
  std::vector<std::string> tokens;
  for (size_t at = 0; at < text.size(); at += tokens.back().size()) {
    const size_t end = text[at] == '"' ? text.find('"', at + 1) + 1 : text.find_first_of("\"{}[],:", at);
    tokens.push_back(text.substr(at, std::max<size_t>(end - at, 1)));
  }
  return tokens;
}

TEST_CASE("a graph with values and names swapped at random is built or refused") {
  const std::vector<std::string> odd = {
      "0",    "-1",    "1",       "3",        "1e99",     "9223372036854775807",
      "null", "true",  "[]",      "{}",       "[[]]",     "[0]",
      "\"\"", "\".\"", "\"nan\"", "\"scan\"", "\"grad\"", "\"i8\""};
  std::mt19937 random(7);
  int built = 0;
  for (const char* name : {"moons", "lenet", "char-gpt"}) {
    std::ostringstream text;
    text << std::ifstream(cat(TOPOSC_SOURCE_DIR, "/graphs/", name, ".json")).rdbuf();
    const std::vector<std::string> original = tokens_of(text.str());
    std::vector<size_t> words;
    for (size_t i = 0; i < original.size(); ++i) {
      if (original[i].find_first_not_of(" \n{}[],:") != std::string::npos) words.push_back(i);
    }
    for (int trial = 0; trial < 400; ++trial) {
      std::vector<std::string> tokens = original;
      tokens[words[random() % words.size()]] =
          trial % 2 == 0 ? odd[random() % odd.size()] : original[words[random() % words.size()]];
      const GraphOptions options{.purpose = trial % 8 == 0 ? Purpose::Training : Purpose::Inference};
      const std::string mutant = join(tokens, "");
      CHECK_NOTHROW_MESSAGE(built += error_of([&] { build_text(mutant, options); }) == "no error" ? 1 : 0,
                            mutant);
    }
  }
  CHECK(built > 20);
}

}  // namespace
}  // namespace toposc
