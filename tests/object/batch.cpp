#include "batch.h"

#include <algorithm>
#include <cstring>

#include "../ops/model.h"
#include "base/cpu_target.h"
#include "io/json.h"
#include "object/names.h"

namespace toposc::testing {
namespace {

// The inputs, the outputs, and then the state.
std::vector<size_t> in_calling_order(const Plan& plan) {
  std::vector<size_t> ports;
  for (const Port::Kind kind : {Port::Kind::Input, Port::Kind::Output, Port::Kind::State}) {
    for (size_t port = 0; port < plan.ports.size(); ++port) {
      if (plan.ports[port].port.kind == kind) ports.push_back(port);
    }
  }
  return ports;
}

// The second step has an arena of its own, which the state reaches through its getters and setters.
std::string case_definition(const std::string& name, const Plan& plan) {
  const object::Names names(name, plan);
  std::string sizes;
  std::string arguments;
  std::string gets;
  std::string sets;
  int position = 0;
  for (const size_t index : in_calling_order(plan)) {
    const Port& port = plan.ports[index].port;
    const std::string argument = cat(", tensors[", position++, "]");
    sizes += cat(names.macro(names.parameter(index) + "_COUNT"), " * ", size_of(port.type.dtype), ", ");
    if (port.kind != Port::Kind::State) {
      arguments += argument;
      continue;
    }
    gets += cat(names.getter(index), "(arena", argument, ");\n");
    sets += cat(names.setter(index), "(arena", argument, ");\n");
  }
  const std::string init = gets.empty() ? "" : name + "_init(arena);\n";
  const std::string run = cat(name, "_run(arena", arguments, ");\n");
  return cat("#include \"", name, ".h\"\nstatic const size_t ", name, "_bytes[] = {", sizes,
             "0};\nstatic int ", name, "(void* arena, void** tensors) {\n", init, "int status = ", run,
             "if (status) return status;\n", gets, "memset(arena, 0xFF, ", names.macro("ARENA_BYTES"), ");\n",
             init, sets, "status = ", run, gets, "return status;\n}\n");
}

size_t same_port(const Session& session, const Port& port) {
  const auto is_same = [&](const Port& other) { return other.name == port.name && other.kind == port.kind; };
  return std::ranges::find_if(session.ports(), is_same) - session.ports().begin();
}

}  // namespace

Toolchain toolchain_for(std::string_view target) {
  const CpuTarget& processor = find_cpu_target(target);
  if (runs_here(processor)) return {"gcc -fsanitize=address", ""};
  const std::string_view family = processor.triple.substr(0, processor.triple.find('-'));
  return {cat(family, "-linux-gnu-gcc -static"), cat("qemu-", family)};
}

void ObjectBatch::add(const std::string& name, const Graph& graph, const CompileOptions& options) {
  INFO(name);
  const VariableValues values = [&](int variable) { return graph.variables[variable].initial(0); };
  const std::string stem = cat("case", cases_.size());
  const Scheduled scheduled = object::schedule(graph, options);
  const Plan& plan = scheduled.plan;
  object::save(workshop_ / (stem + ".o"), graph, values, scheduled, options);
  toolchain_ = toolchain_for(options.target);

  Case& added = cases_.emplace_back(Case{cat(name, " on ", plan.target)});
  for (const Fault& fault : plan.faults) added.messages.emplace_back(error_for(plan, fault).what());
  const std::unique_ptr<Session> reference = open(graph, values, {.device = Device::Reference});
  const std::vector<size_t> order = in_calling_order(plan);
  size_t inputs = 0;
  for (; inputs < order.size() && plan.ports[order[inputs]].port.kind == Port::Kind::Input; ++inputs) {
    const Port& port = plan.ports[order[inputs]].port;
    const Tensor value = std::ranges::find(graph.variables, port.name, &Variable::name)->initial(0);
    reference->write(same_port(*reference, port), value);
    inputs_.append(reinterpret_cast<const char*>(value.data()), value.bytes().size());
  }
  try {
    for (int step = 0; step < 2; ++step) reference->step();
  } catch (const Error& error) {
    added.failure = error.what();
  }
  for (const size_t index : std::span(order).subspan(inputs)) {
    const Port& port = plan.ports[index].port;
    added.results.push_back({port.name, Tensor(port.type)});
    if (!added.failure)
      pack(reference->read(same_port(*reference, port)), {}, added.results.back().tensor.data());
  }
  definitions_ += case_definition(stem, plan);
  table_ += cat("{", json_string(added.name), ", ", object::Names(stem, plan).macro("ARENA_BYTES"), ", ",
                inputs, ", ", order.size(), ", ", stem, "_bytes, ", stem, "},\n");
}

void ObjectBatch::check(double tolerance) const {
  workshop_.write("cases.h", cat(definitions_, "static const struct Case kCases[] = {\n", table_, "};\n"));
  workshop_.write("inputs", inputs_);
  workshop_.output_of(toolchain_.compiler +
                      R"( -I. -I"$SOURCE/tests" "$SOURCE/tests/object/runner.c" *.o -o runner)");
  const std::string results = workshop_.output_of(
      cat(toolchain_.emulator, " ./runner <inputs 2>log || { tail -n 40 log >&2; false; }"));
  size_t position = 0;
  const auto take = [&](void* to, size_t bytes) {
    position += results.copy(static_cast<char*>(to), bytes, position);
  };
  for (const Case& each : cases_) {
    for (const std::string guarded : {"starts", "ends"}) {
      INFO(each.name, ", with guards at the ", guarded);
      int status = 0;
      take(&status, sizeof status);
      CHECK((status == 0 ? "" : each.messages.at(status - 1)) == each.failure.value_or(""));
      for (const auto& [name, wanted] : each.results) {
        const Tensor found(wanted.type());
        take(found.data(), found.bytes().size());
        if (!each.failure) CHECK_MESSAGE(mismatch(found, wanted, tolerance, tolerance) == "", name);
      }
    }
  }
  CHECK(position == results.size());
}

}  // namespace toposc::testing
