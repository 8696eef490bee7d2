#include "model/plan_file.h"

namespace toposc {
namespace {

// The variable whose elements are the node's, in the same order, or -1.
int variable_behind(const Graph& graph, NodeId node) {
  node = graph.resolve(node);
  while (graph.nodes[node].as<primitive::Reshape>() != nullptr)
    node = graph.resolve(graph.nodes[node].inputs[0]);
  const auto* source = graph.nodes[node].as<primitive::Source>();
  return source != nullptr ? source->variable : -1;
}

// A variable is stored as it is only if no packed weight can be turned back into it.
void add_variables(const PlanContents& contents, PlanWriter& writer) {
  const Graph& graph = contents.graph;
  std::map<int, int> buffer_of;
  for (const Plan::Weight& weight : contents.plan.weights) {
    if (!weight.prepare) buffer_of[variable_behind(graph, weight.graph_node)] = weight.buffer;
  }
  const std::vector<bool> live = live_nodes(graph);
  for (int index = 0; index < std::ssize(graph.variables); ++index) {
    const Variable& variable = graph.variables[index];
    if (!live[variable.node] || (variable.role == Role::Input && !variable.initial)) continue;
    if (const auto packed = buffer_of.find(index); packed != buffer_of.end()) {
      writer.add_packed_variable(variable.name, graph.type_of(variable.node), packed->second,
                                 contents.plan.buffers[packed->second].layout);
    } else {
      writer.add_variable(variable.name, contents.values(index));
    }
  }
}

Metadata option_notes(const ModelOptions& options) {
  Metadata notes = {{"training", cat(options.graph.purpose == Purpose::Training)},
                    {"distributed", cat(options.graph.distributed)},
                    {"seed", cat(options.seed.value_or(0))},
                    {"device", cat(static_cast<int>(options.compile.device))},
                    {"target", options.compile.target},
                    {"threads", cat(options.compile.threads)},
                    {"budget", cat(options.compile.budget_bytes)}};
  notes["precision"] = name_of(options.graph.precision.value_or(DType::F32));
  for (const auto& [name, size] : options.graph.dims) notes["dim/" + name] = cat(size);
  for (const auto& [name, json] : options.graph.train) notes["train/" + name] = json;
  for (size_t i = 0; i < options.graph.nodes.size(); ++i) notes[cat("node/", i)] = options.graph.nodes[i];
  return notes;
}

}  // namespace

ModelOptions built_options(const PlanFile& file) {
  ModelOptions options{.path = file.path(), .seed = std::stoull(file.note("seed"))};
  options.graph.purpose = file.note("training") == "1" ? Purpose::Training : Purpose::Inference;
  options.graph.distributed = file.note("distributed") == "1";
  options.graph.precision = parse_dtype(file.note("precision"));
  options.compile.device = static_cast<Device>(std::stoi(file.note("device")));
  options.compile.target = file.note("target");
  options.compile.threads = std::stoi(file.note("threads"));
  options.compile.budget_bytes = std::stoll(file.note("budget"));
  for (const auto& [key, value] : file.notes()) {
    const std::string name = key.substr(key.find('/') + 1);
    if (key.starts_with("dim/")) options.graph.dims[name] = std::stoll(value);
    if (key.starts_with("train/")) options.graph.train[name] = value;
  }
  for (size_t i = 0; file.notes().contains(cat("node/", i)); ++i)
    options.graph.nodes.push_back(file.note(cat("node/", i)));
  return options;
}

void save_plan_file(const std::filesystem::path& path, const PlanContents& contents) {
  PlanWriter writer(contents.source, option_notes(contents.options));
  writer.add_plan(contents.plan, contents.code, weights_from(contents.graph, contents.plan, contents.values));
  add_variables(contents, writer);
  writer.save(path);
}

}  // namespace toposc
