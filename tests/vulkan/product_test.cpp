#include <doctest/doctest.h>

#include <cmath>

#include "base/error.h"
#include "test_kernel.h"

namespace toposc::testing {
namespace {

constexpr const char* kLargeCard =
    "vulkan1.3,cores=132,threads=1024,shared=49152,subgroup=32,f16=16x16x16,bf16=16x8x16";

struct ProductCase {
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  std::string_view layout = "nn";  // Whether each operand is transposed.
  ScalarOp op = ScalarOp::Mul;
};

class TestProduct {
 public:
  explicit TestProduct(const ProductCase& sizes)
      : left(Tensor({sizes.dtype, {sizes.rows * sizes.depth}})),
        right(Tensor({sizes.dtype, {sizes.depth * sizes.columns}})),
        kernel({{sizes.rows}, {sizes.columns}, {sizes.depth, expr::Axis::Kind::Reduced}}),
        sizes_(sizes),
        left_strides_(sizes.layout[0] == 't' ? Strides{1, sizes.rows} : Strides{sizes.depth, 1}),
        right_strides_(sizes.layout[1] == 't' ? Strides{sizes.depth, 1} : Strides{1, sizes.columns}) {
    expr::Algebra& algebra = kernel.algebra();
    const auto operand = [&](const Tensor& tensor, int axis, Strides strides) {
      const expr::Index address =
          algebra.add(algebra.scale(kernel.axis(axis), strides.first), kernel.axis(2), strides.second);
      return algebra.cast(kernel.load(tensor, address), widened(sizes.dtype));
    };
    const expr::Expr first = operand(left, 0, left_strides_);
    const expr::Expr term = algebra.apply(sizes.op, first, operand(right, 1, right_strides_));
    result_ =
        kernel.store(sizes.rows * sizes.columns, algebra.add(kernel.axis(1), kernel.axis(0), sizes.columns),
                     kernel.reduce(ScalarOp::Add, term));
  }

  TestProduct& fill() {
    for (int64_t i = 0; i < left.count(); ++i) left.set(i, Scalar::real(DType::F64, small_integer(i)));
    for (int64_t i = 0; i < right.count(); ++i) right.set(i, Scalar::real(DType::F64, small_integer(i / 3)));
    return *this;
  }

  // Gives the schedules that ran.
  std::string check(const kernels::GpuTarget& target, int choices) {
    INFO(cat(sizes_.dtype, " ", sizes_.rows, " by ", sizes_.columns, " by ", sizes_.depth, " ",
             sizes_.layout));
    const std::vector<double> wanted = sums();
    std::string schedules;
    kernel.run_choices(target, choices, [&] {
      schedules += kernel.schedule();
      for (int64_t i = 0; i < result_.count(); ++i) {
        const double found = result_.at(i).as_real();
        if (!std::isnan(found) || !std::isnan(wanted[i])) REQUIRE(found == wanted[i]);
      }
    });
    return schedules;
  }

  Tensor left;
  Tensor right;
  TestKernel kernel;

 private:
  using Strides = std::pair<int64_t, int64_t>;  // Along an operand's own axis, and along the terms.

  std::vector<double> sums() const {
    const Tensor a = left.cast(DType::F64);
    const Tensor b = right.cast(DType::F64);
    std::vector<double> sums(result_.count());
    for (int64_t i = 0; i < result_.count(); ++i) {
      for (int64_t k = 0; k < sizes_.depth; ++k) {
        const double x =
            a.at((i / sizes_.columns * left_strides_.first) + (k * left_strides_.second)).as_real();
        const double y =
            b.at((i % sizes_.columns * right_strides_.first) + (k * right_strides_.second)).as_real();
        if (x != 0 || sizes_.op != ScalarOp::Scale) sums[i] += x * y;
      }
    }
    return sums;
  }

  ProductCase sizes_;
  Strides left_strides_;
  Strides right_strides_;
  Tensor result_;
};

// With one core, the largest tiles are the best.
kernels::GpuTarget one_core() {
  kernels::GpuTarget target = device_target();
  target.cores = 1;
  return target;
}

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

TEST_CASE("tiled products are right at their edges, from the largest tile to the smallest") {
  CHECK(mentions(TestProduct({DType::F32, 124, 128, 68, "nt"}).fill().check(one_core(), 2), "8x8 sums"));
  CHECK(mentions(TestProduct({DType::F32, 60, 36, 40, "tn"}).fill().check(one_core(), 2), "two buffers"));
  CHECK(mentions(TestProduct({DType::F32, 250, 7, 33}).fill().check({.cores = 1}, 2), "tiles"));
  CHECK(mentions(TestProduct({DType::F64, 30, 61, 48}).fill().check({.cores = 1}, 1), "tiles"));
  CHECK(mentions(TestProduct({DType::I32, 65, 33, 41, "tt"}).fill().check({.cores = 2}, 2), "tiles"));
}

TEST_CASE("products of narrow floats are right, on matrices if the device has them") {
  const kernels::GpuTarget target = one_core();
  for (const ProductCase& sizes :
       {ProductCase{DType::F16, 120, 128, 72, "nn"}, ProductCase{DType::F16, 40, 56, 48, "tt"},
        ProductCase{DType::F16, 67, 45, 37, "nt"}, ProductCase{DType::BF16, 33, 64, 40, "tn"}}) {
    CHECK(mentions(TestProduct(sizes).fill().check(target, 2), "matrices") ==
          target.matrices_of(sizes.dtype).has_value());
  }
}

TEST_CASE("in a product that skips zeros they hide infinity and NaN, on matrices too") {
  for (const DType dtype : {DType::F32, DType::F16}) {
    TestProduct product({dtype, 33, 32, 40, "nn", ScalarOp::Scale});
    product.fill();
    product.right.set(5, Scalar::real(dtype, HUGE_VAL));
    product.right.set((32 * 39) + 20, Scalar::real(dtype, NAN));
    for (int64_t row = 0; row < 33; row += 2) {
      for (const int64_t term : {0, 39}) product.left.set((40 * row) + term, Scalar::real(dtype, 0));
    }
    CHECK(mentions(product.check(one_core(), 1), "tiles"));
  }
}

TEST_CASE("a large card gets large tiles, and touches its matrices only 16 bytes at a time") {
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
    TestKernel kernel = TestProduct({dtype, 4096, 4096, 4096}).kernel;
    kernel.compile(kernels::parse_gpu_target(kLargeCard));
    INFO(kernel.schedule());
    CHECK(mentions(kernel.schedule(),
                   dtype == DType::F32 ? "128x128x16, 8x8 sums a thread, two buffers" : "matrices"));
    CHECK(kernel.scalar_accesses() == 0);
  }
}

TEST_CASE("a kernel for matrices that the device lacks is refused") {
  TestKernel kernel = TestProduct({DType::F16, 128, 128, 64}).kernel;
  CHECK_THROWS_WITH_AS(kernel.run(kernels::parse_gpu_target("vulkan1.3,cores=1,subgroup=32,f16=8x16x32")),
                       doctest::Contains("needs matrices of f16=8x16x32 in subgroups of 32"), Error);
}

TEST_CASE("a target's name says all of it, and a wrong one is refused") {
  CHECK(name_of(kernels::parse_gpu_target(kLargeCard)) == kLargeCard);
  CHECK(name_of(kernels::GpuTarget()) == "vulkan1.3");
  for (const char* name :
       {"x86-64-v3", "vulkan1.3,cores", "vulkan1.3,cores=0", "vulkan1.3,threads=192", "vulkan1.3,shared=48k",
        "vulkan1.3,f16=16x16x16", "vulkan1.3,subgroup=32,f16=16x16", "vulkan1.3,subgroup=32,f32=8x8x8"}) {
    CHECK_THROWS_WITH_AS(kernels::parse_gpu_target(name), doctest::Contains("--target"), Error);
  }
}

}  // namespace
}  // namespace toposc::testing
