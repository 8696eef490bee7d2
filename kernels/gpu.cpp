#include "kernels/gpu.h"

#include <algorithm>

#include "base/text.h"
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

// One memory serves every variant, since only one of them runs. Elements of four bytes are held as their
// bits.
int add_shared_memory(loop::Builder& builder, const expr::Algebra& algebra, const GpuLaunch& launch) {
  loop::Memory shared = {.kind = loop::Memory::Kind::Shared, .dtype = DType::U32, .written = true};
  for (const GpuSchedule& schedule : launch.schedules) {
    if (const auto* tiles = std::get_if<GpuTiles>(&schedule.layout)) {
      if (const DType dtype = algebra[tiles->rows.operand].dtype; size_of(dtype) != 4) shared.dtype = dtype;
      shared.count = std::max<int64_t>(shared.count, tiles->shared_count());
    } else if (const auto* softmax = std::get_if<GpuSoftmax>(&schedule.layout)) {
      shared.count = std::max<int64_t>(shared.count, softmax->shared_count());
    }
  }
  return shared.count > 0 ? builder.add_memory(shared) : -1;
}

const GpuTiles* tiles_of(const GpuSchedule& schedule) {
  const auto* softmax = std::get_if<GpuSoftmax>(&schedule.layout);
  return softmax != nullptr ? &softmax->mixture : std::get_if<GpuTiles>(&schedule.layout);
}

class GpuKernelWriter {
 public:
  GpuKernelWriter(const expr::Kernel& kernel, const GpuLaunch& launch, loop::Builder& builder)
      : kernel_(kernel), launch_(launch), builder_(builder), outside_(builder, kernel.algebra, {}, {}) {
    const bool exchanges = std::ranges::any_of(launch.schedules, [](const GpuSchedule& schedule) {
      return std::holds_alternative<GpuSeries>(schedule.layout);
    });
    for (const expr::Argument& argument : kernel.arguments) {
      builder.add_memory({.dtype = argument.dtype,
                          .count = argument.count,
                          .written = argument.written,
                          .is_exchanged = exchanges && argument.written});
    }
    shared_ = add_shared_memory(builder, kernel.algebra, launch);
    const math::Number task = outside_.number(builder.task());
    std::tie(wave_, workgroup_) =
        launch.waves > 1 ? outside_.divide(task, launch.workgroups) : std::pair(outside_.index(0), task);
  }

  void write_variants() {
    for (size_t i = 0; i < kernel_.variants.size(); ++i) {
      const GpuSchedule& schedule = launch_.schedules[i];
      if (schedule.workgroups * schedule.waves == 0) continue;
      math::Number applies = outside_.truth();
      if (kernel_.variants.size() > 1) {
        applies = outside_.emit(outside_.flattened(kernel_.variants[i].condition)) &
                  (workgroup_ < outside_.index(schedule.workgroups)) &
                  (wave_ < outside_.index(schedule.waves));
      }
      builder_.when(applies.value(), [&] { write_nest(work_on(i, workgroup_), schedule); });
    }
  }

  void write_side_by_side() {
    size_t variant = 0;
    int64_t first = 0;
    for (size_t i = 0; i < kernel_.series.size(); ++i) {
      const GpuSchedule& schedule = launch_.schedules[i];
      const math::Number own = workgroup_ - outside_.index(first);
      const math::Number applies = kernel_.series.size() == 1
                                       ? outside_.truth()
                                       : (0 <= own) & (own < outside_.index(schedule.workgroups));
      builder_.when(applies.value(), [&] {
        if (const auto* series = std::get_if<GpuSeries>(&schedule.layout)) {
          write_series(kernel_.series[i], *series, variant, own);
        } else {
          write_nest(work_on(variant, own), schedule);
        }
      });
      variant += kernel_.series[i].length;
      first += schedule.workgroups;
    }
  }

 private:
  GpuWork work_on(size_t variant, math::Number workgroup) const {
    return {builder_, kernel_.algebra, kernel_.variants[variant].nest, launch_.workgroup_size(), workgroup,
            wave_};
  }

  void write_nest(const GpuWork& work, const GpuSchedule& schedule) const {
    if (const auto* tiles = std::get_if<GpuTiles>(&schedule.layout)) {
      write_tiles(work, *tiles, shared_);
    } else if (const auto* softmax = std::get_if<GpuSoftmax>(&schedule.layout)) {
      write_softmax(work, *softmax, shared_);
    } else {
      write_teams(work, std::get<GpuTeams>(schedule.layout));
    }
  }

  void write_series(const expr::Kernel::Series& series, const GpuSeries& layout, size_t variant,
                    math::Number workgroup) const {
    const math::Number first = wave_ * outside_.index(layout.steps_per_wave);
    const math::Number end =
        at_most(first + outside_.index(layout.steps_per_wave), outside_.index(series.steps));
    builder_.repeat(first.value(), end.value(), [&](loop::Value step) {
      for (int i = 0; i < series.length; ++i) {
        GpuWork work = work_on(variant + i, workgroup);
        if (series.steps > 1) work.step = {series.counter, step};
        write_teams(work, layout.nests[i]);
        if (i + 1 < series.length || series.steps > 1) builder_.barrier();
      }
    });
  }

  const expr::Kernel& kernel_;
  const GpuLaunch& launch_;
  loop::Builder& builder_;
  GpuWriter outside_;
  int shared_ = -1;
  math::Number wave_ = 0;
  math::Number workgroup_ = 0;
};

std::string describe_teams(const GpuTeams& teams) {
  return cat("teams of ", teams.size, " over ", teams.chunk, " points in runs of ",
             teams.run * teams.term_run);
}

std::string describe_layout(const GpuSchedule& schedule) {
  if (const auto* teams = std::get_if<GpuTeams>(&schedule.layout)) return describe_teams(*teams);
  std::vector<std::string> parts;
  if (const auto* series = std::get_if<GpuSeries>(&schedule.layout)) {
    for (const GpuTeams& teams : series->nests) parts.push_back(describe_teams(teams));
    return join(parts, ", then ");
  }
  const GpuTiles& tiles = *tiles_of(schedule);
  parts = {cat("tiles of ", tiles.rows.size(), 'x', tiles.columns.size(), 'x', tiles.depth),
           cat(tiles.rows.registers, 'x', tiles.columns.registers, " sums a thread")};
  if (tiles.buffers > 1) parts.emplace_back("two buffers");
  if (tiles.rows.resident_terms != 0) parts.push_back(cat("softmax by ", tiles.rows.resident_terms, " keys"));
  if (tiles.matrices) parts.push_back(cat("matrices ", *tiles.matrices));
  return join(parts);
}

GpuLaunch chosen_launch(const expr::Kernel& kernel, const GpuTarget& target) {
  return rank_gpu_launches(kernel, target).at(kernel.choice);
}

}  // namespace

int gpu_choice_count(const expr::Kernel& kernel, const GpuTarget& target) {
  return static_cast<int>(rank_gpu_launches(kernel, target).size());
}

LaunchShape gpu_launch_shape(const expr::Kernel& kernel, const GpuTarget& target) {
  const GpuLaunch launch = chosen_launch(kernel, target);
  // A loop's kernel may touch only a part of each argument.
  int64_t points = 0;
  for (const expr::Kernel::Variant& variant : kernel.variants)
    points = std::max(points, variant.nest.points());
  double bytes = 0;
  for (const expr::Argument& argument : kernel.arguments) {
    bytes += static_cast<double>(std::min(argument.count, points)) * size_of(argument.dtype) *
             (int{argument.read} + int{argument.written});
  }
  return {.tasks = launch.workgroups * launch.waves,
          .seconds = (static_cast<double>(launch.waves) * GpuTarget::kLaunchSeconds) +
                     std::max(launch.seconds, bytes / target.bytes_per_second())};
}

std::string describe_gpu_schedule(const expr::Kernel& kernel, const GpuTarget& target) {
  const GpuLaunch launch = chosen_launch(kernel, target);
  std::string text = cat(launch.workgroups, " workgroups of ", launch.workgroup_size(), '\n');
  for (const GpuSchedule& schedule : launch.schedules) text += describe_layout(schedule) + '\n';
  return text;
}

loop::Function generate_gpu(const expr::Kernel& kernel, const GpuTarget& target) {
  const GpuLaunch launch = chosen_launch(kernel, target);
  const bool is_narrow = std::ranges::all_of(kernel.variants, [&](const expr::Kernel::Variant& variant) {
    return has_narrow_indices(kernel.algebra, variant.nest);
  });
  loop::Builder builder(is_narrow ? DType::I32 : DType::I64);
  GpuKernelWriter writer(kernel, launch, builder);
  kernel.series.empty() ? writer.write_variants() : writer.write_side_by_side();
  loop::Function function = std::move(builder).finish(launch.workgroup_size());
  function.wave = launch.waves > 1 ? launch.workgroups : 0;
  for (const GpuSchedule& schedule : launch.schedules) {
    if (const GpuTiles* tiles = tiles_of(schedule); tiles != nullptr && tiles->matrices) {
      function.matrices = *tiles->matrices;
      function.subgroup_size = target.subgroup_size;
    }
  }
  return function;
}

}  // namespace toposc::kernels
