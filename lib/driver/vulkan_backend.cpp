#include <iostream>
#include <utility>

#include "driver/backend.h"
#include "gpu/gpu.h"
#include "kernels/gpu.h"
#include "vulkan/spirv.h"

namespace toposc {
namespace {

constexpr kernels::GpuTarget kGpuTarget;

// To the passes a GPU is one very fast thread with dear launches, and with no cache that smaller tiles
// would gain from: they would only leave it short of work.
tensor::Machine gpu_machine() {
  constexpr double kFree = 1e18;
  return {.vector_bytes = 128,
          .packs_weights = false,
          .operations_per_second = kGpuTarget.instructions_per_second,
          .private_cache_rate = kGpuTarget.bytes_per_second,
          .shared_cache_rate = kFree,
          .memory_rate = kFree,
          .launch_seconds = kGpuTarget.launch_seconds,
          .barrier_seconds = 0,
          .reduction_pieces =
              [](int64_t outputs, int64_t length, bool is_contraction, int /*threads*/) {
                return kernels::gpu_reduction_pieces(kGpuTarget, outputs, length, is_contraction);
              },
          .takes_softmax = kernels::gpu_takes_softmax};
}

KernelCode compile_for_gpu(const expr::Kernel& kernel, const Dump& dump) {
  const loop::Function function = kernels::generate_gpu(kernel, kGpuTarget);
  KernelCode code = vulkan::to_spirv(function);
  if (dump) {
    dump("loop", to_string(function));
    dump("spv", std::string(code.bytes.begin(), code.bytes.end()));
  }
  return code;
}

void note_software_default() {
  static bool is_noted = false;
  if (std::exchange(is_noted, true)) return;
  const gpu::DeviceInfo best = gpu::list_devices().front();
  if (best.is_software) std::cerr << "note: no GPU was found; " << best.name << " is a software driver\n";
}

}  // namespace

Backend vulkan_backend(const CompileOptions& options) {
  constexpr std::string_view kTargetName = "vulkan1.3";
  if (!options.target.empty() && options.target != kTargetName) {
    throw Error(cat("the only target of --device vulkan is ", kTargetName, ", found '", options.target, "'"),
                {}, ExitStatus::BadUsage);
  }
  Backend backend = {std::string(kTargetName)};
  backend.settings.machine = gpu_machine();
  backend.settings.launch_shape = [](const expr::Kernel& kernel) {
    return kernels::gpu_launch_shape(kernel, kGpuTarget);
  };
  backend.make_compiler = [] { return compile_for_gpu; };
  backend.open = [options](const Plan& plan, const std::vector<KernelCode>& code,
                           const WeightFiller& weights) {
    if (!options.device_index) note_software_default();
    return gpu::open_session(plan, code, weights,
                             {options.device_index.value_or(0), options.use_cache, options.poison_arena});
  };
  return backend;
}

}  // namespace toposc
