// A step as command buffers, which are recorded once and submitted as often as it runs.
#pragma once

#include "gpu/hazards.h"
#include "gpu/pipelines.h"
#include "gpu/storage.h"

namespace toposc::gpu {

class Recorder {
 public:
  // Uploads the addresses that do not fit in a launch's push constants.
  Recorder(Context& context, const Plan& plan, const Storage& storage, const Pipelines& pipelines,
           Stager& stager);

  // Each command buffer is short enough to be a submission of its own. With `timestamps`, turns do not
  // overlap, and turn i lies between queries i and i + 1.
  std::vector<VkCommandBuffer> record(bool poison_arena, VkQueryPool timestamps = VK_NULL_HANDLE);

 private:
  VkCommandBuffer current() const { return recorded_.back(); }
  void open_commands();
  void record_turn(const Turn& turn);

  Context& context_;
  const Plan& plan_;
  const Storage& storage_;
  const Pipelines& pipelines_;
  std::vector<vulkan::PushConstants> constants_;  // By launch.
  std::vector<VkCommandBuffer> recorded_;
  double seconds_ = 0;  // Estimated, of the open command buffer.
};

}  // namespace toposc::gpu
