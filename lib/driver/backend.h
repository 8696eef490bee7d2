// What the driver asks of a device.
#pragma once

#include "driver/driver.h"
#include "plan/build_plan.h"

namespace toposc {

// Writes one stage of a kernel's translation to the dump folder, under that file extension.
using Dump = std::function<void(std::string_view extension, std::string_view contents)>;

struct Backend {
  std::string target;
  PlanSettings settings;
  std::vector<DType> matrix_dtypes;  // Those that it multiplies faster than f32.
  // Replaces the schedules that estimates chose with those that are timed fastest. May be empty.
  std::function<void(Plan& plan, std::vector<expr::Kernel>& kernels)> tune;
  // Gives the function that compiles a kernel, which several threads may call. Its `dump` may be empty.
  std::function<std::function<KernelCode(const expr::Kernel& kernel, const Dump& dump)>()> make_compiler;
  std::function<std::unique_ptr<Session>(const Plan& plan, const std::vector<KernelCode>& code,
                                         const WeightFiller& weights)>
      open;
};

// Neither touches LLVM until `make_compiler` is called. Without a target, the second asks the device for one.
Backend cpu_backend(const CompileOptions& options);
Backend vulkan_backend(const CompileOptions& options);

// To standard error, unless this process has said it already.
void note_once(const std::string& note);

}  // namespace toposc
