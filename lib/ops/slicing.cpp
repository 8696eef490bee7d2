#include <algorithm>

#include "ops/family.h"

namespace toposc::lang {
namespace {

// One of several lists that go with "axis", if it is there.
std::optional<int64_t> entry_of(const Call& call, std::string_view name, size_t index, size_t count) {
  if (!call.has(name)) return std::nullopt;
  const Ints& list = call.integers(name);
  if (list.size() != 1 && list.size() != count) {
    fail("expected '", name, "' to be one integer or a list of ", count, ", one for each axis, found ",
         to_string(list));
  }
  return list[list.size() == 1 ? 0 : index];
}

Value expand_slice(Call& call) {
  Value x = call[0];
  const Axes axes = axes_of(call);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t step =
        std::clamp(entry_of(call, "step", i, axes.size()).value_or(1), -kMaxElements, kMaxElements);
    if (step == 0) fail("expected 'step' not to be 0");
    const int64_t lowest = step > 0 ? 0 : -1;
    const auto end_of = [&](std::string_view name, int64_t otherwise) {
      const std::optional<int64_t> given = entry_of(call, name, i, axes.size());
      return given ? std::clamp(*given < 0 ? *given + size : *given, lowest, lowest + size) : otherwise;
    };
    const int64_t start = end_of("start", step > 0 ? 0 : size - 1);
    const int64_t stop = end_of("stop", step > 0 ? size : -1);
    x = slice(x, axes[i], start,
              std::max<int64_t>(ceil_div(step > 0 ? stop - start : start - stop, std::abs(step)), 0), step);
  }
  return x;
}

Value expand_split(Call& call) {
  const int axis = axis_of(call);
  const int64_t size = call[0].size(axis);
  if (call.has("parts") == call.has("sizes")) fail("split needs either 'parts' or 'sizes'");
  const int64_t parts = call.has("parts") ? bounded(call, "parts", 1) : std::ssize(call.integers("sizes"));
  const int64_t index = call.integer("index");
  if (index < -parts || index >= parts)
    fail("expected 'index' to name one of ", parts, " parts, found ", index);
  const int64_t chosen = floor_mod(index, parts);
  if (call.has("parts")) {
    if (size % parts != 0)
      fail("cannot split axis ", axis, " of ", to_string(call[0].shape()), " into ", parts, " equal parts");
    return slice(call[0], axis, chosen * (size / parts), size / parts);
  }
  const Ints& sizes = call.integers("sizes");
  Ints starts = {0};
  for (const int64_t part : sizes)
    starts.push_back(bounded(starts.back() + bounded(part, "sizes", 0), "sizes", 0));
  if (starts.back() != size) fail("expected 'sizes' to add up to ", size, ", found ", to_string(sizes));
  return slice(call[0], axis, starts[chosen], sizes[chosen]);
}

Value expand_flip(Call& call) {
  Value x = call[0];
  for (const int axis : axes_of(call)) x = flip(x, axis);
  return x;
}

Value expand_roll(Call& call) {
  Value x = call[0];
  const Axes axes = axes_of(call);
  const Ints shifts = per_axis(call, "shift", axes.size(), -kMaxElements);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t shift = floor_mod(shifts[i], std::max<int64_t>(size, 1));
    x = concat({slice(x, axes[i], size - shift, shift), slice(x, axes[i], 0, size - shift)}, axes[i]);
  }
  return x;
}

// For each of `places`, which run past both ends of an axis of `size`, the element that the mode puts there.
Value padding_sources(const std::string& mode, Value places, int64_t size) {
  if (mode == "replicate" || size == 1) return minimum(maximum(places, 0), size - 1);
  const int64_t period = mode == "circular" ? size : 2 * (size - 1);
  const Value phase = floored_remainder(places, places.builder().scalar(Scalar::integer(DType::I64, period)));
  return mode == "circular" ? phase : minimum(phase, period - phase);
}

Value expand_pad(Call& call) {
  Value x = call[0];
  const auto listed =
      static_cast<int>(std::max(call.integers("before").size(), call.integers("after").size()));
  if (!call.has("axis")) expect_rank_at_least(x, "x", listed);
  const Axes axes = call.has("axis") ? axes_of(call) : axes_between(x.rank() - listed, x.rank());
  const Ints before = per_axis(call, "before", axes.size(), -kMaxElements);
  const Ints after = per_axis(call, "after", axes.size(), -kMaxElements);
  const std::string& mode = call.text("mode");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t padded = before[i] + size + after[i];
    if (padded < 0)
      fail("cannot crop ", size - padded, " elements from axis ", axes[i], " of ", to_string(x.shape()));
    if (mode == "constant" || (before[i] <= 0 && after[i] <= 0)) {
      x = slice(x, axes[i], -before[i], padded, 1, Scalar::real(x.dtype(), call.real("value")));
    } else if (size == 0) {
      fail("only a constant can pad an empty axis, found ", to_string(x.shape()));
    } else {
      x = take(x, padding_sources(mode, call.builder().iota(padded) - before[i], size), axes[i]);
    }
  }
  return x;
}

Value expand_diagonal(Call& call) {
  expect_rank_at_least(call[0], "x", 2);
  return diagonal(call[0], call[0].rank() - 2, call[0].rank() - 1, bounded(call, "offset", -kMaxElements));
}

Value expand_unfold(Call& call) {
  const Value x = call[0];
  const int axis = axis_of(call);
  const int64_t size = bounded(call, "size", 0);
  const int64_t step = bounded(call, "step", 1);
  if (size > x.size(axis)) fail("expected 'size' to be at most ", x.size(axis), ", found ", size);
  primitive::Window window = whole_window(x.rank());
  window.axes[axis].stride = step;
  window.axes.push_back({axis, 1});
  Shape shape = joined(x.shape(), {size});
  shape[axis] = ((x.size(axis) - size) / step) + 1;
  return view(x, shape, window);
}

}  // namespace

Value diagonal(Value x, int rows, int columns, int64_t offset) {
  const int64_t height = x.size(rows);
  const int64_t width = x.size(columns);
  const int last = x.rank() - 2;
  const Value flat = regroup(transpose(x, joined(other_axes({rows, columns}, x.rank()), {rows, columns})),
                             last, last + 2, {height * width});
  offset = std::clamp(offset, -height, width);
  const int64_t length = offset >= 0 ? std::min(height, width - offset) : std::min(height + offset, width);
  return slice(flat, last, offset >= 0 ? offset : -offset * width, length, width + 1);
}

OpFamily slicing_ops() {
  using Kind = AttributeKind;
  using enum Domain;
  return {"Slices and padding",
          {
              {"slice",
               "`x[start:stop:step]` along an axis, as in Python. Lists slice several axes at once.",
               {{"x"}},
               {with_default("axis", Ints{0}), optional("start", Kind::Ints), optional("stop", Kind::Ints),
                with_default("step", Ints{1})},
               Any,
               expand_slice},
              {"split",
               "Part number `index` of `x`, cut into equal `parts` or into the given `sizes`.",
               {{"x"}},
               {required("index", Kind::Int), optional("parts", Kind::Int), optional("sizes", Kind::Ints),
                with_default("axis", 0)},
               Any,
               expand_split},
              {"flip",
               "`x`, reversed along the axes, or along all of them.",
               {{"x"}},
               {optional("axis", Kind::Ints)},
               Any,
               expand_flip},
              {"roll",
               "`x`, shifted along the axes. What leaves one end enters at the other.",
               {{"x"}},
               {required("shift", Kind::Ints), required("axis", Kind::Ints)},
               Any,
               expand_roll},
              {"pad",
               "Adds elements `before` and `after` each of the axes, which by default are the last ones. A "
               "negative count crops.",
               {{"x"}},
               {with_default("before", Ints{0}), with_default("after", Ints{0}), optional("axis", Kind::Ints),
                one_of("mode", {"constant", "reflect", "replicate", "circular"}), with_default("value", 0.0)},
               Any,
               expand_pad},
              {"diagonal",
               "A diagonal of the last two axes, above the main one if `offset` is positive.",
               {{"x"}},
               {with_default("offset", 0)},
               Any,
               expand_diagonal},
              {"unfold",
               "Windows of `size` elements, `step` apart along the axis. A new last axis runs along each.",
               {{"x"}},
               {required("size", Kind::Int), with_default("step", 1), with_default("axis", -1)},
               Any,
               expand_unfold},
          }};
}

}  // namespace toposc::lang
