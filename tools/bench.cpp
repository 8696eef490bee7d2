#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "commands.h"
#include "frontend/random.h"
#include "gpu/hazards.h"
#include "io/file.h"
#include "model/inputs.h"
#include "model_arguments.h"
#include "model_report.h"
#include "report/format.h"
#include "report/render.h"

namespace toposc {
namespace {

// Reading the clock takes tens of nanoseconds, so steps are timed in groups that last at least this long.
constexpr double kShortestSample = 20e-6;
constexpr double kDefaultWarmupSeconds = 0.1;
constexpr double kProfileSeconds = 0.5;
constexpr int64_t kMostProfiledSteps = 200;

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double quantile(std::vector<double> samples, double share) {
  const auto nth = samples.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(samples.size() - 1));
  std::ranges::nth_element(samples, nth);
  return *nth;
}

// getrusage would count the peak of the process that started this one.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

// Integers are 0 or 1, so that they serve as indices and labels.
Tensor random_input(const Port& port, uint64_t seed) {
  Random random(seed, port.name);
  Tensor tensor(port.type);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const double x = random.uniform();
    tensor.set(i, Scalar::real(port.type.dtype, is_float(port.type.dtype) ? x : std::round(x)));
  }
  return tensor;
}

// A data set stands for its first batch.
TensorMap first_batches(Model& model, TensorMap given) {
  for (const Port& port : model.inputs()) {
    const auto found = given.find(port.name);
    if (found == given.end() || port.type.rank() == 0 || found->second.type().rank() == 0) continue;
    Type type = found->second.type();
    type.shape[0] = std::min(type.shape[0], port.type.shape[0]);
    found->second = Tensor(type, {std::make_shared<Tensor>(found->second), found->second.data()});
  }
  return given;
}

struct Timing {
  std::vector<double> samples;  // Seconds a step.
  int64_t steps = 0;
};

// Steps until either limit is reached, and at least once unless `most_steps` is 0.
Timing time_steps(Session& session, int64_t most_steps, double most_seconds) {
  Timing timing;
  const double deadline = clock_seconds() + most_seconds;
  for (int64_t group = 1; timing.steps < most_steps;) {
    group = std::min(group, most_steps - timing.steps);
    const double start = clock_seconds();
    for (int64_t i = 0; i < group; ++i) {
      session.step();
      session.finish();
    }
    const double end = clock_seconds();
    timing.samples.push_back((end - start) / static_cast<double>(group));
    timing.steps += group;
    if (end >= deadline) break;
    if (end - start < kShortestSample) group *= 2;
  }
  return timing;
}

// Each launch's median over several steps.
std::vector<double> profile_launches(Session& session, int64_t steps) {
  std::vector<std::vector<double>> samples;
  for (int64_t step = 0; step < steps; ++step) {
    const std::vector<double> seconds = session.profile_step();
    samples.resize(seconds.size());
    for (size_t launch = 0; launch < seconds.size(); ++launch) samples[launch].push_back(seconds[launch]);
  }
  std::vector<double> medians;
  medians.reserve(samples.size());
  for (const std::vector<double>& launch : samples) medians.push_back(quantile(launch, 0.5));
  return medians;
}

// Seconds to put a step's inputs in the device's memory, and to fetch its outputs.
struct Transfers {
  double in = 0;
  double out = 0;
};

Transfers time_transfers(Session& session, const TensorMap& inputs) {
  constexpr int kSamples = 5;
  std::vector<double> in;
  std::vector<double> out;
  for (int sample = 0; sample < kSamples; ++sample) {
    const double start = clock_seconds();
    write_inputs(session, inputs);
    session.finish();
    const double middle = clock_seconds();
    for (size_t port = 0; port < session.ports().size(); ++port) {
      if (session.ports()[port].kind == Port::Kind::Output) session.read(port);
    }
    in.push_back(middle - start);
    out.push_back(clock_seconds() - middle);
  }
  return {quantile(in, 0.5), quantile(out, 0.5)};
}

std::vector<std::string> launch_names(const Plan& plan, const Launch& launch) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const int node : launch.nodes) {
    if (seen.insert(plan.nodes[node].name).second) names.push_back(plan.nodes[node].name);
  }
  return names;
}

double billions_a_second(int64_t amount, double seconds) {
  return seconds > 0 ? static_cast<double>(amount) / seconds / 1e9 : 0;
}

void print_profile(const Plan& plan, const std::vector<double>& seconds) {
  constexpr size_t kMostNamesShown = 5;
  const double total = std::accumulate(seconds.begin(), seconds.end(), 1e-30);
  std::cout << "\n  step        time   share   GFLOP/s      GB/s  nodes\n"
            << std::fixed << std::setprecision(1);
  for (size_t i = 0; i < seconds.size(); ++i) {
    const Launch& launch = plan.launches[i];
    std::vector<std::string> names = launch_names(plan, launch);
    if (names.size() > kMostNamesShown) {
      names[kMostNamesShown - 2] = "...";
      names.erase(names.begin() + kMostNamesShown - 1, names.end() - 1);
    }
    std::cout << std::setw(6) << i << std::setw(12) << report::format_seconds(seconds[i]) << std::setw(7)
              << 100 * seconds[i] / total << '%' << std::setw(10)
              << billions_a_second(launch.flops, seconds[i]) << std::setw(10)
              << billions_a_second(launch.bytes_moved, seconds[i]) << "  " << printable(join(names)) << '\n';
  }
}

void print_profile_as_json(const Plan& plan, const std::vector<double>& seconds) {
  std::cout << R"(, "kernels": [)";
  for (size_t i = 0; i < seconds.size(); ++i) {
    const Launch& launch = plan.launches[i];
    std::vector<std::string> names = launch_names(plan, launch);
    for (std::string& name : names) name = json_string(name);
    std::cout << (i > 0 ? "," : "") << "\n  {\"nodes\": [" << join(names) << R"(], "ms": )"
              << seconds[i] * 1e3 << R"(, "gflops": )" << billions_a_second(launch.flops, seconds[i])
              << R"(, "gbps": )" << billions_a_second(launch.bytes_moved, seconds[i]) << '}';
  }
  std::cout << ']';
}

class BenchCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    declare_inputs(arguments, inputs_);
    arguments.option("--warmup", "N", store_integer(warmup_, 0),
                     "Steps before timing starts (default: 0.1 s of them)");
    arguments.option("--runs", "N", store_integer(runs_, 1), "Time this many steps");
    arguments.option("--seconds", "S", store_real(seconds_), "Time steps for this long (default 1)");
    arguments.at_most_one_of({"--runs", "--seconds"});
    arguments.flag("--json", json_, "Print the figures as JSON");
    arguments.flag("--profile", profile_, "Show each kernel's time, GFLOP/s and GB/s");
    arguments.option("--trace", "FILE", store(trace_), "Write the profile as a Chrome trace");
    arguments.option("--html", "FILE", store(page_), "Write the plan's page, with the measured times");
    declare_model(arguments, options_);
    declare_step_choice(arguments, options_);
  }

  void run() override {
    const bool is_profiled = profile_ || !trace_.empty() || !page_.empty();
    for (const std::filesystem::path& path : {trace_, page_}) check_not_read(path, options_, inputs_);
    const double start = clock_seconds();
    Model model(options_);
    TensorMap given = load_inputs(model, inputs_);
    if (model.options().graph.purpose == Purpose::Training) given = first_batches(model, std::move(given));
    if (is_profiled) model.plan();
    const std::unique_ptr<Session> session = model.open();
    const double compile_seconds = clock_seconds() - start;
    given = complete_inputs(model, given, [&](const Port& port) { return random_input(port, model.seed()); });
    write_inputs(*session, given);
    if (profile_ && model.plan().device == Device::Vulkan) {
      transfers_ = time_transfers(*session, given);
      commands_ = gpu::count_commands(model.plan());
    }
    given.clear();

    time_steps(*session, warmup_.value_or(INT64_MAX), warmup_ ? INFINITY : kDefaultWarmupSeconds);
    const Timing timing = time_steps(*session, runs_.value_or(INT64_MAX), runs_ ? INFINITY : seconds_);
    const double median = quantile(timing.samples, 0.5);
    const auto profiled_steps = static_cast<int64_t>(kProfileSeconds / std::max(median, 1e-9));
    const std::vector<double> profile = profile_launches(
        *session, is_profiled ? std::clamp<int64_t>(profiled_steps, 1, kMostProfiledSteps) : 0);

    print(model, timing, compile_seconds, profile);
    if (!trace_.empty()) write_file(trace_, report::chrome_trace(report_of(model, profile)));
    if (!page_.empty()) write_file(page_, report::html(report_of(model, profile)));
  }

 private:
  void print(Model& model, const Timing& timing, double compile_seconds,
             const std::vector<double>& profile) const {
    const double median = quantile(timing.samples, 0.5);
    if (json_) {
      std::cout << R"({"toposc_bench": 1, "median_ms": )" << median * 1e3 << R"(, "min_ms": )"
                << quantile(timing.samples, 0) * 1e3 << R"(, "p90_ms": )"
                << quantile(timing.samples, 0.9) * 1e3 << R"(, "runs": )" << timing.steps
                << R"(, "compile_ms": )" << compile_seconds * 1e3 << R"(, "peak_rss_bytes": )"
                << peak_resident_bytes();
      if (commands_)
        std::cout << R"(, "dispatches": )" << commands_->dispatches << R"(, "barriers": )"
                  << commands_->barriers;
      if (transfers_) {
        std::cout << R"(, "upload_ms": )" << transfers_->in * 1e3 << R"(, "download_ms": )"
                  << transfers_->out * 1e3;
      }
      if (profile_) print_profile_as_json(model.plan(), profile);
      std::cout << "}\n";
      return;
    }
    std::cout << "step      " << report::format_seconds(median) << " (median of " << timing.steps
              << "; fastest " << report::format_seconds(quantile(timing.samples, 0)) << ", 90% within "
              << report::format_seconds(quantile(timing.samples, 0.9)) << ")\n"
              << (model.is_built() ? "load      " : "compile   ") << report::format_seconds(compile_seconds)
              << "\npeak RSS  " << format_bytes(peak_resident_bytes()) << '\n';
    if (commands_)
      std::cout << "commands  " << commands_->dispatches << " dispatches, " << commands_->barriers
                << " barriers\n";
    if (transfers_) {
      std::cout << "transfers " << report::format_seconds(transfers_->in) << " in and "
                << report::format_seconds(transfers_->out) << " out, apart from the step\n";
    }
    if (profile_) print_profile(model.plan(), profile);
  }

  ModelOptions options_;
  std::vector<std::string> inputs_;
  std::optional<int64_t> warmup_;
  std::optional<int64_t> runs_;
  double seconds_ = 1;
  std::filesystem::path trace_;
  std::filesystem::path page_;
  std::optional<Transfers> transfers_;
  std::optional<gpu::CommandCounts> commands_;
  bool json_ = false;
  bool profile_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace toposc
