#pragma once

#include <cstdlib>
#include <string_view>

#include "runtime/plan.h"

namespace toposc::testing {

// The device that TOPOSC_TEST_DEVICE names; the CPU by default.
inline Device device_under_test() {
  const char* name = std::getenv("TOPOSC_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "vulkan" ? Device::Vulkan : Device::Cpu;
}

}  // namespace toposc::testing
