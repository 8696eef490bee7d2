// The generators of every target, through objects that run between guard pages. AArch64's run under qemu.
#include "../ops/table.h"
#include "base/cpu_target.h"
#include "batch.h"
#include "compiler/random_graph.h"

namespace toposc::testing {
namespace {

std::vector<std::string> targets_where(bool is_native) {
  std::vector<std::string> names;
  for (const CpuTarget& target : cpu_targets()) {
    if (is_native ? runs_here(target) : target.triple.starts_with("aarch64")) names.emplace_back(target.name);
  }
  return names;
}

void check_table(const std::vector<std::string>& targets) {
  ObjectBatch batch;
  size_t count = 0;
  for (Row& row : table_rows()) {
    Model model;
    try {
      model.builder.output("y", row.build(model));
    } catch (const Error&) {
      REQUIRE_FALSE(row.text("error").empty());
      continue;
    }
    const bool has_f16 = std::ranges::any_of(model.graph.nodes,
                                             [](const Node& node) { return node.type.dtype == DType::F16; });
    const std::string& target = targets[count++ % targets.size()];
    if (!has_f16 || find_cpu_target(target).converts_f16)
      batch.add(row.place(), model.graph, {.target = target});
  }
  batch.check(2e-5);
}

void check_random_graphs(const std::vector<std::string>& targets, int count) {
  ObjectBatch batch;
  for (auto [seed, last] = seed_range(count); seed <= last; ++seed) {
    RandomGraph random(seed);
    CompileOptions options = {.target = targets[seed % targets.size()]};
    if (random.below(3) == 0) {
      const Plan plan = object::schedule(random.graph, options).plan;
      options.budget_bytes = plan.total_bytes() - (plan.bytes_in(Space::Arena) / 2);
    }
    batch.add(cat("seed ", seed), random.graph, options);
  }
  batch.check(2e-4);
}

void check_training_step(const std::string& target) {
  TestGraph net(true);
  lang::Value x = net.input({3, 3, 13, 11});
  for (const int64_t channels : {10, 20}) {
    x = net.call("conv2d", {x, net.parameter({channels, x.size(1), 3, 3})}, {{"padding", 1}});
    x = net.call("gelu", {x});
  }
  const lang::Value logits =
      net.call("linear", {lang::reshape(x, {3, x.count() / 3}), net.parameter({7, x.count() / 3})});
  net.train(net.call("cross_entropy", {logits, net.indices({3}, 7)}));
  ObjectBatch batch;
  batch.add("a convolutional network", net.graph, {.target = target});
  batch.check(2e-4);
}

TEST_CASE("native objects give each op's result") { check_table(targets_where(true)); }
TEST_CASE("AArch64 objects give each op's result") { check_table(targets_where(false)); }
TEST_CASE("native objects of random graphs match the reference") {
  check_random_graphs(targets_where(true), 90);
}
TEST_CASE("AArch64 objects of random graphs match the reference") {
  check_random_graphs(targets_where(false), 90);
}
TEST_CASE("an object trains") {
  for (const char* target : {"native", "aarch64"}) check_training_step(target);
}

}  // namespace
}  // namespace toposc::testing
