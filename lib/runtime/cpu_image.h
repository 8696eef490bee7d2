#pragma once

#include "runtime/pages.h"
#include "runtime/plan.h"

namespace toposc {

using KernelFunction = void (*)(void* const* arguments, int64_t task, const int64_t* counters);

// A plan with its code and its weights in memory. These never change, so any number of sessions share them.
class CpuImage {
 public:
  // Fails if this processor lacks what the plan's target has. `room_bytes` follow the weights, so that a
  // model with one session can lie in one huge page.
  CpuImage(Plan plan, const std::vector<KernelCode>& code, const WeightFiller& fill_weight,
           int64_t room_bytes = 0);

  const Plan& plan() const { return plan_; }
  KernelFunction kernel(int number) const { return kernels_[number]; }
  std::byte* weights() const { return memory_.data(); }
  std::byte* room() const;

 private:
  Plan plan_;
  Pages memory_;
  Pages code_;
  std::vector<KernelFunction> kernels_;
};

}  // namespace toposc
