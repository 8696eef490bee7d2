// From a graph to a session: `schedule` plans it, `generate_code` compiles its kernels, `open` loads it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "graph/graph.h"
#include "runtime/plan.h"

namespace toposc {

struct CompileOptions {
  Device device = Device::Cpu;
  std::optional<int> device_index;  // The N of vulkan:N.
  std::string target;               // Empty: this machine.
  int threads = 0;                  // 0: as many as this process may use.
  int64_t budget_bytes = 0;         // 0: none.
  // For an object file, whose kernels may read nothing outside the arena and the weights.
  bool is_freestanding = false;
  bool tunes = false;  // Times schedules on the device.
  bool use_cache = true;
  bool poison_arena = false;          // Fills the arena with NaN before each step; for tests.
  std::filesystem::path dump_folder;  // If set, each level of IR is written there.
};

struct KernelSources;

struct Scheduled {
  Plan plan;
  std::shared_ptr<const KernelSources> kernels;
};

// Needs no weights, no LLVM and no GPU. If no plan fits the budget, gives the smallest that was found:
// compare `total_bytes()` with `budget_bytes`.
Scheduled schedule(const Graph& graph, const CompileOptions& options);

// Indexed by Launch::kernel.
std::vector<KernelCode> generate_code(const Scheduled& scheduled, const CompileOptions& options);

// Gives the value of one of the graph's parameters or states, by its index in Graph::variables.
using VariableValues = std::function<Tensor(int variable)>;

// Computes a plan's weights from the graph that it was made from. Both must outlive the result.
WeightFiller weights_from(const Graph& graph, const Plan& plan, VariableValues values);

// Inputs and state start as zeros, for the caller to write.
std::unique_ptr<Session> open(const Plan& plan, const std::vector<KernelCode>& code,
                              const WeightFiller& weights, const CompileOptions& options);

// All of the above, on any device, the reference interpreter included. State starts from `values`.
std::unique_ptr<Session> open(const Graph& graph, const VariableValues& values,
                              const CompileOptions& options);

}  // namespace toposc
