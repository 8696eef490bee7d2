#pragma once

#include "tensor/machine.h"
#include "tensor/program.h"

namespace toposc {

// Estimates what launches lose as cache lines pass between threads, which no kernel can know by itself.
class SharingCost {
 public:
  SharingCost(tensor::Program& program, const tensor::Machine& machine)
      : program_(program), machine_(machine), writing_jobs_(program.values.size(), kFirstThread) {}

  // Where a launch runs. Within one job, a thread reads only what it has written itself.
  static constexpr int kFirstThread = -1;
  struct Place {
    int job = kFirstThread;
    const Loop* parallel_loop = nullptr;
    int parallel_depth = 0;
  };

  // For one round of the launch. Launches must be given in order.
  double seconds(const expr::Nest& nest, const Place& place);

 private:
  double fetching_seconds(const expr::Nest& nest, const Place& place) const;

  tensor::Program& program_;
  const tensor::Machine& machine_;
  std::vector<int> writing_jobs_;  // By value.
};

}  // namespace toposc
