#include "driver/driver.h"

#include <iostream>
#include <mutex>
#include <set>

#include "base/lists.h"
#include "driver/budget.h"
#include "reference/interpreter.h"
#include "runtime/team.h"

namespace toposc {
namespace {

Backend backend_for(const CompileOptions& options) {
  if (options.device == Device::Reference) {
    throw Error("the reference interpreter has no plan; use --device cpu or vulkan", {},
                ExitStatus::BadUsage);
  }
  return options.device == Device::Vulkan ? vulkan_backend(options) : cpu_backend(options);
}

// A plan fixes its own device, target and threads.
Backend backend_for(const Plan& plan, CompileOptions options) {
  options.device = plan.device;
  options.target = plan.target;
  options.threads = plan.threads;
  return backend_for(options);
}

// Any input or output may be bound to a caller's buffer. An object's caller owns all but the weights.
Margins margins_of(const Plan& plan, const Buffer& buffer, bool is_freestanding) {
  const bool is_port = buffer.space == Space::Input || buffer.space == Space::Output;
  if (!is_port && !is_freestanding) return {};
  if (buffer.space != Space::Arena && buffer.space != Space::Weight) return {0, 0};
  return {buffer.offset, plan.bytes_in(buffer.space) - buffer.offset - buffer.bytes};
}

// By kernel and argument: what is safe in every launch.
std::vector<std::vector<Margins>> kernel_margins(const Plan& plan, size_t kernels, bool is_freestanding) {
  std::vector<std::vector<Margins>> margins(kernels);
  for (const Launch& launch : plan.launches) {
    margins[launch.kernel].resize(launch.arguments.size());
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      const Margins own = margins_of(plan, plan.buffers[launch.arguments[i].buffer], is_freestanding);
      Margins& least = margins[launch.kernel][i];
      least = {std::min(least.before, own.before), std::min(least.after, own.after)};
    }
  }
  return margins;
}

}  // namespace

void note_once(const std::string& note) {
  static std::mutex mutex;
  static std::set<std::string> noted;
  const std::lock_guard lock(mutex);
  if (noted.insert(note).second) std::cerr << "note: " << printable(note) << '\n';
}

Scheduled schedule(const Graph& graph, const CompileOptions& options) {
  if (graph.distributed && options.device != Device::Cpu)
    throw Error("--distributed works only with --device cpu", {}, ExitStatus::BadUsage);
  const Backend backend = backend_for(options);
  if (options.tunes && !backend.tune) throw Error("--tune needs --device vulkan", {}, ExitStatus::BadUsage);
  if (graph.precision != DType::F32 && !contains(backend.matrix_dtypes, graph.precision)) {
    note_once(cat(backend.target, " has no ", graph.precision,
                  " matrices, so products round their operands to ", graph.precision,
                  " and are no faster than in f32"));
  }
  Scheduled scheduled =
      choose_plan(fuse(graph, backend.settings.machine, options), backend.settings, options);
  Plan& plan = scheduled.plan;
  plan.name = graph.name;
  plan.training = graph.training;
  plan.device = options.device;
  plan.target = backend.target;
  plan.budget_bytes = options.budget_bytes;
  if (options.tunes && (plan.budget_bytes == 0 || plan.total_bytes() <= plan.budget_bytes)) {
    KernelSources tuned = *scheduled.kernels;
    backend.tune(plan, tuned.kernels);
    scheduled.kernels = std::make_shared<KernelSources>(std::move(tuned));
  }
  return scheduled;
}

std::vector<KernelCode> generate_code(const Scheduled& scheduled, const CompileOptions& options) {
  const std::vector<expr::Kernel>& kernels = scheduled.kernels->kernels;
  const auto compile = backend_for(scheduled.plan, options).make_compiler();
  std::vector<KernelCode> code(kernels.size());
  const auto margins = kernel_margins(scheduled.plan, kernels.size(), options.is_freestanding);
  for_each_in_parallel(kernels.size(), [&](size_t i) {
    expr::Kernel kernel = kernels[i];
    for (size_t argument = 0; argument < kernel.arguments.size(); ++argument)
      kernel.arguments[argument].margins = margins[i][argument];
    Dump dump;
    if (!options.dump_folder.empty()) {
      dump = [&](std::string_view extension, std::string_view contents) {
        write_dump(options, cat("kernel-", i, ".", extension), contents);
      };
      dump("nest", to_string(kernels[i]));
    }
    code[i] = compile(kernel, dump);
  });
  return code;
}

WeightFiller weights_from(const Graph& graph, const Plan& plan, VariableValues values) {
  return [&graph, &plan, values = std::move(values)](const Plan::Weight& weight, std::byte* destination) {
    const Tensor value =
        weight.graph_node == kNoNode ? Tensor() : reference::evaluate(graph, weight.graph_node, values);
    pack(weight.prepare ? weight.prepare(value) : value, plan.buffers[weight.buffer].layout, destination);
  };
}

std::unique_ptr<Session> open(const Plan& plan, const std::vector<KernelCode>& code,
                              const WeightFiller& weights, const CompileOptions& options) {
  return backend_for(plan, options).open(plan, code, weights);
}

std::unique_ptr<Session> open(const Graph& graph, const VariableValues& values,
                              const CompileOptions& options) {
  if (options.device == Device::Reference) return reference::open(graph, values);
  const Scheduled scheduled = schedule(graph, options);
  std::unique_ptr<Session> session = open(scheduled.plan, generate_code(scheduled, options),
                                          weights_from(graph, scheduled.plan, values), options);
  std::unordered_map<std::string_view, int> variables;
  for (int i = 0; i < graph.variables.size(); ++i) variables[graph.variables[i].name] = i;
  for (size_t i = 0; i < session->ports().size(); ++i) {
    if (const Port& port = session->ports()[i]; port.kind == Port::Kind::State)
      session->write(i, values(variables.at(port.name)));
  }
  return session;
}

}  // namespace toposc
