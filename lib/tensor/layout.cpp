// Stages are visited in order. Each picks the axis that is cheapest to vectorise given the layouts so far,
// and whatever it is first to touch is laid out with that axis innermost. So a convolution turns its result
// channels-last, the elementwise stages after it follow, and its weights are packed in panels.
#include "tensor/layout.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_set>
#include <utility>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/passes.h"

namespace toposc::tensor {

Index address_of(Algebra& algebra, const Value& value, std::span<const Index> indices) {
  if (!value.layout || value.layout->digits.empty()) return algebra.flatten(indices, value.type.shape);
  const Layout& layout = *value.layout;
  // The layout's shape splits the value's axes, and keeps their order.
  std::vector<Index> fine;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    size_t count = 1;
    for (int64_t size = layout.shape[fine.size()]; size != value.type.shape[axis]; ++count)
      size *= layout.shape[fine.size() + count];
    append(fine, algebra.unflatten(indices[axis], std::span(layout.shape).subspan(fine.size(), count)));
  }
  const std::vector<int64_t> strides = row_major_strides(layout.shape);
  Index address = algebra.constant(0);
  for (const Layout::Digit& digit : layout.digits) {
    const int64_t step = digit.stride / strides[digit.axis];
    const Index quotient = algebra.div(fine[digit.axis], step);
    const bool is_highest = step * digit.extent >= layout.shape[digit.axis];
    address = algebra.add(is_highest ? quotient : algebra.mod(quotient, digit.extent), address, digit.extent);
  }
  return address;
}

int64_t stored_count(const Value& value) {
  if (!value.layout || value.layout->digits.empty()) return value.type.count();
  int64_t count = 1;
  for (const Layout::Digit& digit : value.layout->digits) count *= digit.extent;
  return count;
}

namespace {

constexpr int64_t kVectorsInWidePanel = 4;
constexpr int64_t kFewestVectorsToPad = 7;

class StageLayout {
 public:
  StageLayout(Program& program, const Machine& machine, Stage& stage, bool is_in_scan)
      : program_(program),
        algebra_(program.algebra),
        machine_(machine),
        stage_(stage),
        nest_(stage.nest),
        lanes_(lanes_for(algebra_, nest_, machine.vector_bytes)),
        factors_(factors_of(algebra_, nest_)),
        reduced_(nest_.variables_of(Axis::Kind::Reduced)),
        work_(operation_count(algebra_, nest_)),
        is_in_scan_(is_in_scan) {
    for (const expr::Store& store : nest_.stores) add_access(store.target, store.indices);
    for (const Expr load : nest_.loads(algebra_)) add_access(algebra_[load].source, algebra_[load].indices);
  }

  void run() {
    double best = std::numeric_limits<double>::infinity();
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      if (nest_.axes[axis].kind == Axis::Kind::Serial || nest_.axes[axis].extent == 1) continue;
      if (const double cost = stage_.keeps_order && axis == stage_.vector_axis ? 0 : vector_cost(axis);
          cost <= best)
        std::tie(best, vector_axis_) = std::pair(cost, axis);
    }
    stage_.vector_axis = vector_axis_;
    earlier_order_ = std::exchange(stage_.loop_order, {});
    for (const Axis::Kind kind : {Axis::Kind::Parallel, Axis::Kind::Serial, Axis::Kind::Reduced})
      append(stage_.loop_order, ordered(kind));
    for (const Access& access : accesses_) {
      Value& value = program_.values[access.value];
      // A table that is looked up suits any layout, so another reader may choose.
      if (!value.layout && (value.space != Space::Weight || !access.has_lookup))
        value.layout = layout_for(value, access);
    }
  }

 private:
  struct Access {
    ValueId value = 0;
    std::vector<Index> indices;
    VariableSet variables = 0;
    bool has_lookup = false;
    std::optional<Index> address;  // If the value has a layout.
  };

  void add_access(ValueId id, const std::vector<Index>& indices) {
    Access access = {id, indices};
    for (const Index index : indices) {
      access.variables |= algebra_[index].variables;
      access.has_lookup |= algebra_[index].has_lookup;
    }
    if (const Value& value = program_.values[id]; value.layout)
      access.address = address_of(algebra_, value, indices);
    accesses_.push_back(std::move(access));
  }

  // With the axes outside it that every access walks in step with it.
  int64_t contiguous_extent(int axis) const {
    int64_t extent = nest_.axes[axis].extent;
    VariableSet joined = only(axis);
    for (int other = 0; other < nest_.rank(); ++other) {
      const auto continues = [&](const Access& access) {
        if (!access.address) return ((access.variables >> axis) & 1) == ((access.variables >> other) & 1);
        const auto stride = algebra_.stride(*access.address, axis);
        return stride && algebra_.stride(*access.address, other) == *stride * extent;
      };
      if ((joined & only(other)) != 0 || nest_.axes[other].kind != nest_.axes[axis].kind ||
          !std::ranges::all_of(accesses_, continues))
        continue;
      extent *= nest_.axes[other].extent;
      joined |= only(other);
      other = -1;
    }
    return extent;
  }

  // In vector instructions.
  double vector_cost(int axis) {
    const int64_t extent = contiguous_extent(axis);
    const double vectors_per_point =
        static_cast<double>(ceil_div(extent, lanes_)) / static_cast<double>(extent);
    double cost = work_ * vectors_per_point;
    if (factors_ && ((factors_->left_only | factors_->right_only) & only(axis)) == 0) cost *= 1.25;
    if ((reduced_ & only(axis)) != 0)
      cost += machine_.cross_lane_cost * static_cast<double>(nest_.points(~reduced_));
    for (const Access& access : accesses_) {
      if ((access.variables & only(axis)) == 0) continue;
      const auto elements = static_cast<double>(nest_.points(access.variables));
      // Where it is a tie, vectorise the operand that can be laid out to suit.
      if (!access.address) continue;
      const auto stride = lane_stride(algebra_, nest_, *access.address, axis, lanes_);
      if (stride == 1 || stride == 0) {
        cost += factors_ && (access.variables & reduced_) != 0 ? 0.25 * elements * vectors_per_point : 0;
      } else if (stride && (std::abs(*stride) <= expr::kShuffledStride || has_contiguous_axis(access))) {
        cost += 14 * elements * vectors_per_point;
      } else {
        cost += 3 * elements;
      }
    }
    return cost;
  }

  // Along which squares of the access can be loaded and transposed.
  bool has_contiguous_axis(const Access& access) const {
    const bool is_epilogue = reduced_ != 0 && (access.variables & reduced_) == 0;
    for (int axis = 0; axis < nest_.rank() && access.address && !is_epilogue; ++axis) {
      if (algebra_.stride(*access.address, axis) == 1 && nest_.axes[axis].extent >= lanes_) return true;
    }
    return false;
  }

  // In the order of the largest laid-out access that has them all, else as written; the vector axis last.
  std::vector<int> ordered(Axis::Kind kind) const {
    std::vector<int> axes;
    VariableSet wanted = 0;
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      if (nest_.axes[axis].kind != kind) continue;
      axes.push_back(axis);
      wanted |= nest_.axes[axis].extent > 1 ? only(axis) : 0;
    }
    const Access* guide = nullptr;
    for (const Access& access : accesses_) {
      if (!access.address || (access.variables & wanted) != wanted || kind == Axis::Kind::Serial) continue;
      if (guide == nullptr || nest_.points(access.variables) > nest_.points(guide->variables))
        guide = &access;
    }
    std::ranges::sort(axes, {}, [&](int axis) {
      // An axis that was added since goes first.
      const int64_t earlier = contains(earlier_order_, axis)
                                  ? std::ranges::find(earlier_order_, axis) - earlier_order_.begin()
                                  : -1;
      if (stage_.keeps_order && kind == Axis::Kind::Parallel)
        return std::tuple(axis == vector_axis_, earlier, axis);
      const auto stride = guide != nullptr && guide->address ? algebra_.stride(*guide->address, axis) : 0;
      return std::tuple(axis == vector_axis_,
                        stride ? -std::abs(*stride) : std::numeric_limits<int64_t>::min(), axis);
    });
    return axes;
  }

  // How far in the loops the index changes: the vector axis is furthest, and no axis at all is -1.
  int depth_of(VariableSet variables) const {
    if (vector_axis_ >= 0 && (variables & only(vector_axis_)) != 0) return nest_.rank();
    int depth = nest_.rank() - 1;
    while (depth >= 0 && (variables & only(stage_.loop_order[depth])) == 0) --depth;
    return depth;
  }

  Layout layout_for(const Value& value, const Access& access) const {
    // A weight's axes are split as the stage splits them, so that it is read in one stream.
    Layout layout;
    std::vector<int> depths;
    for (int axis = 0; axis < value.type.rank(); ++axis) {
      const Index index = access.indices[axis];
      const auto digits = digits_of(algebra_, index, value.type.shape[axis], expr::kVariableCount);
      if (value.space == Space::Arena || !digits || digits->empty()) {
        layout.shape.push_back(value.type.shape[axis]);
        depths.push_back(algebra_[index].has_lookup ? -1 : depth_of(algebra_[index].variables));
        continue;
      }
      for (const Digit& digit : *digits) {
        layout.shape.push_back(digit.extent);
        depths.push_back(depth_of(only(digit.axis)));
      }
    }
    std::vector<int> order = first_integers(depths.size());
    std::ranges::sort(order, {}, [&](int axis) { return std::pair(depths[axis], axis); });
    const std::vector<int64_t> strides = row_major_strides(layout.shape);
    for (const int axis : order) layout.digits.push_back({layout.shape[axis], strides[axis], axis});

    if (value.space == Space::Arena && order.size() > 1) {
      // Rows that start on a vector are read and written up to twice as fast. In a scan, a line
      // that the rows of two threads shared would also change hands at every step.
      int64_t& row = layout.digits.back().extent;
      if (row % lanes_ != 0 && row > (is_in_scan_ ? 2 : kFewestVectorsToPad) * lanes_ &&
          row < value.type.count() && machine_.packs_weights) {
        row = round_up(row, lanes_);
        return layout;
      }
    }
    const int64_t width = order.empty() ? lanes_ : panel_width(access, layout.digits.back().extent);
    const bool wants_panels = machine_.packs_weights && value.space == Space::Weight && factors_ &&
                              (access.variables & reduced_) != 0 && !order.empty() &&
                              depths[order.back()] == nest_.rank() && (reduced_ & only(vector_axis_)) == 0 &&
                              layout.digits.back().extent > width && starts_on_panels(access, width);
    if (!wants_panels) return std::ranges::is_sorted(order) ? Layout() : layout;
    const Layout::Digit whole = layout.digits.back();
    layout.digits.back().extent = width;
    const int first_reduced_depth = nest_.rank() - std::popcount(reduced_);
    const auto outside =
        std::ranges::count_if(depths, [&](int depth) { return depth < first_reduced_depth; });
    layout.digits.insert(layout.digits.begin() + outside,
                         {ceil_div(whole.extent, width), whole.stride * width, whole.axis});
    return layout;
  }

  // A weight that is used once streams from a far cache, which delivers one run faster than several.
  int64_t panel_width(const Access& access, int64_t extent) const {
    const bool streams = vector_axis_ >= 0 && nest_.points(access.variables) == nest_.points();
    int64_t width = streams ? kVectorsInWidePanel * lanes_ : lanes_;
    while (width > lanes_ && (extent % width != 0 || !starts_on_panels(access, width))) width -= lanes_;
    return width;
  }

  // Whether each vector that the stage loads would lie in one row of a panel.
  bool starts_on_panels(const Access& access, int64_t width) const {
    return std::ranges::all_of(access.indices, [&](Index index) {
      const expr::Sum& sum = algebra_[index];
      if ((sum.variables & only(vector_axis_)) == 0) return true;
      const auto is_aligned = [&](const expr::Term& term) {
        return algebra_[term.atom].variables == only(vector_axis_) || term.scale % width == 0;
      };
      return algebra_.stride(index, vector_axis_) == 1 && sum.constant % width == 0 &&
             std::ranges::all_of(sum.terms, is_aligned);
    });
  }

  Program& program_;
  Algebra& algebra_;
  const Machine& machine_;
  Stage& stage_;
  const Nest& nest_;
  int lanes_;
  std::optional<expr::Factors> factors_;
  VariableSet reduced_;
  double work_;
  bool is_in_scan_;
  std::vector<Access> accesses_;
  int vector_axis_ = -1;
  std::vector<int> earlier_order_;
};

}  // namespace

void choose_layouts(Program& program, const Machine& machine) {
  for (Value& value : program.values) {
    if (value.space == Space::Input || value.space == Space::Output) value.layout = Layout();
    if (value.space == Space::Arena || value.space == Space::Weight) value.layout.reset();
  }
  // A scan reads its operands at every step, so it chooses their layouts before their producers can.
  std::unordered_set<const Stage*> done;
  bool is_in_scan = true;
  const auto choose = [&](Stage& stage) {
    if (done.insert(&stage).second) StageLayout(program, machine, stage, is_in_scan).run();
  };
  for_each_block(program.body, [&](Block& block) {
    for (Statement& statement : block) {
      if (Repeat* repeat = statement.repeat(); repeat != nullptr && repeat->is_scan)
        for_each_stage(repeat->body, choose);
    }
  });
  is_in_scan = false;
  for_each_stage(program.body, choose);
}

}  // namespace toposc::tensor
