// Kernels made by hand, so that each op and each schedule is sure to be run.
#include <doctest/doctest.h>

#include <cmath>

#include "base/error.h"
#include "test_kernel.h"

namespace toposc::testing {
namespace {

using expr::Axis;
using expr::Expr;

Tensor edge_values(DType dtype) {
  constexpr std::array kSizes = {0.0,   0.3,  1.0,     2.5, 3.0,  7.0,     33.0,
                                 255.0, 3e-6, 65520.0, 3e9, 1e19, HUGE_VAL};
  return tensor_from(dtype, (2 * kSizes.size()) + 1, [&](int64_t i) {
    return i == 0 ? std::nan("") : kSizes[(i - 1) / 2] * (i % 2 == 0 ? -1 : 1);
  });
}

std::vector<ScalarOp> ops_on(DType dtype) {
  using enum ScalarOp;
  if (is_narrow_float(dtype)) return {};
  if (dtype == DType::Bool) return {Not, And, Or, Xor, Min, Max, Less, LessEqual, Equal};
  std::vector ops = {Neg, Abs, Add, Sub, Mul, Scale, Div, Rem, Min, Max, Less, LessEqual, Equal};
  if (is_integer(dtype)) {
    ops.insert(ops.end(), {Not, And, Or, Xor, ShiftLeft, ShiftRight});
  } else {
    ops.insert(ops.end(),
               {Floor, Ceil, Round, Trunc, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Atan, Tanh, Erf, Pow});
  }
  return ops;
}

bool agrees(ScalarOp op, Scalar found, Scalar wanted) {
  const double x = found.as_real();
  const double y = wanted.as_real();
  if (found == wanted || (std::isnan(x) && std::isnan(y))) return true;
  // Vulkan lets a device round division and square roots loosely, and flush subnormals.
  const bool is_single = found.dtype() == DType::F32;
  const bool is_inexact = is_elementary(op) || op == ScalarOp::Div || op == ScalarOp::Sqrt;
  return is_inexact && is_float(found.dtype()) && std::signbit(x) == std::signbit(y) &&
         std::abs(x - y) <= (is_single ? (6e-7 * std::abs(y)) + 2e-38 : (5e-15 * std::abs(y)) + 3e-308);
}

void check_scalar_ops(DType dtype) {
  struct Case {
    ScalarOp op;
    Tensor results;
  };
  const Tensor values = edge_values(dtype);
  const int64_t count = values.count();
  TestKernel kernel({{count}, {count}});
  expr::Algebra& algebra = kernel.algebra();
  const std::vector operands = {kernel.load(values, kernel.axis(0)), kernel.load(values, kernel.axis(1))};
  std::vector<Case> cases;
  const auto add = [&](ScalarOp op, DType result) {
    const Expr value = algebra.apply(op, result, {operands.begin(), operands.begin() + arity(op)});
    cases.push_back(
        {op, kernel.store(count * count, algebra.add(kernel.axis(1), kernel.axis(0), count), value)});
  };
  for (const ScalarOp op : ops_on(dtype)) add(op, is_comparison(op) ? DType::Bool : dtype);
  for (int other = 0; other < kDTypeCount; ++other) add(ScalarOp::Cast, static_cast<DType>(other));
  kernel.run();
  for (const auto& [op, results] : cases) {
    std::string wrong;
    for (int64_t i = 0; i < results.count() && wrong.empty(); ++i) {
      const std::array inputs = {values.at(i / count), values.at(i % count)};
      const Scalar wanted = evaluate(op, results.dtype(), std::span(inputs).first(arity(op)));
      const bool is_beyond_reach =
          (op == ScalarOp::Sin || op == ScalarOp::Cos) && std::abs(inputs[0].as_real()) > 1e7;
      if (is_beyond_reach || agrees(op, results.at(i), wanted)) continue;
      wrong = cat(dtype, " ", name_of(op), "(", join(inputs), ") is ", results.dtype(), " ", results.at(i),
                  ", not ", wanted);
    }
    CHECK(wrong == "");
  }
}

TEST_CASE("every scalar op on every dtype means what it does on the host") {
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) check_scalar_ops(static_cast<DType>(dtype));
}

TEST_CASE("the driver folds away no NaN and no rounding") {
  TestKernel kernel({Axis{2}});
  expr::Algebra& algebra = kernel.algebra();
  const Expr x = kernel.load(tensor_from(DType::F32, 2, [](int64_t i) { return i == 0 ? HUGE_VAL : 1; }),
                             kernel.axis(0));
  const auto with = [&](ScalarOp op, Expr a, double b) {
    return algebra.apply(op, a, algebra.literal(Scalar::real(DType::F32, b)));
  };
  const Tensor times_zero = kernel.store(2, kernel.axis(0), with(ScalarOp::Mul, x, 0));
  const Tensor minus_itself = kernel.store(2, kernel.axis(0), algebra.apply(ScalarOp::Sub, x, x));
  const Tensor absorbed =
      kernel.store(2, kernel.axis(0), with(ScalarOp::Sub, with(ScalarOp::Add, x, 1e9), 1e9));
  kernel.run();
  CHECK(std::isnan(times_zero.at(0).as_real()));
  CHECK(std::isnan(minus_itself.at(0).as_real()));
  CHECK(absorbed.at(1).as_real() == 0);
}

// Drivers rewrite an op on a widened value and a constant by rules of their own.
TEST_CASE("ops on a widened integer and a constant survive the driver's rewriting") {
  using enum ScalarOp;
  for (const DType narrow : {DType::I8, DType::I16, DType::I32, DType::U8, DType::U32}) {
    const Tensor values = edge_values(narrow);
    TestKernel kernel({Axis{values.count()}});
    expr::Algebra& algebra = kernel.algebra();
    const Expr wide = algebra.cast(kernel.load(values, kernel.axis(0)), DType::I64);
    std::vector<std::tuple<ScalarOp, Scalar, Tensor>> cases;
    for (const ScalarOp op : {Less, LessEqual, Equal, Min, Max, Div, Rem}) {
      for (const int64_t number : {-3, 0, 7}) {
        const Scalar constant = Scalar::integer(DType::I64, number);
        const Expr value = algebra.apply(op, wide, algebra.literal(constant));
        cases.emplace_back(op, constant, kernel.store(values.count(), kernel.axis(0), value));
      }
    }
    kernel.run();
    for (const auto& [op, constant, results] : cases) {
      for (int64_t i = 0; i < values.count(); ++i) {
        REQUIRE(results.at(i) ==
                evaluate(op, results.dtype(), std::array{values.at(i).cast(DType::I64), constant}));
      }
    }
  }
}

TEST_CASE("a launch may have more workgroups than one dispatch") {
  constexpr int64_t kCount = (int64_t{66'000} * 128) + 1;
  TestKernel kernel({Axis{kCount}});
  const Tensor positions =
      kernel.store(kCount, kernel.axis(0), kernel.algebra().position(kernel.axis(0), DType::I32));
  kernel.run({.cores = 4096});
  for (int64_t i = kCount - 1; i >= 0; i -= 9973) REQUIRE(positions.at(i).as_integer() == i);
}

void check_reductions(DType dtype, int64_t outputs, int64_t length, bool along_rows,
                      const kernels::GpuTarget& target = {}) {
  INFO(cat(dtype, " ", outputs, " by ", length, along_rows ? " along rows" : " along columns"));
  const Tensor values = tensor_from(dtype, outputs * length, small_integer);
  if (dtype == DType::Bool) std::fill_n(values.data(), length, std::byte{1});
  if (is_float(dtype)) values.set(length / 2, Scalar::real(dtype, std::nan("")));
  const int64_t output_stride = along_rows ? length : 1;
  const int64_t term_stride = along_rows ? 1 : outputs;
  TestKernel kernel({{outputs}, {length, Axis::Kind::Reduced}});
  expr::Algebra& algebra = kernel.algebra();
  const Expr term = kernel.load(
      values, algebra.add(algebra.scale(kernel.axis(0), output_stride), kernel.axis(1), term_stride));
  const std::array ops = dtype == DType::Bool ? std::array{ScalarOp::And, ScalarOp::Or}
                                              : std::array{ScalarOp::Add, ScalarOp::Max};
  const std::array results = {kernel.store(outputs, kernel.axis(0), kernel.reduce(ops[0], term)),
                              kernel.store(outputs, kernel.axis(0), kernel.reduce(ops[1], term))};
  const auto check = [&](int64_t i) {
    const ScalarOp op = ops[i % 2];
    Scalar wanted = identity_of(op, dtype);
    for (int64_t j = 0; j < length; ++j) {
      wanted =
          evaluate(op, dtype, std::array{wanted, values.at((i / 2 * output_stride) + (j * term_stride))});
    }
    REQUIRE(agrees(op, results[i % 2].at(i / 2), wanted));
  };
  kernel.run_choices(target, 3, [&] {
    for (int64_t i = 0; i < 2 * outputs; ++i) check(i);
  });
}

TEST_CASE("reductions are right for teams of every size and either direction") {
  for (const int64_t length : {3, 9, 37, 130, 1001}) {
    check_reductions(DType::F32, 21, length, true);
    check_reductions(DType::F32, 21, length, false);
  }
  for (const DType dtype : {DType::Bool, DType::I8, DType::I64, DType::F64})
    check_reductions(dtype, 3, 700, true);
}

TEST_CASE("reductions are right where a thread takes runs of terms, or of results") {
  check_reductions(DType::F32, 5, 2052, true, {.threads = 256});
  check_reductions(DType::F32, 2052, 9, false, {.cores = 1});
}

TEST_CASE("a streaming kernel moves 16 bytes at a time, to the end of its tensors") {
  constexpr int64_t kCount = 8196;
  const Tensor values = tensor_from(DType::F32, kCount, small_integer);
  TestKernel kernel({Axis{kCount}});
  const Expr x = kernel.load(values, kernel.axis(0));
  const Tensor squares = kernel.store(kCount, kernel.axis(0), kernel.algebra().apply(ScalarOp::Mul, x, x));
  const Tensor halves = kernel.store(kCount, kernel.axis(0), kernel.algebra().cast(x, DType::F16));
  kernel.run_choices({.cores = 1}, 3, [&] {
    CHECK(kernel.scalar_accesses() == 0);
    for (int64_t i = 0; i < kCount; ++i) {
      REQUIRE(squares.at(i).as_real() == small_integer(i) * small_integer(i));
      REQUIRE(halves.at(i).as_real() == small_integer(i));
    }
  });
}

}  // namespace
}  // namespace toposc::testing
