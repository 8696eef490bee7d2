#pragma once

#include "gpu/context.h"
#include "vulkan/spirv.h"

namespace toposc::gpu {

// A plan's kernels, compiled by the driver.
struct Pipelines {
  Pipelines(Context& context, const std::vector<KernelCode>& code, bool use_cache);

  VkPipelineLayout layout = VK_NULL_HANDLE;
  std::vector<VkPipeline> handles;  // By Launch::kernel, as are the traits.
  std::vector<vulkan::ShaderTraits> traits;
};

}  // namespace toposc::gpu
