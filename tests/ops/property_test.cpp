// Expansions whose index arithmetic has many cases, against the obvious loops, over ranges of sizes.
#include <doctest/doctest.h>

#include <algorithm>
#include <complex>
#include <numbers>
#include <numeric>
#include <random>

#include "model.h"

namespace toposc::testing {

using lang::Value;

namespace {

// Random bits, which in floats include NaNs of both signs, among repeats of a few edges.
Tensor keys_with_ties(DType dtype, int64_t length) {
  const std::vector<Scalar> edges = {Scalar::lowest(dtype), Scalar::highest(dtype), Scalar::real(dtype, 0.0),
                                     Scalar::real(dtype, -0.0), Scalar::real(dtype, std::nan(""))};
  std::mt19937_64 random(length);
  Tensor keys({dtype, {length}});
  for (int64_t i = 0; i < length; ++i) {
    const uint64_t bits = random() >> (64 - (8 * size_of(dtype)));
    keys.set(i, random() % 40 == 0 ? edges[random() % edges.size()] : Scalar::from_bits(dtype, bits));
  }
  return keys;
}

bool sorts_below(Scalar a, Scalar b) {
  if (!is_float(a.dtype())) return evaluate(ScalarOp::Less, DType::Bool, std::array{a, b}).bits() != 0;
  return a.as_real() < b.as_real() || (std::isnan(b.as_real()) && !std::isnan(a.as_real()));
}

}  // namespace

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

TEST_CASE("a large transposed convolution, which is split by phase, equals its halves, which are not") {
  struct Case {
    lang::Ints taps, stride, padding;
  };
  for (const Case& sizes : {Case{{3, 3}, {2, 2}, {1, 0}}, Case{{5, 4}, {3, 2}, {4, 1}},
                            Case{{1, 7}, {2, 4}, {0, 2}}, Case{{4, 3}, {3, 1}, {2, 1}}}) {
    Model model;
    const Value x = model.input("f32[2,48,21,20]");
    const Value weight = model.input(cat("f32[48,16,", join(sizes.taps), "]"));
    const auto with = [&](Value part) {
      return model.op("conv_transpose2d", {x, part}, {{"stride", sizes.stride}, {"padding", sizes.padding}});
    };
    model.builder.output("whole", with(weight));
    model.builder.output("halves",
                         lang::concat({with(slice(weight, 1, 0, 8)), with(slice(weight, 1, 8, 8))}, 1));
    const Results results = model.run(device_under_test());
    CHECK(mismatch(results.at("whole"), results.at("halves"), 0, 1e-5) == "");
  }
}

TEST_CASE("argsort is a stable sort and topk its start, for every method and kind of key") {
  const std::vector<std::pair<int64_t, int64_t>> lengths_and_counts = {{0, 0},   {1, 1},    {7, 3},   {33, 0},
                                                                       {300, 1}, {300, 40}, {1500, 9}};
  for (const std::string dtype : {"i8", "u32", "i64", "u64", "bf16", "f32", "f64"}) {
    for (const auto& [length, count] : lengths_and_counts) {
      const bool largest = (length + count) % 2 == 0;
      CAPTURE(cat(dtype, " ", length, " ", count));
      const Tensor keys = keys_with_ties(*parse_dtype(dtype), length);
      lang::Ints order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int64_t i, int64_t j) {
        const bool is_below = sorts_below(keys.at(i), keys.at(j));
        return is_below == sorts_below(keys.at(j), keys.at(i)) ? i < j : is_below != largest;
      });
      Model model;
      const Value x = model.variable(Role::Input, "x", keys);
      const Value top = model.op("topk_indices", {x}, {{"k", count}, {"largest", largest}});
      model.expect(top, cat("i64[", count, "] = ", join(std::span(order).first(count), " ")));
      if (length != 300 || count != 1) continue;
      model.expect(model.op("argsort", {x}, {{"descending", largest}}), cat("i64[300] = ", join(order, " ")));
    }
  }
}

TEST_CASE("cumsum is a running total at every length") {
  for (const int64_t length : {0, 1, 2, 7, 8, 9, 16, 63, 64, 65, 600}) {
    CAPTURE(length);
    Model model;
    const Value x = model.input(cat("i8[", length, "] 90 128"));
    const Tensor terms = model.evaluate(x);
    const Tensor totals = model.evaluate(model.op("cumsum", {x}));
    for (int64_t i = 0, total = 0; i < length; ++i) {
      total += terms.at(i).as_integer();
      CHECK(totals.at(i) == Scalar::integer(DType::I8, total));
    }
  }
}

TEST_CASE("fft is the sum that defines it, at lengths with small and large factors") {
  for (const int64_t length : {1, 2, 5, 32, 60, 127, 131, 262, 1100}) {
    CAPTURE(length);
    const bool inverse = length % 3 == 2;
    const int64_t parts = length % 4 == 0 ? 1 : 2;
    Model model;
    const Value x = model.input(cat("f64[", length, ",", parts, "]"));
    const Tensor samples = model.evaluate(x);
    const Tensor wanted({DType::F64, {length, 2}});
    const double angle = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    for (int64_t bin = 0; bin < length; ++bin) {
      std::complex<double> total;
      for (int64_t j = 0; j < length; ++j) {
        const std::complex sample(samples.at(j * parts).as_real(),
                                  parts == 2 ? samples.at((2 * j) + 1).as_real() : 0);
        total += sample * std::polar(1.0, angle * static_cast<double>(bin * j % length));
      }
      if (inverse) total /= static_cast<double>(length);
      wanted.set(2 * bin, Scalar::real(DType::F64, total.real()));
      wanted.set((2 * bin) + 1, Scalar::real(DType::F64, total.imag()));
    }
    model.builder.output("y", model.op("fft", {x}, {{"inverse", inverse}}));
    for (const Device device : all_devices())
      CHECK(mismatch(model.run(device).at("y"), wanted, 0, 1e-12) == "");
  }
}

}  // namespace toposc::testing
