#include "ops/sliding.h"

namespace toposc::lang {

Slidings slidings_of(const Call& call, const Shape& taps) {
  const size_t count = taps.size();
  const Ints strides = call.has("stride") ? per_axis(call, "stride", count, 1) : taps;
  const Ints dilations = per_axis(call, "dilation", count, 1);
  const bool is_asymmetric = call.integers("padding").size() == 2 * count;
  const Ints padding = per_axis(call, "padding", is_asymmetric ? 2 * count : count, 0);
  Slidings slidings;
  for (size_t i = 0; i < count; ++i) {
    if (taps[i] == 0) fail("expected a kernel that is not empty, found ", to_string(taps));
    element_count({taps[i], dilations[i]});
    slidings.push_back(
        {taps[i], strides[i], dilations[i], padding[i], padding[is_asymmetric ? count + i : i]});
  }
  return slidings;
}

Slidings fit_windows(Slidings slidings, Value x, bool partial) {
  int axis = x.rank() - static_cast<int>(slidings.size());
  for (Sliding& sliding : slidings) {
    sliding.elements = x.size(axis);
    const int64_t room = sliding.before + sliding.elements + sliding.after - sliding.span();
    sliding.windows = (partial ? ceil_div(room, sliding.stride) : floor_div(room, sliding.stride)) + 1;
    if (partial && (sliding.windows - 1) * sliding.stride >= sliding.before + sliding.elements)
      --sliding.windows;
    if (sliding.windows < 1 && sliding.elements > 0) {
      fail("a kernel that spans ", sliding.span(), " does not fit in axis ", axis, " of ",
           to_string(x.shape()), ", padded to ", room + sliding.span());
    }
    sliding.windows = std::max<int64_t>(sliding.windows, 0);
    ++axis;
  }
  return slidings;
}

Shape each_of(const Slidings& slidings, int64_t Sliding::* field) {
  Shape values;
  for (const Sliding& sliding : slidings) values.push_back(sliding.*field);
  return values;
}

primitive::Window sliding_window(int leading, const Slidings& slidings) {
  primitive::Window window = whole_window(leading + static_cast<int>(slidings.size()));
  int axis = leading;
  for (const Sliding& sliding : slidings) {
    window.offsets[axis] = -sliding.before;
    window.axes[axis].stride = sliding.dilation;
    window.axes.push_back({axis++, sliding.stride});
  }
  return window;
}

}  // namespace toposc::lang
