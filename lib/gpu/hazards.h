#pragma once

#include <span>

#include "runtime/plan.h"

namespace toposc::gpu {

// One execution of a launch.
struct Turn {
  int launch = 0;
  std::span<const uint32_t> counters;  // Of the loops around it, outermost first.
  int64_t repeats = 1;                 // How many turns the launch has in a step.
  // It touches bytes that a turn since the last barrier has touched, and one of the two writes them.
  bool needs_barrier = false;
};

// Visits a step's turns in order, with the loops unrolled. Hazards are found between byte ranges and not
// between buffers, so those that come from reusing the arena are among them.
void for_each_turn(const Plan& plan, const std::function<void(const Turn&)>& visit);

// In one step. A launch that is long, or runs in waves, takes more of both than is counted here.
struct CommandCounts {
  int64_t dispatches = 0;
  int64_t barriers = 0;
};
CommandCounts count_commands(const Plan& plan);

}  // namespace toposc::gpu
