#pragma once

#include "gpu/gpu.h"

namespace toposc::gpu {

// One of several ways to run a kernel.
struct Trial {
  KernelCode code;
  int64_t tasks = 1;
  double estimated_seconds = 0;
};

struct Contest {
  struct Argument {
    int64_t bytes = 0;
    bool is_written = false;
  };
  std::vector<Argument> arguments;
  std::vector<Trial> trials;
};

// Gives the seconds that each trial of each contest takes on the device, on arguments that start as zeros.
std::vector<std::vector<double>> time_trials(const std::vector<Contest>& contests, int device);

}  // namespace toposc::gpu
