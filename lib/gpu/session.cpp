// Two steps may be under way at once. Each ends by copying its fault flags and small outputs to the host,
// so that learning of them takes a wait for that step and no further trip to the device.
#include <algorithm>
#include <cstring>
#include <utility>

#include "gpu/recorder.h"

namespace toposc::gpu {
namespace {

constexpr int64_t kLargestReportedOutput = 4096;
constexpr int64_t kNotReported = -1;

class VulkanSession : public Session {
 public:
  VulkanSession(Plan plan, const std::vector<KernelCode>& code, const WeightFiller& fill_weight,
                const SessionOptions& options)
      : plan_(std::move(plan)),
        poison_arena_(options.poison_arena),
        context_(options.device),
        storage_(context_, plan_, options.largest_block),
        pipelines_(context_, code, options.use_cache),
        stager_(context_,
                std::min(options.largest_transfer, plan_.total_bytes() - plan_.bytes_in(Space::Arena) + 1)),
        recorder_(context_, plan_, storage_, pipelines_, stager_),
        step_commands_(recorder_.record(poison_arena_)) {
    for (const Plan::BoundPort& bound : plan_.ports) ports_.push_back(bound.port);
    clear_memory();
    for (const Plan::Weight& weight : plan_.weights) {
      std::vector<std::byte> bytes(plan_.buffers[weight.buffer].bytes);
      fill_weight(weight, bytes.data());
      stager_.upload(bytes, storage_[weight.buffer]);
    }
    prepare_reports();
  }

  const std::vector<Port>& ports() const override { return ports_; }

  void write(size_t port, const Tensor& value) override {
    ensure(value.type() == ports_[port].type, "a port is written with its own type");
    const Buffer& buffer = buffer_of(port);
    const Place& place = storage_[plan_.ports[port].buffer];
    if (buffer.layout.digits.empty()) {
      stager_.upload(value.bytes(), place);
      return;
    }
    std::vector<std::byte> packed(buffer.bytes);
    pack(value, buffer.layout, packed.data());
    stager_.upload(packed, place);
  }

  Tensor read(size_t port) override {
    finish();
    if (report_offsets_[port] != kNotReported) return reported(reports_[1], port);
    const Buffer& buffer = buffer_of(port);
    const Place& place = storage_[plan_.ports[port].buffer];
    Tensor value(ports_[port].type);
    if (buffer.layout.digits.empty()) {
      stager_.download(place, value.bytes());
      return value;
    }
    std::vector<std::byte> packed(buffer.bytes);
    stager_.download(place, packed);
    unpack(packed.data(), buffer.layout, value);
    return value;
  }

  bool overlaps_steps() const override { return true; }

  Tensor read_previous(size_t port) override {
    ensure(report_offsets_[port] != kNotReported, "only a small output outlasts the next step");
    settle(reports_[0]);
    return reported(reports_[0], port);
  }

  void step() override { start(step_commands_); }

  void finish() override {
    stager_.submit();
    context_.wait_for_all();
    for (Report& report : reports_) settle(report);
  }

  std::vector<double> profile_step() override {
    if (timestamps_ == VK_NULL_HANDLE) prepare_profile();
    start(profile_commands_);
    finish();
    std::vector<uint64_t> ticks(turn_launches_.size() + 1);
    check(vk().GetQueryPoolResults(context_.device(), timestamps_, 0, static_cast<uint32_t>(ticks.size()),
                                   ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                   VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read its timestamps");
    const Adapter& adapter = context_.adapter();
    const uint64_t valid = UINT64_MAX >> (64 - adapter.timestamp_bits);
    std::vector<double> seconds(plan_.launches.size());
    for (size_t turn = 0; turn < turn_launches_.size(); ++turn) {
      seconds[turn_launches_[turn]] += static_cast<double>((ticks[turn + 1] - ticks[turn]) & valid) *
                                       adapter.properties.limits.timestampPeriod * 1e-9;
    }
    return seconds;
  }

 private:
  // What a step leaves on the host: a byte for each fault, and then the small outputs.
  struct Report {
    Place memory;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    Ticket due = 0;  // 0 once its faults have been looked at.
  };

  const Buffer& buffer_of(size_t port) const { return plan_.buffers[plan_.ports[port].buffer]; }

  void clear_memory() {
    VkCommandBuffer commands = context_.new_commands();
    begin_commands(commands);
    for (const Space space : {Space::State, Space::Input, Space::Output})
      storage_.record_fill(commands, space, 0);
    end_commands(commands);
    context_.submit({&commands, 1});
  }

  void prepare_reports() {
    int64_t size = std::ssize(plan_.faults);
    for (size_t port = 0; port < ports_.size(); ++port) {
      const int64_t bytes = buffer_of(port).bytes;
      const bool is_reported = ports_[port].kind == Port::Kind::Output && bytes <= kLargestReportedOutput;
      report_offsets_.push_back(is_reported ? std::exchange(size, size + bytes) : kNotReported);
    }
    for (Report& report : reports_) {
      report = {context_.allocate(size, Residence::Host), context_.new_commands()};
      std::memset(report.memory.mapped, 0, size);
      begin_commands(report.commands);
      if (size > 0) record_full_barrier(report.commands);
      for (int fault = 0; fault < std::ssize(plan_.faults); ++fault) {
        record_copy(report.commands, storage_[plan_.faults[fault].buffer], report.memory + fault, 1);
      }
      for (size_t port = 0; port < ports_.size(); ++port) {
        if (report_offsets_[port] == kNotReported) continue;
        record_copy(report.commands, storage_[plan_.ports[port].buffer],
                    report.memory + report_offsets_[port], buffer_of(port).bytes);
      }
      if (size > 0) record_full_barrier(report.commands);
      end_commands(report.commands);
    }
  }

  void prepare_profile() {
    if (context_.adapter().timestamp_bits == 0)
      fail(context_.adapter().info.name, " has no timestamps to profile with");
    for_each_turn(plan_, [&](const Turn& turn) { turn_launches_.push_back(turn.launch); });
    timestamps_ = context_.create(vk().CreateQueryPool, vk().DestroyQueryPool,
                                  {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = static_cast<uint32_t>(turn_launches_.size() + 1)},
                                  "create timestamps");
    profile_commands_ = recorder_.record(poison_arena_, timestamps_);
  }

  void start(const std::vector<VkCommandBuffer>& commands) {
    settle(reports_[0]);
    std::swap(reports_[0], reports_[1]);
    for (size_t i = 0; i + 1 < commands.size(); ++i) stager_.submit({&commands[i], 1});
    reports_[1].due = stager_.submit(std::array{commands.back(), reports_[1].commands});
  }

  void settle(Report& report) {
    if (report.due == 0) return;
    context_.wait(std::exchange(report.due, 0));
    const std::span flags(report.memory.mapped, plan_.faults.size());
    const auto raised = std::ranges::find_if(flags, [](std::byte flag) { return flag != std::byte{0}; });
    if (raised == flags.end()) return;
    // A later step would only report the same flags again.
    context_.wait_for_all();
    for (Report& other : reports_) other.due = 0;
    for (const Fault& fault : plan_.faults) stager_.upload(std::array{std::byte{0}}, storage_[fault.buffer]);
    throw error_for(plan_, plan_.faults[raised - flags.begin()]);
  }

  Tensor reported(const Report& report, size_t port) const {
    Tensor value(ports_[port].type);
    unpack(report.memory.mapped + report_offsets_[port], buffer_of(port).layout, value);
    return value;
  }

  Plan plan_;
  bool poison_arena_;
  Context context_;
  Storage storage_;
  Pipelines pipelines_;
  Stager stager_;
  Recorder recorder_;
  std::vector<VkCommandBuffer> step_commands_;
  std::vector<Port> ports_;
  std::vector<int64_t> report_offsets_;  // By port.
  std::array<Report, 2> reports_;        // Of the step before the latest, and of the latest.
  VkQueryPool timestamps_ = VK_NULL_HANDLE;
  std::vector<VkCommandBuffer> profile_commands_;
  std::vector<int> turn_launches_;
};

}  // namespace

std::unique_ptr<Session> open_session(const Plan& plan, const std::vector<KernelCode>& code,
                                      const WeightFiller& fill_weight, const SessionOptions& options) {
  return std::make_unique<VulkanSession>(plan, code, fill_weight, options);
}

}  // namespace toposc::gpu
