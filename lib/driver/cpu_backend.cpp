#include "cpu/compiler.h"
#include "driver/backend.h"
#include "kernels/cpu_kernel.h"
#include "runtime/cpu_session.h"
#include "runtime/team.h"

namespace toposc {

Backend cpu_backend(const CompileOptions& options) {
  const CpuTarget* target = &find_cpu_target(options.target);
  Backend backend = {std::string(target->name)};
  backend.settings.machine = {.threads = options.threads > 0 ? options.threads : available_threads(),
                              .vector_bytes = target->vector_bytes,
                              .private_cache_bytes = target->level2_bytes,
                              .shared_cache_bytes = 16 * target->level2_bytes,
                              .operations_per_second = 1.5e9 * target->vector_bytes,
                              .reduction_pieces = kernels::cpu_reduction_pieces};
  backend.settings.launch_shape = [target](const expr::Kernel& kernel) {
    return kernels::cpu_launch_shape(kernel, *target);
  };
  backend.make_compiler = [target, use_cache = options.use_cache] {
    return
        [target, compiler = cpu::Compiler(*target, use_cache)](const expr::Kernel& kernel, const Dump& dump) {
          const loop::Function function = kernels::generate_cpu(kernel, *target);
          if (!dump) return compiler.compile(function);
          dump("schedule", kernels::describe_cpu_schedule(kernel, *target));
          dump("loop", to_string(function));
          std::string listing;
          KernelCode code = compiler.compile(function, &listing);
          dump("ll", listing);
          return code;
        };
  };
  backend.open = [poison = options.poison_arena](const Plan& plan, const std::vector<KernelCode>& code,
                                                 const WeightFiller& weights) {
    return open_on_cpu(plan, code, weights, poison);
  };
  return backend;
}

}  // namespace toposc
