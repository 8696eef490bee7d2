// `toposc build --emit obj`, as a user runs it.
#include <algorithm>
#include <cmath>

#include "batch.h"
#include "io/json.h"

namespace toposc::testing {
namespace {

constexpr const char* kCounter = R"({"toposc": 1,
  "inputs": {"z": {"shape": [3]}, "unused": {"shape": [2]}, "a": {"dtype": "i64", "shape": []}},
  "state": {"total": {"shape": [], "init": 10, "next": "sum"}},
  "nodes": {"picked": {"op": "gather", "in": ["z", "a"]}, "sum": {"op": "add", "in": ["total", "picked"]}},
  "outputs": ["sum", "picked"]})";

int64_t arena_of(const Workshop& shop, const std::string& header) {
  return std::stoll(shop.output_of("sed -n 's/.*_ARENA_BYTES //p' " + header));
}

int64_t planned(const Workshop& shop, const std::string& arguments, const char* key) {
  const JsonDocument report(std::make_shared<SourceFile>(
      SourceFile{"", shop.output_of("toposc plan --json --threads 1 " + arguments)}));
  return report.integer(report.member(report.member(report.root(), "memory"), key));
}

TEST_CASE("the example classifies as the reference does, natively under ASan and on AArch64") {
  const Workshop shop;
  Tensor images({DType::F32, {64, 784}});
  for (int64_t i = 0; i < images.count(); ++i) images.set(i, Scalar::real(DType::F32, std::sin(i * i % 997)));
  save_tensors(shop / "images.npy", {{{"image", images}}});
  shop.write("images.f32", {reinterpret_cast<const char*>(images.data()), images.bytes().size()});
  shop.output_of(
      "toposc run \"$SOURCE/graphs/mlp.json\" --device reference --input images.npy -o logits.npy");
  const std::vector<double> logits = values_of(open_tensor_file(shop / "logits.npy").entries[0].load());
  for (const std::string target : {"native", "aarch64"}) {
    const std::string model = "\"$SOURCE/graphs/mlp.json\" --target " + target;
    const auto [compiler, emulator] = toolchain_for(target);
    std::istringstream lines(shop.output_of(cat("toposc build --emit obj -o net.o ", model, "\n", compiler,
                                                " -I. \"$SOURCE/tools/examples/with_object.c\" net.o\n",
                                                emulator, " ./a.out <images.f32")));
    for (auto row = logits.begin(); row != logits.end(); row += 10) {
      std::pair<int, double> found = {-1, 0};
      lines >> found.first >> found.second;
      CHECK(found.first == std::max_element(row, row + 10) - row);
      CHECK(found.second == doctest::Approx(*std::max_element(row, row + 10)).epsilon(1e-4));
    }
    CHECK(arena_of(shop, "net.h") == planned(shop, model, "arena_bytes"));
    CHECK(shop.output_of("nm net.o | grep -v ' [tr] ' | cut -c18-") == "T net_run\n");
  }
}

TEST_CASE("two objects link together, take their tensors in the graph's order, and report failures") {
  const Workshop shop;
  shop.write("counter.json", kCounter);
  shop.write("main.c", R"(#include <stdio.h>
    #include <stdlib.h>
    #include "counter.h"
    #include "2nd-one.h"
    int main(void) {
      void* arena = calloc(1, COUNTER_ARENA_BYTES);
      float z[] = {1, 2, 4}, sum, picked;
      int64_t index = 2, beyond = 3;
      puts(counter_error(counter_run(arena, z, &index, &sum, &picked)));
      counter_init(arena);
      for (int step = 0; step < 2; ++step) counter_run(arena, z, &index, &sum, &picked);
      printf("%g %g\n", sum, picked);
      puts(counter_error(counter_run(arena, z, &beyond, &sum, &picked)));
      model_2nd_one_init(arena);
      printf("%d", model_2nd_one_run(arena, z, &index, &sum, &picked));
      printf(" %g\n", sum);
    })");
  const std::string out = shop.output_of(R"(toposc build counter.json --emit obj
    toposc build counter.json
    toposc build counter.plan -o 2nd-one.o
    gcc -shared -nostdlib -Wl,--no-undefined,--fatal-warnings *.o -o libboth.so
    gcc main.c *.o && ./a.out)");
  CHECK(out.starts_with("the arena has not been through counter_init\n18 4\nnode 'picked': "));
  CHECK(out.ends_with("\n0 14\n"));
}

TEST_CASE("a plan whose weights were transformed gives the object that its graph does") {
  const Workshop shop;
  shop.write("m.json", R"({"toposc": 1, "inputs": {"x": {"shape": [1, 64, 28, 28]}},
    "params": {"w": {"shape": [64, 64, 3, 3], "init": "kaiming_uniform"}},
    "nodes": {"y": {"op": "conv2d", "in": ["x", "w"], "padding": 1}}, "outputs": ["y"]})");
  shop.output_of(
      "toposc build m.json -o m.o; mv m.o direct.o; toposc build m.json; toposc build m.plan -o m.o");
  CHECK(shop.succeeds("cmp m.o direct.o"));
}

TEST_CASE("a header is valid C and C++ whatever the names") {
  const Workshop shop;
  shop.write("odd.json", R"({"toposc": 1,
    "inputs": {"int": {"shape": [2]}, "INT": {"shape": [2]}, "int_2": {"dtype": "bool", "shape": [2]},
               "*/ \"??/ é\\": {"dtype": "i64", "shape": [1]}, "日本": {"dtype": "bf16", "shape": [0]}},
    "nodes": {"arena": {"op": "where", "in": ["int_2", "int", "INT"]}, "none": {"op": "neg", "in": ["日本"]},
              "/* %s \"": {"op": "gather", "in": ["arena", "*/ \"??/ é\\"]}},
    "outputs": ["arena", "int", "none", "/* %s \""]})");
  shop.write("main.c",
             "#include <stdio.h>\n#include \"class.h\"\nint main(void) { puts(class_error(1)); }\n");
  const std::string out = shop.output_of(R"(toposc build odd.json -o class.o
    strict='-Wall -Wextra -pedantic -Werror'
    g++ -std=c++11 $strict -fsyntax-only main.c
    gcc -std=c99 $strict main.c && ./a.out)");
  CHECK(out.starts_with("node '/* %s \"': "));
}

TEST_CASE("an object fits its budget, state and all, or is not written") {
  const Workshop shop;
  const std::string model = "\"$SOURCE/graphs/mlp.json\" --train";
  const int64_t budget = planned(shop, model, "total_bytes");
  const int64_t others = budget - planned(shop, model, "arena_bytes") - planned(shop, model, "state_bytes");
  shop.output_of(cat("toposc build ", model, " -o net.o --budget ", budget));
  CHECK(arena_of(shop, "net.h") + others <= budget);
  const std::string complaint = shop.complaint_of(cat("toposc build ", model, " -o small.o --budget 1KiB"));
  CHECK_FALSE(std::filesystem::exists(shop / "small.h"));
  const std::string lead = "found to fit is ";
  shop.output_of(cat("toposc build ", model, " -o small.o --budget ",
                     std::stoll(complaint.substr(complaint.find(lead) + lead.size()))));
}

TEST_CASE("what an object cannot be is refused, and a user's own header is kept") {
  const Workshop shop;
  shop.write("m.json", kCounter);
  shop.write("main.h", "int mine;\n");
  CHECK_CONTAINS(shop.complaint_of("toposc build m.json -o main.o"), "will not replace it");
  CHECK(shop.read("main.h") == "int mine;\n");
  CHECK_CONTAINS(shop.complaint_of("toposc build m.json --emit obj -o m.h"), "a name such as net.o");
  CHECK_CONTAINS(shop.complaint_of("toposc build m.json --emit obj --threads 2"), "one thread of a CPU");
  CHECK_CONTAINS(shop.complaint_of("toposc build m.json --emit obj --device vulkan"), "one thread of a CPU");
  CHECK_CONTAINS(shop.complaint_of("toposc build m.json --emit ob"), "'obj'");
}

}  // namespace
}  // namespace toposc::testing
