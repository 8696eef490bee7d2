// Runs plans on Vulkan devices.
#pragma once

#include <memory>
#include <optional>

#include "base/matrix_shape.h"
#include "runtime/plan.h"

namespace toposc::gpu {

struct DeviceInfo {
  std::string name;
  std::string kind;  // Such as "discrete GPU".
  std::string driver;
  bool is_software = false;
  int64_t memory_bytes = 0;
  int subgroup_size = 0;
  int cores = 0;         // 0 if its driver does not say.
  int most_threads = 0;  // In a workgroup, as is the shared memory.
  int shared_bytes = 0;
  std::vector<MatrixShape> matrices;
  std::vector<std::string> lacks;  // What some plans need and it does not have.
  std::string obstacle;            // Why it can run no plan at all, if so.
};

// Best first, so that the first is the default. Fails if there is no loader or no device.
std::vector<DeviceInfo> list_devices();
// Fails unless there is such a device in that list, and it can run plans.
DeviceInfo usable_device(int device);

struct SessionOptions {
  int device = 0;  // In `list_devices`.
  bool use_cache = true;
  bool poison_arena = false;
  // Bytes in one allocation, if the device allows that many, and in one copy through the host.
  int64_t largest_block = INT64_MAX;
  int64_t largest_transfer = int64_t{16} << 20;
};

std::unique_ptr<Session> open_session(const Plan& plan, const std::vector<KernelCode>& code,
                                      const WeightFiller& fill_weight, const SessionOptions& options);

}  // namespace toposc::gpu
