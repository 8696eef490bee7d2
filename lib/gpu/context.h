// An open device with one queue. It owns whatever is created through it.
#pragma once

#include <span>

#include "gpu/api.h"

namespace toposc::gpu {

// A place in a buffer.
struct Place {
  Place operator+(int64_t bytes) const {
    return {buffer, offset + bytes, address + bytes, mapped != nullptr ? mapped + bytes : nullptr};
  }

  VkBuffer buffer = VK_NULL_HANDLE;
  int64_t offset = 0;
  uint64_t address = 0;         // In device memory.
  std::byte* mapped = nullptr;  // In host memory.
};

enum class Residence : uint8_t { Device, Host };

// Names a submission, and with it all earlier ones. 0 is always done.
using Ticket = uint64_t;

class Context {
 public:
  explicit Context(int device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  const Adapter& adapter() const { return adapter_; }
  VkDevice device() const { return owned_.device; }

  template <typename Handle>
  using Destroyer = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);
  template <typename Handle>
  Handle own(Handle handle, Destroyer<Handle> destroy) {
    owned_.cleanups.emplace_back([=, device = device()] { destroy(device, handle, nullptr); });
    return handle;
  }
  template <typename Description, typename Handle>
  Handle create(VkResult (*make)(VkDevice, const Description*, const VkAllocationCallbacks*, Handle*),
                Destroyer<Handle> destroy, const std::type_identity_t<Description>& description,
                std::string_view action) {
    Handle handle = VK_NULL_HANDLE;
    check(make(device(), &description, nullptr, &handle), action);
    return own(handle, destroy);
  }

  Place allocate(int64_t bytes, Residence residence);

  VkCommandBuffer new_commands();
  Ticket submit(std::span<const VkCommandBuffer> commands);
  void wait(Ticket ticket) const;
  void wait_for_all() const { wait(last_ticket_); }

 private:
  // A member, so that it also cleans up after a constructor that throws.
  struct Owned {
    ~Owned();
    VkDevice device = VK_NULL_HANDLE;
    std::vector<std::function<void()>> cleanups;
  };

  uint32_t memory_type(uint32_t allowed, Residence residence) const;

  Adapter adapter_;
  Owned owned_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkSemaphore timeline_ = VK_NULL_HANDLE;
  Ticket last_ticket_ = 0;
};

// Commands may be submitted again while they are still running.
void begin_commands(VkCommandBuffer commands);
void end_commands(VkCommandBuffer commands);
void record_copy(VkCommandBuffer commands, const Place& from, const Place& to, int64_t bytes);
// Orders shaders after shaders, and so is the cheaper of the two.
void record_shader_barrier(VkCommandBuffer commands);
// Orders shaders, copies and the host's reads after earlier shaders and copies.
void record_full_barrier(VkCommandBuffer commands);

}  // namespace toposc::gpu
