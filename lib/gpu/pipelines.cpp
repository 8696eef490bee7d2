#include "gpu/pipelines.h"

#include <algorithm>
#include <spirv/unified1/spirv.hpp>

#include "base/lists.h"
#include "io/cache.h"
#include "runtime/team.h"

namespace toposc::gpu {
namespace {

bool uses(const vulkan::ShaderTraits& traits, uint32_t capability) {
  return std::ranges::count(traits.capabilities, capability) != 0;
}

std::string pipeline_cache_key(const Adapter& adapter, const std::vector<KernelCode>& code) {
  std::string key = "vulkan pipelines ";
  key.append(std::begin(adapter.properties.pipelineCacheUUID),
             std::end(adapter.properties.pipelineCacheUUID));
  for (const KernelCode& kernel : code) key.append(kernel.bytes.begin(), kernel.bytes.end());
  return key;
}

void save_pipeline_cache(VkDevice device, VkPipelineCache cache, std::string_view key) {
  size_t size = 0;
  check(vk().GetPipelineCacheData(device, cache, &size, nullptr), "read its pipeline cache");
  std::string data(size, '\0');
  check(vk().GetPipelineCacheData(device, cache, &size, data.data()), "read its pipeline cache");
  write_cache(key, std::string_view(data).substr(0, size));
}

// A plan may have been made for a larger device.
void check_limits(const DeviceInfo& device, const vulkan::ShaderTraits& traits) {
  const auto require = [&](bool holds, const std::string& need) {
    if (!holds)
      fail("the plan needs ", need, ", which ", device.name,
           " lacks; build it again with the --target that `toposc devices` gives");
  };
  require(traits.workgroup_size <= device.most_threads, cat("workgroups of ", traits.workgroup_size));
  require(traits.shared_bytes <= device.shared_bytes,
          cat(format_bytes(traits.shared_bytes), " of shared memory"));
  require(!traits.has_matrices() ||
              (contains(device.matrices, traits.matrices) && traits.subgroup_size == device.subgroup_size),
          cat("matrices of ", traits.matrices, " in subgroups of ", traits.subgroup_size));
}

VkComputePipelineCreateInfo describe_pipeline(Context& context, const KernelCode& kernel,
                                              const vulkan::ShaderTraits& traits, VkPipelineLayout layout) {
  const Adapter& adapter = context.adapter();
  check_limits(adapter.info, traits);
  for (const Adapter::Gap& gap : adapter.gaps) {
    if (uses(traits, gap.capability)) {
      fail(adapter.info.name, " lacks ", gap.feature, ", which this model needs for ", gap.needed_for);
    }
  }
  VkPipelineShaderStageCreateInfo stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                           .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                           .pName = "main"};
  if (uses(traits, spv::CapabilityGroupNonUniform)) {
    stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  stage.module = context.create(vk().CreateShaderModule, vk().DestroyShaderModule,
                                {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                 .codeSize = kernel.bytes.size(),
                                 .pCode = reinterpret_cast<const uint32_t*>(kernel.bytes.data())},
                                "load a kernel");
  return {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .stage = stage, .layout = layout};
}

}  // namespace

Pipelines::Pipelines(Context& context, const std::vector<KernelCode>& code, bool use_cache)
    : handles(code.size()) {
  const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(vulkan::PushConstants)};
  layout = context.create(vk().CreatePipelineLayout, vk().DestroyPipelineLayout,
                          {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                           .pushConstantRangeCount = 1,
                           .pPushConstantRanges = &range},
                          "create a pipeline layout");
  std::vector<VkComputePipelineCreateInfo> descriptions;
  for (const KernelCode& kernel : code) {
    traits.push_back(vulkan::traits_of(kernel));
    descriptions.push_back(describe_pipeline(context, kernel, traits.back(), layout));
  }
  const std::string key = pipeline_cache_key(context.adapter(), code);
  const std::string saved = use_cache ? read_cache(key).value_or("") : "";
  VkPipelineCache cache = context.create(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                          .initialDataSize = saved.size(),
                                          .pInitialData = saved.data()},
                                         "create a pipeline cache");
  std::vector<VkResult> results(code.size());
  for_each_in_parallel(code.size(), [&](size_t i) {
    results[i] =
        vk().CreateComputePipelines(context.device(), cache, 1, &descriptions[i], nullptr, &handles[i]);
  });
  for (VkPipeline handle : handles) context.own(handle, vk().DestroyPipeline);
  for (const VkResult result : results) check(result, "compile a kernel");
  if (use_cache && saved.empty()) save_pipeline_cache(context.device(), cache, key);
}

}  // namespace toposc::gpu
