#include "gpu/context.h"

#include <array>
#include <chrono>

namespace toposc::gpu {
namespace {

void record_barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after) {
  const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                   .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                   .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vk().CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

Context::Context(int device) : adapter_(usable_adapter(device)) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = adapter_.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo description = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = adapter_.features.chain(),
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<uint32_t>(adapter_.features.extensions.size()),
      .ppEnabledExtensionNames = adapter_.features.extensions.data()};
  check(vk().CreateDevice(adapter_.handle, &description, nullptr, &owned_.device), "open the device");
  vk().GetDeviceQueue(owned_.device, adapter_.queue_family, 0, &queue_);
  pool_ = create(vk().CreateCommandPool, vk().DestroyCommandPool,
                 {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                  .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                  .queueFamilyIndex = adapter_.queue_family},
                 "create a command pool");
  const VkSemaphoreTypeCreateInfo timeline = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                              .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  timeline_ =
      create(vk().CreateSemaphore, vk().DestroySemaphore,
             {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline}, "create a semaphore");
}

Context::Owned::~Owned() {
  if (device == VK_NULL_HANDLE) return;
  vk().DeviceWaitIdle(device);
  for (; !cleanups.empty(); cleanups.pop_back()) cleanups.back()();
  vk().DestroyDevice(device, nullptr);
}

// Vulkan lists the faster of two types first, and promises a device-local one and a coherent one.
uint32_t Context::memory_type(uint32_t allowed, Residence residence) const {
  constexpr VkMemoryPropertyFlags kCoherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  using Choices = std::vector<VkMemoryPropertyFlags>;
  for (const VkMemoryPropertyFlags wanted :
       residence == Residence::Host ? Choices{kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kCoherent}
                                    : Choices{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT}) {
    for (uint32_t type = 0; type < adapter_.memory.memoryTypeCount; ++type) {
      const bool suits = (adapter_.memory.memoryTypes[type].propertyFlags & wanted) == wanted;
      if (suits && (allowed & (1U << type)) != 0) return type;
    }
  }
  fail(adapter_.info.name, " has no memory of the kind that a buffer needs");
}

Place Context::allocate(int64_t bytes, Residence residence) {
  const bool is_on_device = residence == Residence::Device;
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (is_on_device) usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  const std::string action = cat("allocate ", format_bytes(bytes));
  Place place = {create(vk().CreateBuffer, vk().DestroyBuffer,
                        {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                         .size = static_cast<VkDeviceSize>(round_up(std::max<int64_t>(bytes, 1), 4)),
                         .usage = usage},
                        action)};
  VkMemoryRequirements needs;
  vk().GetBufferMemoryRequirements(device(), place.buffer, &needs);
  const VkMemoryAllocateFlagsInfo addressable = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkDeviceMemory memory = create(vk().AllocateMemory, vk().FreeMemory,
                                 {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  .pNext = is_on_device ? &addressable : nullptr,
                                  .allocationSize = needs.size,
                                  .memoryTypeIndex = memory_type(needs.memoryTypeBits, residence)},
                                 action);
  check(vk().BindBufferMemory(device(), place.buffer, memory, 0), action);
  if (is_on_device) {
    const VkBufferDeviceAddressInfo query = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                             .buffer = place.buffer};
    place.address = vk().GetBufferDeviceAddress(device(), &query);
  } else {
    void* mapped = nullptr;
    check(vk().MapMemory(device(), memory, 0, VK_WHOLE_SIZE, 0, &mapped), action);
    place.mapped = static_cast<std::byte*>(mapped);
  }
  return place;
}

VkCommandBuffer Context::new_commands() {
  const VkCommandBufferAllocateInfo description = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_, .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(vk().AllocateCommandBuffers(device(), &description, &commands), "allocate a command buffer");
  return commands;
}

Ticket Context::submit(std::span<const VkCommandBuffer> commands) {
  const Ticket ticket = last_ticket_ + 1;
  const VkTimelineSemaphoreSubmitInfo signal = {.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                .signalSemaphoreValueCount = 1,
                                                .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo submission = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                   .pNext = &signal,
                                   .commandBufferCount = static_cast<uint32_t>(commands.size()),
                                   .pCommandBuffers = commands.data(),
                                   .signalSemaphoreCount = 1,
                                   .pSignalSemaphores = &timeline_};
  check(vk().QueueSubmit(queue_, 1, &submission, VK_NULL_HANDLE), "submit work");
  return last_ticket_ = ticket;
}

// A driver takes longer to wake a thread than a small step takes to run, so the wait starts by polling.
void Context::wait(Ticket ticket) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (!adapter_.info.is_software && std::chrono::steady_clock::now() < deadline) {
    Ticket done = 0;
    check(vk().GetSemaphoreCounterValue(device(), timeline_, &done), "finish its work");
    if (done >= ticket) break;
  }
  const VkSemaphoreWaitInfo target = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &timeline_,
                                      .pValues = &ticket};
  check(vk().WaitSemaphores(device(), &target, UINT64_MAX), "finish its work");
}

void begin_commands(VkCommandBuffer commands) {
  const VkCommandBufferBeginInfo usage = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                          .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  check(vk().BeginCommandBuffer(commands, &usage), "record commands");
}

void end_commands(VkCommandBuffer commands) { check(vk().EndCommandBuffer(commands), "record commands"); }

void record_copy(VkCommandBuffer commands, const Place& from, const Place& to, int64_t bytes) {
  const VkBufferCopy region = {static_cast<VkDeviceSize>(from.offset), static_cast<VkDeviceSize>(to.offset),
                               static_cast<VkDeviceSize>(bytes)};
  if (bytes > 0) vk().CmdCopyBuffer(commands, from.buffer, to.buffer, 1, &region);
}

void record_shader_barrier(VkCommandBuffer commands) {
  record_barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
}

void record_full_barrier(VkCommandBuffer commands) {
  constexpr VkPipelineStageFlags kWork =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  record_barrier(commands, kWork, kWork | VK_PIPELINE_STAGE_HOST_BIT);
}

}  // namespace toposc::gpu
