#include "runtime/cpu_session.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "base/cpu_target.h"
#include "base/error.h"
#include "runtime/network.h"
#include "runtime/team.h"

namespace toposc {
namespace {

struct alignas(kCacheLineBytes) Counters {
  std::array<int64_t, kDeepestLoop> at_depth{};
};

constexpr std::array kOwnSpaces = {Space::State, Space::Input, Space::Output, Space::Arena};

int64_t own_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Space space : kOwnSpaces) bytes += round_up(plan.bytes_in(space), kCacheLineBytes);
  return bytes;
}

class CpuSession : public Session {
 public:
  // With no `memory` of its own, it takes the image's room.
  CpuSession(std::shared_ptr<const CpuImage> image, std::unique_ptr<Pages> memory, bool poison_arena)
      : image_(std::move(image)),
        plan_(image_->plan()),
        poison_arena_(poison_arena),
        memory_(std::move(memory)),
        counters_(plan_.threads),
        team_(widest_step(), [this](Team::Member& member) { follow(steps_, member); }) {
    spaces_[static_cast<size_t>(Space::Weight)] = image_->weights();
    std::byte* next = memory_ ? memory_->data() : image_->room();
    for (const Space space : kOwnSpaces) {
      spaces_[static_cast<size_t>(space)] = next;
      next += round_up(plan_.bytes_in(space), kCacheLineBytes);
    }
    for (const Plan::BoundPort& bound : plan_.ports) {
      ports_.push_back(bound.port);
      if (bound.port.kind != Port::Kind::State) bindings_[bound.buffer].memory = address(bound.buffer);
    }
    size_t next_loop = 0;
    steps_ = steps_between(0, static_cast<int>(plan_.launches.size()) - 1, 0, next_loop);
    find_uses(steps_);
  }

  const std::vector<Port>& ports() const override { return ports_; }

  void write(size_t port, const Tensor& value) override {
    ensure(value.type() == ports_[port].type, "a port is written with its own type");
    const int buffer = plan_.ports[port].buffer;
    if (value.data() != memory_of(port)) pack(value, plan_.buffers[buffer].layout, memory_of(port));
  }

  bool bind(size_t port, std::byte* memory) override {
    const int buffer = plan_.ports[port].buffer;
    Binding& binding = bindings_.at(buffer);
    binding.memory = memory != nullptr ? memory : address(buffer);
    for (void** use : binding.uses) *use = binding.memory;
    return true;
  }

  Tensor input_buffer(size_t port) override { return read(port); }

  Tensor read(size_t port) override {
    const int buffer = plan_.ports[port].buffer;
    const Layout& layout = plan_.buffers[buffer].layout;
    if (layout.digits.empty())
      return {ports_[port].type, std::shared_ptr<std::byte>(std::shared_ptr<void>(), memory_of(port))};
    Tensor value(ports_[port].type);
    unpack(memory_of(port), layout, value);
    return value;
  }

  void step() override {
    if (poison_arena_)
      std::memset(spaces_[static_cast<size_t>(Space::Arena)], 0xFF, plan_.bytes_in(Space::Arena));
    if (exchanger_) exchanger_->begin_step();
    team_.run();
    const Fault* first = nullptr;
    for (const Fault& fault : plan_.faults) {
      const bool has_failed = std::exchange(*address(fault.buffer), std::byte{0}) != std::byte{0};
      if (has_failed && first == nullptr) first = &fault;
    }
    if (first != nullptr) throw error_for(plan_, *first);
  }

  void join(Network& network) override {
    std::vector<std::byte*> places;
    for (const Exchange& exchange : plan_.exchanges) places.push_back(address(exchange.buffer));
    exchanger_.emplace(network, plan_.exchanges, std::move(places));
  }

  std::vector<double> profile_step() override {
    seconds_.assign(plan_.threads, std::vector<double>(plan_.launches.size()));
    step();
    std::vector<double> seconds(plan_.launches.size());
    for (const std::vector<double>& own : std::exchange(seconds_, {}))
      std::ranges::transform(seconds, own, seconds.begin(), std::plus());
    for (const Loop& loop : plan_.loops) {
      for (int launch = loop.first; launch <= loop.last; ++launch) seconds[launch] /= loop.workers;
    }
    return seconds;
  }

 private:
  // A launch, or a loop over its `body`.
  struct Step {
    CpuSession* session = nullptr;
    KernelFunction kernel = nullptr;
    int64_t tasks = 1;
    int width = 1;
    bool is_shared = false;  // It, or a step within it, is wider than one thread.
    int launch = 0;
    size_t argument_count = 0;
    std::vector<void*> arguments;  // By thread, then argument.
    Loop loop;
    int depth = 0;
    std::vector<Step> body;
  };

  // Where an input or an output is, and the kernels' arguments that point at it.
  struct Binding {
    std::byte* memory = nullptr;
    std::vector<void**> uses;
  };

  int widest_step() const {
    int64_t widest = 1;
    for (const Launch& launch : plan_.launches) widest = std::max(widest, launch.tasks);
    for (const Loop& loop : plan_.loops) widest = std::max<int64_t>(widest, loop.workers);
    return static_cast<int>(std::min<int64_t>(widest, plan_.threads));
  }

  std::byte* address(int id, int thread = 0) const {
    const Buffer& buffer = plan_.buffers[id];
    return spaces_[static_cast<size_t>(buffer.space)] + buffer.offset +
           (thread % buffer.copies * buffer.copy_stride);
  }

  std::byte* memory_of(size_t port) const {
    const int buffer = plan_.ports[port].buffer;
    return ports_[port].kind == Port::Kind::State ? address(buffer) : bindings_.at(buffer).memory;
  }

  void find_uses(std::vector<Step>& steps) {
    for (Step& step : steps) {
      find_uses(step.body);
      for (size_t i = 0; i < step.arguments.size(); ++i) {
        const auto binding =
            bindings_.find(plan_.launches[step.launch].arguments[i % step.argument_count].buffer);
        if (binding != bindings_.end()) binding->second.uses.push_back(&step.arguments[i]);
      }
    }
  }

  std::vector<Step> steps_between(int first, int last, int depth, size_t& next_loop) {
    std::vector<Step> steps;
    for (int position = first; position <= last; ++position) {
      Step& step = steps.emplace_back(Step{.session = this, .launch = position, .depth = depth});
      if (next_loop < plan_.loops.size() && plan_.loops[next_loop].first == position) {
        step.loop = plan_.loops[next_loop++];
        step.body = steps_between(position, step.loop.last, depth + 1, next_loop);
        step.tasks = ceil_div(step.loop.count, std::max<int64_t>(step.loop.chunk, 1));
        step.width = step.loop.workers;
        step.is_shared = step.width > 1 || std::ranges::any_of(step.body, &Step::is_shared);
        position = step.loop.last;
        continue;
      }
      const Launch& launch = plan_.launches[position];
      step.kernel = image_->kernel(launch.kernel);
      step.tasks = launch.tasks;
      step.width = static_cast<int>(std::min<int64_t>(launch.tasks, plan_.threads));
      step.is_shared = step.width > 1;
      step.argument_count = launch.arguments.size();
      for (int thread = 0; thread < plan_.threads; ++thread) {
        for (const Launch::Argument& argument : launch.arguments)
          step.arguments.push_back(address(argument.buffer, thread));
      }
    }
    return steps;
  }

  static void run_task(const void* context, int thread, int64_t task) {
    const Step& step = *static_cast<const Step*>(context);
    CpuSession& session = *step.session;
    auto& counters = session.counters_[thread].at_depth;
    if (step.kernel != nullptr)
      return step.kernel(&step.arguments[thread * step.argument_count], task, counters.data());
    const int64_t chunk = std::max<int64_t>(step.loop.chunk, 1);
    for (int64_t iteration = task * chunk; iteration < std::min((task + 1) * chunk, step.loop.count);
         ++iteration) {
      counters[step.depth] = iteration;
      for (const Step& inner : step.body) session.run_alone(inner, thread);
    }
  }

  void timed(const Step& step, int thread, const auto& work) {
    if (seconds_.empty() || step.kernel == nullptr) return work();
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds_[thread][step.launch] +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void run_alone(const Step& step, int thread) {
    timed(step, thread, [&] {
      for (int64_t task = 0; task < step.tasks; ++task) run_task(&step, thread, task);
    });
  }

  // The team's script.
  void follow(const std::vector<Step>& steps, Team::Member& member) {
    for (const Step& step : steps) {
      if (!plan_.exchanges.empty() && member.works_alone() && exchanger_) exchanger_->reach(step.launch);
      const auto share = [&] { member.share(run_task, &step, step.tasks, step.width); };
      if (!step.is_shared) {
        if (member.works_alone()) run_alone(step, 0);
      } else if (step.width > 1) {
        member.thread() == 0 ? timed(step, 0, share) : share();
      } else {
        for (int64_t iteration = 0; iteration < step.loop.count; ++iteration) {
          counters_[member.thread()].at_depth[step.depth] = iteration;
          follow(step.body, member);
        }
      }
    }
  }

  std::shared_ptr<const CpuImage> image_;
  const Plan& plan_;
  bool poison_arena_;
  std::unique_ptr<Pages> memory_;
  std::array<std::byte*, kSpaceCount> spaces_{};
  std::unordered_map<int, Binding> bindings_;  // By buffer.
  std::vector<Port> ports_;
  std::vector<Step> steps_;
  std::vector<Counters> counters_;            // By thread.
  std::vector<std::vector<double>> seconds_;  // By thread, then launch, while profiling.
  std::optional<Exchanger> exchanger_;
  Team team_;
};

}  // namespace

std::unique_ptr<Session> open_on_cpu(const Plan& plan, const std::vector<KernelCode>& code,
                                     const WeightFiller& fill_weight, bool poison_arena) {
  return std::make_unique<CpuSession>(std::make_shared<CpuImage>(plan, code, fill_weight, own_bytes(plan)),
                                      nullptr, poison_arena);
}

std::unique_ptr<Session> open_on_cpu(std::shared_ptr<const CpuImage> image) {
  auto memory = std::make_unique<Pages>(own_bytes(image->plan()), kReadMarginBytes);
  return std::make_unique<CpuSession>(std::move(image), std::move(memory), false);
}

}  // namespace toposc
