#pragma once

#include "runtime/plan.h"

namespace toposc {

// A cache line, so that vectors are aligned and threads share no line.
inline constexpr int64_t kArenaAlignment = 64;

// Sets every buffer's offset and copy stride, and the size of each space.
void place_buffers(Plan& plan, int64_t least_alignment);

}  // namespace toposc
