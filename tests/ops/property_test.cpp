// Expansions whose index arithmetic has many cases, against the obvious loops, over ranges of sizes.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "model.h"

namespace toposc::testing {

using lang::Value;

TEST_CASE("a transposed convolution scatters each element through the kernel") {
  std::mt19937_64 random(1);
  const auto draw = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int round = 0; round < 200; ++round) {
    const int64_t size = draw(1, 5);
    const int64_t taps = draw(1, 5);
    const int64_t stride = draw(1, 4);
    const int64_t dilation = draw(1, 3);
    const int64_t extra = draw(0, stride - 1);
    const int64_t full = ((size - 1) * stride) + ((taps - 1) * dilation) + 1 + extra;
    const int64_t before = draw(0, full - 1);
    const int64_t after = draw(0, full - 1 - before);
    INFO("round ", round);
    Model model;
    const Value x = model.input(cat("f64[1,1,", size, "]"));
    const Value weight = model.input(cat("f64[1,1,", taps, "]"));
    const Value y = model.op("conv_transpose1d", {x, weight},
                             {{"stride", stride},
                              {"dilation", dilation},
                              {"padding", lang::Ints{before, after}},
                              {"output_padding", extra}});

    const Tensor elements = model.evaluate(x);
    const Tensor kernel = model.evaluate(weight);
    const Tensor wanted({DType::F64, {1, 1, full - before - after}});
    for (int64_t i = 0; i < size * taps; ++i) {
      const int64_t at = (i / taps * stride) + (i % taps * dilation) - before;
      if (at < 0 || at >= wanted.count()) continue;
      wanted.set(at, Scalar::real(DType::F64, wanted.at(at).as_real() + (elements.at(i / taps).as_real() *
                                                                         kernel.at(i % taps).as_real())));
    }
    CHECK(mismatch(model.evaluate(y), wanted, 1e-12, 1e-12) == "");
    model.expect_gradients(y);
  }
}

TEST_CASE("argsort is a stable sort, topk its start, and cumsum a running total, at every length") {
  for (int64_t size = 0; size <= 34; ++size) {
    CAPTURE(size);
    Model model;
    const Value x = model.input(cat("i8[", size, "] 122 128"));
    const Tensor keys = model.evaluate(x);
    const Tensor order = model.evaluate(model.op("argsort", {x}));
    const Tensor totals = model.evaluate(model.op("cumsum", {x}));
    lang::Ints wanted(size);
    std::iota(wanted.begin(), wanted.end(), 0);
    std::ranges::sort(wanted, {}, [&](int64_t i) { return std::pair(keys.at(i).as_integer(), i); });
    const int64_t count = (size * size / 3) % (size + 1);
    const Tensor top = model.evaluate(model.op("topk_indices", {x}, {{"k", count}, {"largest", false}}));
    for (int64_t i = 0; i < count; ++i) CHECK(top.at(i).as_integer() == wanted[i]);
    int64_t total = 0;
    for (int64_t i = 0; i < size; ++i) {
      total += keys.at(i).as_integer();
      CHECK(order.at(i).as_integer() == wanted[i]);
      CHECK(totals.at(i) == Scalar::integer(DType::I8, total));
    }
  }
}

}  // namespace toposc::testing
