// A plan's buffers in device memory, and the copies to and from them.
#pragma once

#include <array>

#include "gpu/context.h"

namespace toposc::gpu {

// Each space is one allocation, or several if it is larger than one may be.
class Storage {
 public:
  Storage(Context& context, const Plan& plan, int64_t largest_block);

  const Place& operator[](int buffer) const { return places_[buffer]; }
  void record_fill(VkCommandBuffer commands, Space space, uint32_t word) const;

 private:
  void allocate(Context& context, const Plan& plan, std::span<const int> buffers, int64_t end);

  std::vector<Place> places_;
  std::array<std::vector<VkBuffer>, kSpaceCount> blocks_;
};

// Copies through host-visible memory. There are two staging areas, so that one is filled while the device
// still empties the other.
class Stager {
 public:
  Stager(Context& context, int64_t capacity);

  // Takes effect at the next `submit`.
  void upload(std::span<const std::byte> bytes, Place to);
  // Submits the uploads so far, and after them `commands`, which may be none.
  Ticket submit(std::span<const VkCommandBuffer> commands = {});
  // Waits for all work.
  void download(Place from, std::span<std::byte> bytes);

 private:
  struct Area {
    Place memory;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    Ticket last_use = 0;
  };

  // Claims up to `wanted` bytes of the open area, and gives their place and number.
  std::pair<Place, int64_t> claim(int64_t wanted);

  Context& context_;
  int64_t capacity_;
  std::array<Area, 2> areas_;  // The first is the one being filled.
  int64_t used_ = 0;
};

}  // namespace toposc::gpu
