#include "driver/vulkan_backend.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "driver/backend.h"
#include "driver/gpu_groups.h"
#include "driver/gpu_tuning.h"
#include "vulkan/spirv.h"

namespace toposc {
namespace {

using kernels::GpuTarget;

// To the passes a GPU is one very fast thread with dear launches, and with no cache that smaller tiles
// would gain from: they would only leave it short of work.
tensor::Machine gpu_machine(const GpuTarget& target) {
  constexpr double kFree = 1e18;
  return {.vector_bytes = 128,
          .packs_weights = false,
          .stages_operands = true,
          .cross_lane_cost = 0,
          .operations_per_second = target.instructions_per_second(),
          .private_cache_rate = target.bytes_per_second(),
          .shared_cache_rate = kFree,
          .memory_rate = kFree,
          .launch_seconds = GpuTarget::kLaunchSeconds,
          .barrier_seconds = 0,
          .reduction_pieces =
              [target](int64_t outputs, int64_t length, bool is_contraction, int /*threads*/) {
                return kernels::gpu_reduction_pieces(target, outputs, length, is_contraction);
              },
          .takes_softmax = kernels::gpu_takes_softmax};
}

std::string describe_choices(expr::Kernel kernel, const GpuTarget& target) {
  const int chosen = std::exchange(kernel.choice, 0);
  std::string text;
  for (const int count = gpu_choice_count(kernel, target); kernel.choice < count; ++kernel.choice)
    text += cat(kernel.choice == chosen ? "chosen: " : "or: ", describe_gpu_schedule(kernel, target));
  return text;
}

KernelCode compile_for_gpu(const expr::Kernel& kernel, const GpuTarget& target, const Dump& dump) {
  const loop::Function function = kernels::generate_gpu(kernel, target);
  KernelCode code = vulkan::to_spirv(function);
  if (dump) {
    dump("schedule", describe_choices(kernel, target));
    dump("loop", to_string(function));
    dump("spv", std::string(code.bytes.begin(), code.bytes.end()));
  }
  return code;
}

GpuTarget gpu_target_for(const CompileOptions& options) {
  if (!options.target.empty()) return kernels::parse_gpu_target(options.target);
  try {
    return target_of(gpu::usable_device(options.device_index.value_or(0)));
  } catch (const Error&) {
    if (options.device_index) throw;
    note_once(cat("no Vulkan device can be used here, so the target is ", name_of(GpuTarget()),
                  ", which suits them all"));
    return {};
  }
}

}  // namespace

GpuTarget target_of(const gpu::DeviceInfo& device) {
  // Beyond this, a workgroup's shared memory only keeps others off its core.
  constexpr int kMostSharedBytes = 48 << 10;
  GpuTarget target = {
      .threads = static_cast<int>(std::bit_floor<unsigned>(std::min(device.most_threads, 1024))),
      .shared_bytes = std::min(device.shared_bytes, kMostSharedBytes)};
  if (device.cores > 0) target.cores = device.cores;
  for (const DType dtype : {DType::F16, DType::BF16}) {
    const auto volume = [&](const MatrixShape& shape) {
      return shape.dtype == dtype && kernels::is_usable(shape) ? shape.rows * shape.columns * shape.depth : 0;
    };
    const auto largest = std::ranges::max_element(device.matrices, {}, volume);
    if (largest != device.matrices.end() && volume(*largest) > 0) target.matrices.push_back(*largest);
  }
  if (!target.matrices.empty()) target.subgroup_size = device.subgroup_size;
  return target;
}

Backend vulkan_backend(const CompileOptions& options) {
  const GpuTarget target = gpu_target_for(options);
  Backend backend = {name_of(target)};
  for (const MatrixShape& shape : target.matrices) backend.matrix_dtypes.push_back(shape.dtype);
  backend.settings.machine = gpu_machine(target);
  backend.settings.launch_shape = [target](const expr::Kernel& kernel) {
    return gpu_launch_shape(kernel, target);
  };
  backend.settings.least_alignment = vulkan::kBufferAlignment;
  backend.settings.arrange = [target](Plan& plan, std::vector<expr::Kernel>& kernels) {
    arrange_in_rounds(plan, kernels, target);
  };
  backend.tune = [target, options](Plan& plan, std::vector<expr::Kernel>& kernels) {
    tune_for_gpu(plan, kernels, target, options);
  };
  backend.make_compiler = [target] {
    return [target](const expr::Kernel& kernel, const Dump& dump) {
      return compile_for_gpu(kernel, target, dump);
    };
  };
  backend.open = [options](const Plan& plan, const std::vector<KernelCode>& code,
                           const WeightFiller& weights) {
    const int index = options.device_index.value_or(0);
    const gpu::DeviceInfo device = gpu::usable_device(index);
    if (device.is_software && !options.device_index)
      note_once(cat("no GPU was found; ", device.name, " is a software driver"));
    return gpu::open_session(plan, code, weights, {index, options.use_cache, options.poison_arena});
  };
  return backend;
}

}  // namespace toposc
