#include "object/object.h"

#include <algorithm>
#include <fstream>

#include "cpu/compiler.h"
#include "io/file.h"
#include "object/header.h"
#include "runtime/pages.h"
#include "runtime/plan_codec.h"

namespace toposc::object {
namespace {

// Code reaches its data by 32-bit offsets, and the program needs room too.
constexpr int64_t kMostDataBytes = int64_t{1792} << 20;

constexpr int64_t kMarkBytes = sizeof(cpu::ObjectSource::mark);

// The mark ends the state, which is a whole number of lines, as `aligned_alloc` wants. The flags of checks
// are on the stack.
Scheduled with_mark(Scheduled scheduled) {
  Plan& plan = scheduled.plan;
  const bool has_state = std::ranges::any_of(
      plan.ports, [](const Plan::BoundPort& bound) { return bound.port.kind == Port::Kind::State; });
  int64_t& bytes = plan.space_bytes[static_cast<size_t>(Space::State)];
  bytes = has_state ? round_up(bytes + kMarkBytes, kCacheLineBytes) : 0;
  return scheduled;
}

std::byte* bytes_of(std::string& text) { return reinterpret_cast<std::byte*>(text.data()); }

std::string weight_space(const Plan& plan, const WeightFiller& fill) {
  std::string space(plan.bytes_in(Space::Weight), '\0');
  for (const Plan::Weight& weight : plan.weights)
    fill(weight, bytes_of(space) + plan.buffers[weight.buffer].offset);
  return space;
}

std::string packed_unless_zero(const Tensor& value, const Buffer& buffer) {
  std::string packed(buffer.bytes, '\0');
  pack(value, buffer.layout, bytes_of(packed));
  return packed.find_first_not_of('\0') != std::string::npos ? packed : "";
}

void check_data_fits(int64_t bytes) {
  if (bytes <= kMostDataBytes) return;
  fail("an object holds at most ", format_bytes(kMostDataBytes), " of weights, and this model has ",
       format_bytes(bytes), " or more; build a plan, and run it with the runtime library");
}

std::vector<cpu::ObjectSource::State> states_of(const Plan& plan, const Names& names, const Graph& graph,
                                                const VariableValues& values) {
  std::unordered_map<std::string_view, int> variables;
  for (int i = 0; i < std::ssize(graph.variables); ++i) variables[graph.variables[i].name] = i;
  std::vector<cpu::ObjectSource::State> states;
  int64_t data_bytes = plan.bytes_in(Space::Weight);
  for (size_t i = 0; i < plan.ports.size(); ++i) {
    const auto& [port, buffer] = plan.ports[i];
    if (port.kind != Port::Kind::State) continue;
    states.push_back({buffer, packed_unless_zero(values(variables.at(port.name)), plan.buffers[buffer]),
                      names.getter(i), names.setter(i)});
    check_data_fits(data_bytes += std::ssize(states.back().first_value));
  }
  return states;
}

}  // namespace

Scheduled schedule(const Graph& graph, CompileOptions options) {
  options.device = Device::Cpu;
  options.threads = 1;
  const int64_t budget = options.budget_bytes;
  Scheduled scheduled = with_mark(toposc::schedule(graph, options));
  const int64_t excess = scheduled.plan.total_bytes() - budget;
  if (budget == 0 || excess <= 0 || excess > kMarkBytes + kCacheLineBytes) return scheduled;
  options.budget_bytes = std::max<int64_t>(budget - kMarkBytes - kCacheLineBytes, 1);
  scheduled = with_mark(toposc::schedule(graph, options));
  scheduled.plan.budget_bytes = budget;
  return scheduled;
}

int64_t arena_bytes(const Plan& plan) { return plan.bytes_in(Space::Arena) + plan.bytes_in(Space::State); }

std::filesystem::path header_path(const std::filesystem::path& object) {
  return std::filesystem::path(object).replace_extension(".h");
}

void check_destination(const std::filesystem::path& object) {
  const std::filesystem::path header = header_path(object);
  std::error_code ignored;
  if (header == object || std::filesystem::is_other(object, ignored) || standard_descriptor(object) >= 0)
    throw file_error(object, "expected a name such as net.o, beside which net.h can be written");
  std::string first_line;
  if (std::filesystem::is_regular_file(header, ignored) && std::getline(std::ifstream(header), first_line) &&
      !first_line.starts_with(kHeaderStart)) {
    throw file_error(header,
                     "toposc did not write this header, and will not replace it; choose another name");
  }
  check_writable(object);
  check_writable(header);
}

void save(const std::filesystem::path& object, const Graph& graph, const VariableValues& values,
          const Scheduled& scheduled, CompileOptions options) {
  const Plan& plan = scheduled.plan;
  check_data_fits(plan.bytes_in(Space::Weight));
  options.is_freestanding = true;
  const std::vector<KernelCode> code = generate_code(scheduled, options);
  const Names names(object.stem().string(), plan);
  const cpu::ObjectSource source = {.plan = plan,
                                    .code = code,
                                    .prefix = names.prefix(),
                                    .weights = weight_space(plan, weights_from(graph, plan, values)),
                                    .states = states_of(plan, names, graph, values),
                                    .mark = std::hash<std::string>()(encode_plan(plan))};
  AtomicFile object_file(object);
  AtomicFile header_file(header_path(object));
  cpu::write_object(source, [&](std::string_view bytes) { object_file.write(bytes); });
  header_file.write(header_text(plan, names));
  object_file.commit();
  header_file.commit();
}

}  // namespace toposc::object
