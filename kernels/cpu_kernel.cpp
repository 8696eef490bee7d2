#include "kernels/cpu_kernel.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "base/text.h"
#include "kernels/cpu_nest.h"

namespace toposc::kernels {
namespace {

// Of a typical small machine; they only scale the estimates.
constexpr double kCyclesPerSecond = 4e9;
constexpr double kWarmBytesPerSecond = 2e11;
constexpr double kColdBytesPerSecond = 3e10;
constexpr int64_t kLargestWarm = 512 << 10;
constexpr double kCallSeconds = 1e-8;
constexpr double kBarrierSeconds = 5e-7;

// With less than this for each thread, handing work out piece by piece costs more than it evens out.
constexpr double kFewestBalancedCycles = 40000;

double seconds_alone(const expr::Kernel& kernel, const CpuSchedule& schedule) {
  const expr::Nest& nest = kernel.variants[0].nest;
  // Several loads of one tensor are mostly of neighbours, and share their lines.
  std::vector<int64_t> touched(kernel.arguments.size());
  const auto note = [&](int argument, ListView<expr::Index> indices) {
    touched[argument] += elements_reached(kernel.algebra, nest, indices) / (touched[argument] == 0 ? 1 : 4);
  };
  for (const expr::Expr load : nest.loads(kernel.algebra))
    note(kernel.algebra[load].source, kernel.algebra[load].indices);
  for (const expr::Store& store : nest.stores) note(store.target, store.indices);
  double moving = 0;
  for (size_t i = 0; i < touched.size(); ++i) {
    const expr::Argument& argument = kernel.arguments[i];
    const auto bytes = static_cast<double>(std::min(touched[i], argument.count) * size_of(argument.dtype));
    moving += bytes / (argument.count * size_of(argument.dtype) > kLargestWarm ? kColdBytesPerSecond
                                                                               : kWarmBytesPerSecond);
  }
  const bool is_limited =
      std::ranges::any_of(nest.axes, [](const expr::Axis& axis) { return axis.limit.has_value(); });
  return std::hypot(schedule.tile.cycles / kCyclesPerSecond, moving) * (is_limited ? 0.5 : 1);
}

std::vector<CpuSchedule> schedule_variants(expr::Kernel& kernel, const CpuTarget& target) {
  std::vector<CpuSchedule> schedules;
  for (const expr::Kernel::Variant& variant : kernel.variants)
    schedules.push_back(choose_schedule(kernel.algebra, variant.nest, target, kernel.threads));
  return schedules;
}

LaunchShape shape_of(expr::Kernel& kernel, const std::vector<CpuSchedule>& schedules) {
  LaunchShape shape;
  for (size_t i = 0; i < schedules.size(); ++i) {
    const expr::Nest& nest = kernel.variants[i].nest;
    int64_t tasks = schedules[i].threaded ? schedules[i].block_count(nest, expr::Axis::Kind::Parallel) : 1;
    if (schedules[i].tile.cycles < kFewestBalancedCycles * kernel.threads)
      tasks = std::min<int64_t>(tasks, kernel.threads);
    shape.tasks = std::max(shape.tasks, tasks);
    shape.scratch_bytes =
        std::max(shape.scratch_bytes, scratch_layout(kernel.algebra, nest, schedules[i]).bytes);
  }
  return shape;
}

}  // namespace

LaunchShape cpu_launch_shape(expr::Kernel kernel, const CpuTarget& target) {
  const std::vector<CpuSchedule> schedules = schedule_variants(kernel, target);
  LaunchShape shape = shape_of(kernel, schedules);
  const auto threads = static_cast<double>(std::min<int64_t>(shape.tasks, kernel.threads));
  shape.seconds =
      (seconds_alone(kernel, schedules[0]) / threads) + (threads > 1 ? kBarrierSeconds : kCallSeconds);
  return shape;
}

loop::Function generate_cpu(expr::Kernel kernel, const CpuTarget& target) {
  const std::vector<CpuSchedule> schedules = schedule_variants(kernel, target);
  const LaunchShape shape = shape_of(kernel, schedules);
  loop::Builder builder(DType::I64);
  for (const expr::Argument& argument : kernel.arguments)
    builder.add_memory(
        {loop::Memory::Kind::Argument, argument.dtype, argument.count, argument.written, argument.margins});
  if (shape.scratch_bytes > 0) {
    const auto has_sum = [](const expr::Kernel::Variant& variant) {
      return !variant.nest.reductions.empty();
    };
    const DType dtype =
        kernel.algebra[std::ranges::find_if(kernel.variants, has_sum)->nest.reductions[0].body].dtype;
    builder.add_memory({loop::Memory::Kind::Argument, dtype, shape.scratch_bytes / size_of(dtype), true});
  }
  for (size_t i = 0; i < schedules.size(); ++i) {
    const expr::Nest& nest = kernel.variants[i].nest;
    const int64_t tasks = schedules[i].block_count(nest, expr::Axis::Kind::Parallel);
    const auto emit_task = [&](loop::Value task) {
      emit_cpu_task(builder, kernel, nest, schedules[i], task);
    };
    builder.when(ExprEmitter(builder, kernel.algebra).emit(kernel.variants[i].condition), [&] {
      if (shape.tasks == 1) return builder.repeat(tasks, emit_task);
      if (shape.tasks == tasks) return emit_task(builder.task());

      const loop::Value first = builder.apply(ScalarOp::Mul, builder.task(), ceil_div(tasks, shape.tasks));
      builder.repeat(first,
                     builder.apply(ScalarOp::Min,
                                   builder.apply(ScalarOp::Add, first, ceil_div(tasks, shape.tasks)), tasks),
                     emit_task);
    });
  }
  return std::move(builder).finish();
}

std::string describe_cpu_schedule(expr::Kernel kernel, const CpuTarget& target) {
  const std::vector<CpuSchedule> schedules = schedule_variants(kernel, target);
  std::ostringstream out;
  for (size_t i = 0; i < schedules.size(); ++i) {
    const expr::Nest& nest = kernel.variants[i].nest;
    const RegisterTile& tile = schedules[i].tile;
    for (int axis = 0; axis < nest.rank(); ++axis) {
      out << (nest.axes[axis].kind == expr::Axis::Kind::Reduced ? "sum:" : "") << nest.axes[axis].extent
          << "=" << schedules[i].blocks_along(nest, axis) << "x" << schedules[i].block[axis] << "x"
          << tile.unroll[axis] << (axis == tile.vector_axis ? cat("v", tile.lanes, " ") : " ");
    }
    out << (tile.packed ? "packed\n" : "\n");
  }
  return std::move(out).str();
}

int64_t cpu_reduction_pieces(int64_t outputs, int64_t length, bool is_contraction, int threads) {
  // A kernel sums in two levels; past this length the second needs a third, or its error would grow.
  constexpr int64_t kLongestSum = 1 << 18;
  constexpr int64_t kLeastSharedWork = 1 << 17;
  // Fewer outputs than this make one register tile, which threads cannot share.
  const int64_t tile_outputs = is_contraction ? 512 : 64;
  int64_t pieces = ceil_div(length, kLongestSum);
  if (threads > 1 && outputs < tile_outputs * threads && outputs * length >= kLeastSharedWork &&
      length >= 64 * threads) {
    pieces =
        round_up(std::max(pieces, std::min(ceil_div(tile_outputs * threads, outputs), length / 64)), threads);
  }
  return pieces;
}

}  // namespace toposc::kernels
