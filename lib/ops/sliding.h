// The sliding windows of convolution and pooling.
#pragma once

#include "ops/family.h"

namespace toposc::lang {

// Along one axis, tap k of window o reads the element o * stride + k * dilation - before.
struct Sliding {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
  int64_t elements = 0;
  int64_t windows = 0;

  int64_t span() const { return ((taps - 1) * dilation) + 1; }
};

using Slidings = std::vector<Sliding>;

// From the call's "stride" (which defaults to the taps), "dilation" and "padding".
Slidings slidings_of(const Call& call, const Shape& taps);
// Sets `elements` from the last axes of x, and `windows` to as many as fit. With `partial`, a last window
// that runs past the padding counts too.
Slidings fit_windows(Slidings slidings, Value x, bool partial = false);

Shape each_of(const Slidings& slidings, int64_t Sliding::* field);

// Shows a tensor [leading..., elements...] as [leading..., taps..., windows...].
primitive::Window sliding_window(int leading, const Slidings& slidings);

}  // namespace toposc::lang
