#include "kernels/gpu.h"

#include <algorithm>

#include "kernels/gpu_writer.h"

namespace toposc::kernels {
namespace {

// Below this, an index and the sums that lead to it fit in 32 bits, which GPUs are far quicker with.
constexpr int64_t kNarrowIndexLimit = int64_t{1} << 30;

bool is_narrow_index(const expr::Algebra& algebra, expr::Index index) {
  const expr::Sum& sum = algebra[index];
  if (std::max({-sum.min, sum.max, std::abs(sum.constant)}) >= kNarrowIndexLimit) return false;
  return std::ranges::all_of(sum.terms, [&](const expr::Term& term) {
    const expr::Atom& atom = algebra[term.atom];
    const bool divides = atom.kind == expr::Atom::Kind::Div || atom.kind == expr::Atom::Kind::Mod;
    return !divides || is_narrow_index(algebra, atom.dividend());
  });
}

bool has_narrow_indices(const expr::Algebra& algebra, const expr::Nest& nest) {
  std::vector<expr::Index> indices;
  for (const expr::Store& store : nest.stores) indices.push_back(store.indices[0]);
  for (const std::vector<expr::Expr>& walked : {nest.walk_reductions(algebra), nest.walk_stores(algebra)}) {
    for (const expr::Expr expr : walked) {
      indices.insert(indices.end(), algebra[expr].indices.begin(), algebra[expr].indices.end());
    }
  }
  const expr::VariableSet parallel = nest.variables_of(expr::Axis::Kind::Parallel);
  return std::max(nest.points(parallel), nest.points(~parallel)) < kNarrowIndexLimit &&
         std::ranges::all_of(indices, [&](expr::Index index) { return is_narrow_index(algebra, index); });
}

// The schedules of a kernel's variants, and a launch that is large enough for each of them.
struct GpuLaunch {
  GpuLaunch(const expr::Kernel& kernel, const GpuTarget& target) {
    for (const expr::Kernel::Variant& variant : kernel.variants) {
      schedules.push_back(schedule_for_gpu(kernel.algebra, variant.nest, target));
      workgroups = std::max(workgroups, schedules.back().workgroups);
      waves = std::max(waves, schedules.back().waves);
      seconds = std::max(seconds, schedules.back().seconds);
    }
  }

  std::vector<GpuSchedule> schedules;
  int64_t workgroups = 1;
  int64_t waves = 1;
  double seconds = 0;
};

// One memory serves every variant, since only one of them runs.
int add_shared_memory(loop::Builder& builder, const expr::Algebra& algebra, const GpuLaunch& launch) {
  loop::Memory shared = {.kind = loop::Memory::Kind::Shared, .written = true};
  for (const GpuSchedule& schedule : launch.schedules) {
    if (const auto* tiles = std::get_if<GpuTiles>(&schedule.layout)) {
      shared.dtype = algebra[tiles->rows.operand].dtype;
      shared.count = std::max(shared.count, tiles->shared_count());
    } else if (const auto* softmax = std::get_if<GpuSoftmax>(&schedule.layout)) {
      shared.count = std::max(shared.count, softmax->shared_count());
    }
  }
  return shared.count > 0 ? builder.add_memory(shared) : -1;
}

}  // namespace

LaunchShape gpu_launch_shape(const expr::Kernel& kernel, const GpuTarget& target) {
  const GpuLaunch launch(kernel, target);
  // A loop's kernel may touch only a part of each argument.
  const int64_t points = kernel.variants.front().nest.points();
  double bytes = 0;
  for (const expr::Argument& argument : kernel.arguments) {
    bytes += static_cast<double>(std::min(argument.count, points)) * size_of(argument.dtype) *
             (int{argument.read} + int{argument.written});
  }
  return {.tasks = launch.workgroups * launch.waves,
          .seconds = (static_cast<double>(launch.waves) * target.launch_seconds) +
                     std::max(launch.seconds, bytes / target.bytes_per_second)};
}

loop::Function generate_gpu(const expr::Kernel& kernel, const GpuTarget& target) {
  const GpuLaunch launch(kernel, target);
  const bool is_narrow = std::ranges::all_of(kernel.variants, [&](const expr::Kernel::Variant& variant) {
    return has_narrow_indices(kernel.algebra, variant.nest);
  });
  loop::Builder builder(is_narrow ? DType::I32 : DType::I64);
  for (const expr::Argument& argument : kernel.arguments) {
    builder.add_memory({.dtype = argument.dtype, .count = argument.count, .written = argument.written});
  }
  const int shared = add_shared_memory(builder, kernel.algebra, launch);
  GpuWriter outside(builder, kernel.algebra, {}, {});
  const math::Number task = outside.number(builder.task());
  const auto [wave, workgroup] =
      launch.waves > 1 ? outside.divide(task, launch.workgroups) : std::pair(outside.index(0), task);
  for (size_t i = 0; i < kernel.variants.size(); ++i) {
    const expr::Kernel::Variant& variant = kernel.variants[i];
    const GpuSchedule& schedule = launch.schedules[i];
    if (schedule.workgroups * schedule.waves == 0) continue;
    math::Number applies = outside.truth();
    if (kernel.variants.size() > 1) {
      applies = outside.number(outside.emitter().emit(outside.flattened(variant.condition))) &
                (workgroup < outside.index(schedule.workgroups)) & (wave < outside.index(schedule.waves));
    }
    const GpuWork work = {builder, kernel.algebra, variant.nest, target.workgroup_size, workgroup, wave};
    builder.when(applies.value(), [&] {
      if (const auto* tiles = std::get_if<GpuTiles>(&schedule.layout)) {
        write_tiles(work, *tiles, shared);
      } else if (const auto* softmax = std::get_if<GpuSoftmax>(&schedule.layout)) {
        write_softmax(work, *softmax, shared);
      } else {
        write_teams(work, std::get<GpuTeams>(schedule.layout));
      }
    });
  }
  loop::Function function = std::move(builder).finish(target.workgroup_size);
  function.wave = launch.waves > 1 ? launch.workgroups : 0;
  return function;
}

}  // namespace toposc::kernels
