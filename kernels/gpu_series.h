// Joins kernels into one with Kernel::Series, so that a barrier within a workgroup does for one between
// launches.
#pragma once

#include "kernels/gpu_schedule.h"

namespace toposc::kernels {

// Whether it is one nest that teams can run in one pass.
bool suits_series(const expr::Kernel& kernel);

// The numbers of rows that its outer axes make.
std::vector<int64_t> row_counts_of(const expr::Kernel& kernel);

// For each argument, a stride such that row r touches only the elements at which address / stride % rows is
// r; or 0 if there is none. Nests that agree on it need only their own rows of each other.
std::vector<int64_t> row_strides_of(const expr::Kernel& kernel, int64_t rows);

// Of computing, by the best schedule. Infinite if there is none.
double series_seconds(std::span<const TeamWork> nests, const expr::Kernel::Series& series,
                      const GpuTarget& target);

// Adds the part's nest to `whole`, in which its argument i is `arguments[i]`.
void append_nest(expr::Kernel& whole, const expr::Kernel& part, std::span<const int> arguments);

}  // namespace toposc::kernels
