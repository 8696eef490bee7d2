// What a generator is given: a nest over flat buffers. It has no names, so equal layers make equal kernels.
#pragma once

#include "base/cpu_target.h"
#include "expr/nest.h"

namespace toposc::expr {

struct Argument {
  DType dtype = DType::F32;
  int64_t count = 0;
  bool read = false;
  bool written = false;
  // A fixed weight that is too large to stay in a cache between steps.
  bool streamed = false;
  Margins margins;  // Known only once buffers are placed, so no schedule depends on them.
};

struct Kernel {
  // A loop's last tile may be smaller than the rest, and then has a nest of its own.
  struct Variant {
    Expr condition{};  // On the plan loops' counters. Exactly one variant's holds.
    // Loads and stores have one index, an element's position in the argument that they name. A load may lie
    // outside its buffer only when its value is not used, and the generator must keep it harmless. A written
    // argument is read only at the place that the same point of the nest stores to. Two arguments may be one
    // buffer under that same rule. Axes are listed outermost first, in the order that suits the layouts.
    Nest nest;
  };

  // On a GPU, variants that run one after another in one launch. Each nest's parallel points divide evenly,
  // in order, into `rows` that need nothing of each other, so a workgroup takes some rows through all the
  // nests.
  struct Series {
    int length = 1;
    int64_t rows = 1;
    // It is a plan's loop, if there are several: the nests run again for each value of this variable.
    int64_t steps = 1;
    int counter = kFirstCounter;
  };

  Algebra algebra;
  std::vector<Argument> arguments;
  std::vector<Variant> variants;
  // If there are any, they divide up the variants, which all run. No series needs anything of another.
  std::vector<Series> series;
  int threads = 1;  // That may share the work.
  int choice = 0;   // Among the generator's schedules, which it ranks by their estimates.
};

// Two kernels that print the same are the same.
std::string to_string(const Kernel& kernel);

}  // namespace toposc::expr
