#include "gpu/storage.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace toposc::gpu {
namespace {

// A block starts at such a multiple in its space, so that buffers keep their alignment.
constexpr int64_t kBlockAlignment = 256;

int64_t block_start(const Buffer& first) { return first.offset / kBlockAlignment * kBlockAlignment; }

}  // namespace

// Buffers that share bytes form a run, which no block boundary may cross.
Storage::Storage(Context& context, const Plan& plan, int64_t largest_block) : places_(plan.buffers.size()) {
  const DeviceInfo& info = context.adapter().info;
  if (plan.total_bytes() > info.memory_bytes) {
    fail("the plan needs ", format_bytes(plan.total_bytes()), ", and ", info.name, " has ",
         format_bytes(info.memory_bytes), "; --budget makes a plan smaller");
  }
  std::vector<int> order(plan.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int id) { return std::pair(plan.buffers[id].space, plan.buffers[id].offset); });
  const int64_t limit = std::min(largest_block, context.adapter().largest_block);
  const auto buffer = [&](size_t position) -> const Buffer& { return plan.buffers[order[position]]; };
  size_t first = 0;
  int64_t block_end = 0;
  for (size_t run = 0, next = 0; run < order.size(); run = next) {
    int64_t run_end = buffer(run).offset + buffer(run).bytes;
    for (next = run + 1; next < order.size(); ++next) {
      if (buffer(next).space != buffer(run).space || buffer(next).offset >= run_end) break;
      run_end = std::max(run_end, buffer(next).offset + buffer(next).bytes);
    }
    if (run > first &&
        (buffer(run).space != buffer(first).space || run_end - block_start(buffer(first)) > limit)) {
      allocate(context, plan, std::span(order).subspan(first, run - first), block_end);
      first = run;
    }
    block_end = run_end;
  }
  if (!order.empty()) allocate(context, plan, std::span(order).subspan(first), block_end);
}

void Storage::allocate(Context& context, const Plan& plan, std::span<const int> buffers, int64_t end) {
  const Buffer& first = plan.buffers[buffers.front()];
  const int64_t start = block_start(first);
  if (const Adapter& adapter = context.adapter(); end - start > adapter.largest_block) {
    fail("the plan needs ", format_bytes(end - start), " in one piece, and ", adapter.info.name,
         " allocates at most ", format_bytes(adapter.largest_block), "; --budget makes a plan smaller");
  }
  const Place block = context.allocate(end - start, Residence::Device);
  blocks_[static_cast<size_t>(first.space)].push_back(block.buffer);
  for (const int id : buffers) places_[id] = block + (plan.buffers[id].offset - start);
}

void Storage::record_fill(VkCommandBuffer commands, Space space, uint32_t word) const {
  for (VkBuffer block : blocks_[static_cast<size_t>(space)])
    vk().CmdFillBuffer(commands, block, 0, VK_WHOLE_SIZE, word);
}

Stager::Stager(Context& context, int64_t capacity) : context_(context), capacity_(capacity) {
  for (Area& area : areas_) area = {context.allocate(capacity, Residence::Host), context.new_commands()};
}

std::pair<Place, int64_t> Stager::claim(int64_t wanted) {
  if (used_ == capacity_) submit();
  Area& area = areas_[0];
  if (used_ == 0) {
    context_.wait(area.last_use);
    begin_commands(area.commands);
  }
  record_full_barrier(area.commands);  // After earlier steps, and after an earlier copy to the same place.
  const int64_t size = std::min(wanted, capacity_ - used_);
  return {area.memory + std::exchange(used_, used_ + size), size};
}

void Stager::upload(std::span<const std::byte> bytes, Place to) {
  while (!bytes.empty()) {
    const auto [staged, size] = claim(std::ssize(bytes));
    std::memcpy(staged.mapped, bytes.data(), size);
    record_copy(areas_[0].commands, staged, to, size);
    bytes = bytes.subspan(size);
    to = to + size;
  }
}

Ticket Stager::submit(std::span<const VkCommandBuffer> commands) {
  if (used_ == 0) return commands.empty() ? 0 : context_.submit(commands);
  record_full_barrier(areas_[0].commands);
  end_commands(areas_[0].commands);
  std::vector<VkCommandBuffer> all = {areas_[0].commands};
  all.insert(all.end(), commands.begin(), commands.end());
  used_ = 0;
  std::swap(areas_[0], areas_[1]);
  return areas_[1].last_use = context_.submit(all);
}

void Stager::download(Place from, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto [staged, size] = claim(std::ssize(bytes));
    record_copy(areas_[0].commands, from, staged, size);
    context_.wait(submit());
    std::memcpy(bytes.data(), staged.mapped, size);
    bytes = bytes.subspan(size);
    from = from + size;
  }
}

}  // namespace toposc::gpu
