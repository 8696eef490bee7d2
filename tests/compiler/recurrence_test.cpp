#include <doctest/doctest.h>

#include <algorithm>

#include "compiler/random_graph.h"

namespace toposc::testing {
namespace {

using lang::Value;

TEST_CASE("threads take whole rows of a recurrence through all of its steps") {
  for (const int64_t batch : {6, 7}) {
    TestGraph net(true);
    const Value states =
        net.call("lstm", {net.input({9, batch, 20}), net.parameter({128, 20}), net.parameter({128, 32})});
    net.train(net.call("mean", {states * states}));
    const Plan plan = net.plan();
    const auto holds_scan = [](const Loop& outer, const Loop& inner) {
      return outer.workers == 2 && inner.first == outer.first && inner.count == 9;
    };
    CHECK(std::ranges::adjacent_find(plan.loops, holds_scan) != plan.loops.end());
    net.check_against_reference({.threads = 2});
  }
}

TEST_CASE("threads take their hidden units of a one-row recurrence through the product and the cell") {
  for (const auto& [op, gates] : {std::pair("lstm", 4), {"gru", 3}, {"rnn", 1}}) {
    for (const auto& [length, width] : {std::pair(7, 256), {8, 200}}) {
      CAPTURE(op);
      TestGraph net;
      const std::vector<lang::Operand> operands = {net.input({length, 1, 20}),
                                                   net.parameter({gates * width, 20}),
                                                   net.parameter({gates * width, width}) / 16};
      net.output(net.call(op, operands, {{"result", length == 7 ? "hidden" : "output"}}));
      const Plan plan = net.plan();
      const auto is_whole_body = [](const Loop& scan, const Loop& tiles) {
        return tiles.workers == 2 && tiles.first == scan.first && tiles.last == scan.last;
      };
      if (width == 256 && gates > 1)
        CHECK(std::ranges::adjacent_find(plan.loops, is_whole_body) != plan.loops.end());
      net.check_against_reference({.threads = 2});
    }
  }
}

TEST_CASE("random recurrent layers match the reference on any number of threads") {
  for (auto [seed, last] = seed_range(device_under_test() == Device::Cpu ? 24 : 4); seed <= last; ++seed) {
    CAPTURE(seed);
    TestGraph net(seed % 3 == 0, seed);
    const auto pick = [&]<typename T>(std::initializer_list<T> items) {
      return items.begin()[net.random() % items.size()];
    };
    const auto [op, gates] = pick({std::pair("lstm", 4), std::pair("gru", 3), std::pair("rnn", 1)});
    const int64_t width = pick({5, 48, 100, 128, 161});
    const Value x = net.input({pick({1, 2, 5, 6}), pick({1, 1, 2, 5}), 9});
    lang::Attributes attributes = {{"reverse", pick({false, true})}, {"result", pick({"output", "hidden"})}};
    if (gates == 3) attributes["reset_after"] = pick({false, true});
    const Value y = net.call(
        op, {x, net.parameter({gates * width, 9}), net.parameter({gates * width, width}) / 16}, attributes);
    net.graph.training ? net.train(net.call("mean", {y * y})) : net.output(y);
    net.check_against_reference({.threads = pick({2, 3, 8})});
  }
}

}  // namespace
}  // namespace toposc::testing
