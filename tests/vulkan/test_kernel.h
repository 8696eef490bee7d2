// Kernels made by hand, so that each op and each schedule is sure to be run.
#pragma once

#include <functional>

#include "base/tensor.h"
#include "kernels/gpu.h"

namespace toposc::testing {

class TestKernel {
 public:
  explicit TestKernel(std::vector<expr::Axis> axes);

  expr::Algebra& algebra() { return kernel_.algebra; }
  expr::Nest& nest() { return kernel_.variants[0].nest; }
  expr::Index axis(int number) { return algebra().variable(number, nest().axes[number].extent); }

  expr::Expr load(const Tensor& tensor, expr::Index address);
  // The tensor is filled by `run`.
  Tensor store(int64_t count, expr::Index address, expr::Expr value);
  expr::Expr reduce(ScalarOp op, expr::Expr body);

  // Has spirv-val check the shader.
  void compile(const kernels::GpuTarget& target);
  void run(const kernels::GpuTarget& target = {});
  // Runs up to `most` of the schedules that tuning would time, from the first to the last.
  void run_choices(const kernels::GpuTarget& target, int most, const std::function<void()>& check);

  // Of the last shader: its schedule in words, and how many of its loads and stores are part of no run.
  const std::string& schedule() const { return schedule_; }
  int scalar_accesses() const;

 private:
  int add_argument(const Tensor& tensor, bool is_written);

  expr::Kernel kernel_;
  std::vector<Tensor> tensors_;
  loop::Function function_;
  std::string schedule_;
};

Tensor tensor_from(DType dtype, int64_t count, const std::function<double(int64_t)>& element);

// Sums of these are exact in any order.
double small_integer(int64_t i);

// That of the default device. If TOPOSC_TEST_MATRICES is set, it must have matrices.
kernels::GpuTarget device_target();

}  // namespace toposc::testing
