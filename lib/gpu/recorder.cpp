#include "gpu/recorder.h"

#include <algorithm>
#include <utility>

namespace toposc::gpu {
namespace {

// Desktop drivers reset a device that spends about two seconds on one submission. This leaves room for one
// that is a hundred times slower than the estimate.
constexpr double kSubmissionSeconds = 0.01;

}  // namespace

Recorder::Recorder(Context& context, const Plan& plan, const Storage& storage, const Pipelines& pipelines,
                   Stager& stager)
    : context_(context),
      plan_(plan),
      storage_(storage),
      pipelines_(pipelines),
      constants_(plan.launches.size()) {
  std::vector<uint64_t> table;
  std::vector<uint64_t*> table_offsets;
  for (size_t launch = 0; launch < constants_.size(); ++launch) {
    const std::vector<Launch::Argument>& arguments = plan.launches[launch].arguments;
    auto& addresses = constants_[launch].addresses;
    const size_t direct = vulkan::PushConstants::direct_count(arguments.size());
    if (direct < arguments.size()) {
      addresses[direct] = table.size() * sizeof(uint64_t);
      table_offsets.push_back(&addresses[direct]);
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      (i < direct ? addresses[i] : table.emplace_back()) = storage[arguments[i].buffer].address;
    }
  }
  if (table.empty()) return;
  const std::span<const std::byte> bytes = std::as_bytes(std::span(table));
  const Place place = context.allocate(std::ssize(bytes), Residence::Device);
  stager.upload(bytes, place);
  for (uint64_t* offset : table_offsets) *offset += place.address;
}

void Recorder::open_commands() {
  if (!recorded_.empty()) end_commands(current());
  recorded_.push_back(context_.new_commands());
  begin_commands(current());
  seconds_ = 0;
}

std::vector<VkCommandBuffer> Recorder::record(bool poison_arena, VkQueryPool timestamps) {
  open_commands();
  record_full_barrier(current());
  if (poison_arena) {
    storage_.record_fill(current(), Space::Arena, UINT32_MAX);
    record_full_barrier(current());
  }
  uint32_t query = 0;
  const auto stamp = [&] {
    if (timestamps == VK_NULL_HANDLE) return;
    record_shader_barrier(current());
    vk().CmdResetQueryPool(current(), timestamps, query, 1);
    vk().CmdWriteTimestamp(current(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, query++);
  };
  stamp();
  for_each_turn(plan_, [&](const Turn& turn) {
    if (turn.needs_barrier && timestamps == VK_NULL_HANDLE) record_shader_barrier(current());
    record_turn(turn);
    stamp();
  });
  end_commands(current());
  return std::exchange(recorded_, {});
}

// A launch takes several dispatches if it is too large or too long for one, or runs in waves.
void Recorder::record_turn(const Turn& turn) {
  const Launch& launch = plan_.launches[turn.launch];
  vulkan::PushConstants constants = constants_[turn.launch];
  std::ranges::copy(turn.counters, constants.counters.begin());
  const int64_t wave = pipelines_.traits[launch.kernel].wave;
  const double task_seconds = launch.estimated_seconds / static_cast<double>(turn.repeats * launch.tasks);
  const double widest = context_.adapter().properties.limits.maxComputeWorkGroupCount[0];
  const auto most =
      static_cast<int64_t>(std::clamp(kSubmissionSeconds / (task_seconds + 1e-30), 1.0, widest));
  for (int64_t first = 0, count = 0; first < launch.tasks; first += count) {
    count = std::min(most, wave == 0 ? launch.tasks - first : wave - (first % wave));
    if (wave != 0 && first != 0 && first % wave == 0) record_shader_barrier(current());
    if (seconds_ > kSubmissionSeconds) open_commands();
    seconds_ += task_seconds * static_cast<double>(count);
    constants.first_task = static_cast<uint32_t>(first);
    vk().CmdBindPipeline(current(), VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.handles[launch.kernel]);
    vk().CmdPushConstants(current(), pipelines_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                          &constants);
    vk().CmdDispatch(current(), static_cast<uint32_t>(count), 1, 1);
  }
}

}  // namespace toposc::gpu
