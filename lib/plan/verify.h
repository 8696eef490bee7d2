#pragma once

#include "runtime/plan.h"

namespace toposc {

// Throws a logic_error unless every buffer lies in its space, no two that are live at once overlap, and each
// launch uses only arena buffers that are live and have been written.
void verify(const Plan& plan);

}  // namespace toposc
