// A recurrence over a batch needs no barrier between its steps if each thread takes some of the samples
// through all of them. So a scan whose stages all keep to their own rows goes inside a loop over tiles of
// rows.
#include <algorithm>

#include "tensor/chain.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

// With fewer rows than this, a thread that streams all of the weights is slower than one that streams its
// share.
constexpr int64_t kRowsToHideMemory = 8;

// An axis for each stage, along which every value that the block writes is always walked in the same way.
class RowFinder {
 public:
  RowFinder(const Block& body, const Dataflow& flow, const ChainFinder& finder)
      : body_(body), flow_(flow), finder_(finder) {}

  std::optional<std::vector<int>> find(int first_axis) {
    axes_.assign(body_.size(), -1);
    sweeps_.clear();
    extent_ = body_[0].stage()->nest.axes[first_axis].extent;
    for (bool progressed = adopt(0, first_axis); progressed;) {
      progressed = false;
      for (int position = 0; position < body_.size(); ++position) {
        for (int axis = 0;
             axes_[position] < 0 && is_constrained(position) && axis < body_[position].stage()->nest.rank();
             ++axis) {
          progressed |= adopt(position, axis);
        }
      }
    }
    return std::ranges::min(axes_) >= 0 ? std::optional(axes_) : std::nullopt;
  }

 private:
  bool is_constrained(int position) const {
    return std::ranges::any_of(finder_.accesses(position),
                               [&](const Access& access) { return sweeps_.contains(access.value); });
  }

  bool adopt(int position, int axis) {
    if (body_[position].stage()->nest.axes[axis] != Axis{extent_}) return false;
    std::unordered_map<ValueId, Sweep> sweeps = sweeps_;
    for (const Access& access : finder_.accesses(position)) {
      if (flow_.usages.at(access.value).writers.empty()) continue;
      const std::optional<Sweep>& sweep = access.sweeps[axis];
      if (!sweep || sweeps.try_emplace(access.value, *sweep).first->second != sweep) return false;
    }
    sweeps_ = std::move(sweeps);
    axes_[position] = axis;
    return true;
  }

  const Block& body_;
  const Dataflow& flow_;
  const ChainFinder& finder_;
  int64_t extent_ = 0;
  std::vector<int> axes_;
  std::unordered_map<ValueId, Sweep> sweeps_;
};

bool is_worth_sharing(const Machine& machine, const Block& body, const ChainFinder& finder,
                      const std::vector<int>& axes) {
  const int64_t rows = body[0].stage()->nest.axes[axes[0]].extent / machine.threads;
  int64_t shared_bytes = 0;
  for (int position = 0; position < body.size(); ++position) {
    // Vectors must be filled from the rows that are left, or along another axis.
    const Nest& nest = body[position].stage()->nest;
    const int64_t lanes = machine.vector_bytes / 4;
    if (!nest.reductions.empty() && rows < lanes &&
        nest.points(nest.variables_of(Axis::Kind::Parallel) & ~only(axes[position])) < lanes)
      return false;
    for (const Access& access : finder.accesses(position))
      shared_bytes += (access.variables & only(axes[position])) == 0 ? access.bytes : 0;
  }
  return rows >= (2 * shared_bytes <= machine.private_cache_bytes ? 1 : kRowsToHideMemory);
}

Repeat over_rows(Algebra& algebra, Repeat scan, const std::vector<int>& axes, int threads) {
  const int64_t rows = scan.body[0].stage()->nest.axes[axes[0]].extent;
  const int64_t size = ceil_div(rows, threads);
  Repeat tiles = {.count = ceil_div(rows, size), .workers = static_cast<int>(ceil_div(rows, size))};
  for (size_t position = 0; position < axes.size(); ++position) {
    Stage& stage = *scan.body[position].stage();
    const int axis = axes[position];
    if (rows % size != 0) stage.short_tiles.push_back({axis, 0, rows % size});
    stage.nest.axes[axis].extent = size;
    Rewriter rewriter(algebra);
    rewriter.bind(expr::kFirstCounter, algebra.variable(expr::kFirstCounter + 1, scan.count));
    stage.nest.rewrite(rewriter.bind(
        axis,
        algebra.add(algebra.variable(axis, size), algebra.variable(expr::kFirstCounter, tiles.count), size)));
  }
  tiles.body.push_back({std::move(scan)});
  return tiles;
}

}  // namespace

void share_scans(Program& program, const Machine& machine) {
  if (machine.threads == 1) return;
  for_each_flat_scan(program, [&](Statement& statement, const Dataflow& flow) {
    const Block& body = statement.repeat()->body;

    const ChainFinder finder(program, body, flow);
    for (int axis = 0; axis < body[0].stage()->nest.rank(); ++axis) {
      const auto axes = RowFinder(body, flow, finder).find(axis);
      if (!axes || !is_worth_sharing(machine, body, finder, *axes)) continue;
      statement = {over_rows(program.algebra, std::move(*statement.repeat()), *axes, machine.threads)};
      break;
    }
  });
}

}  // namespace toposc::tensor
