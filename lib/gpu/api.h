// Vulkan's functions, and the devices that its loader knows.
#pragma once

#include "gpu/extensions.h"
#include "gpu/gpu.h"

namespace toposc::gpu {

// clang-format off
#define TOPOSC_VULKAN_FUNCTIONS(F) \
  F(AllocateCommandBuffers) F(AllocateMemory) F(BeginCommandBuffer) F(BindBufferMemory) F(CmdBindPipeline) \
  F(CmdCopyBuffer) F(CmdDispatch) F(CmdFillBuffer) F(CmdPipelineBarrier) F(CmdPushConstants) \
  F(CmdResetQueryPool) F(CmdWriteTimestamp) F(CreateBuffer) F(CreateCommandPool) F(CreateComputePipelines) \
  F(CreateDevice) F(CreatePipelineCache) F(CreatePipelineLayout) F(CreateQueryPool) F(CreateSemaphore) \
  F(CreateShaderModule) F(DestroyBuffer) F(DestroyCommandPool) F(DestroyDevice) F(DestroyPipeline) \
  F(DestroyPipelineCache) F(DestroyPipelineLayout) F(DestroyQueryPool) F(DestroySemaphore) \
  F(DestroyShaderModule) F(DeviceWaitIdle) F(EndCommandBuffer) F(EnumeratePhysicalDevices) F(FreeMemory) \
  F(GetBufferDeviceAddress) F(GetBufferMemoryRequirements) F(GetDeviceQueue) F(GetPhysicalDeviceFeatures2) \
  F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceProperties2) \
  F(GetPhysicalDeviceQueueFamilyProperties) F(GetPipelineCacheData) F(GetQueryPoolResults) F(MapMemory) \
  F(QueueSubmit) F(WaitSemaphores) F(EnumerateDeviceExtensionProperties) F(GetSemaphoreCounterValue)
// clang-format on

struct Api {
#define TOPOSC_DECLARE_FUNCTION(name) PFN_vk##name name = nullptr;
  TOPOSC_VULKAN_FUNCTIONS(TOPOSC_DECLARE_FUNCTION)
#undef TOPOSC_DECLARE_FUNCTION
  ListMatrices list_matrices = nullptr;  // If any driver has them.
  VkInstance instance = VK_NULL_HANDLE;
};

// Opens the loader on first use, and keeps it for the life of the process.
const Api& vk();

// `action` completes "Vulkan could not ...".
void check(VkResult result, std::string_view action);

struct Features {
  // Links the structures, which a copy must do anew.
  VkPhysicalDeviceFeatures2* chain();

  VkPhysicalDeviceFeatures2 v10 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  // These are in the chain only if their extensions are here.
  std::vector<const char*> extensions;
  MatrixFeatures matrices;
  BFloat16Features bfloat16;
};

struct Adapter {
  // A SPIR-V capability that the device does not have.
  struct Gap {
    uint32_t capability;
    const char* feature;
    const char* needed_for;
  };

  VkPhysicalDevice handle = VK_NULL_HANDLE;
  DeviceInfo info;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  Features features;  // Those to enable.
  std::vector<Gap> gaps;
  int64_t largest_block = 0;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
};

std::vector<Adapter> list_adapters();
Adapter usable_adapter(int device);

}  // namespace toposc::gpu
