#include "train/checkpoint.h"

#include <charconv>

#include "graph/ranks.h"
#include "io/file.h"

namespace toposc {
namespace {

constexpr const char* kCheckpointVersionKey = "toposc_checkpoint";

std::string name_on(int rank, const std::string& name) { return cat("rank.", rank, ".", name); }

// Gives every rank the value that rank `from` has under this name, if it has one of that type.
std::optional<Tensor> value_from(Ranks& ranks, int from, const TensorMap& values, const std::string& name,
                                 const Type& type) {
  const auto found = values.find(name);
  if (!ranks.any(ranks.rank() == from && found != values.end() && found->second.type() == type))
    return std::nullopt;
  Tensor value = ranks.rank() == from ? found->second : Tensor(type);
  ranks.broadcast(value.bytes(), from);
  return value;
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint, Metadata run) {
  run[kCheckpointVersionKey] = kCheckpointVersion;
  run["step"] = cat(checkpoint.step);
  std::vector<NamedTensor> tensors;
  for (const auto& [name, tensor] : checkpoint.values) tensors.push_back({name, tensor});
  save_safetensors(path, tensors, run);
}

Checkpoint load_checkpoint(const std::filesystem::path& path, const Metadata& run, const Graph& graph) {
  TensorFile file = open_tensor_file(path);
  Metadata& notes = file.metadata;
  if (notes[kCheckpointVersionKey] != kCheckpointVersion) {
    throw file_error(path, cat("expected a checkpoint of format ", kCheckpointVersion,
                               "; to start from a file of weights, use --weights"));
  }
  for (const auto& [key, value] : run) {
    if (notes[key] != value)
      throw file_error(path,
                       cat("the checkpoint's ", key, " is ", notes[key], ", and this run's is ", value));
  }
  Checkpoint checkpoint;
  const std::string& step = notes["step"];
  if (std::from_chars(step.data(), step.data() + step.size(), checkpoint.step).ec != std::errc() ||
      checkpoint.step < 0) {
    throw file_error(path, "the checkpoint's step is damaged");
  }
  for (const TensorFile::Entry& entry : file.entries) checkpoint.values[entry.name] = entry.load();
  for (const Variable& variable : graph.variables) {
    if (variable.next == kNoNode) continue;
    const auto found = checkpoint.values.find(variable.name);
    if (found == checkpoint.values.end() || found->second.type() != graph.type_of(variable.node)) {
      throw file_error(path, cat("the checkpoint is of another model or optimiser: it has no '",
                                 variable.name, "' of ", graph.type_of(variable.node)));
    }
  }
  return checkpoint;
}

void gather_own_states(Ranks& ranks, const Graph& graph, const TensorMap& state, TensorMap& values) {
  if (ranks.count() == 1) return;
  for (const int index : states_of_one_rank(graph)) {
    const Variable& variable = graph.variables[index];
    for (int rank = 1; rank < ranks.count(); ++rank) {
      const auto value = value_from(ranks, rank, state, variable.name, graph.type_of(variable.node));
      if (value && ranks.leads()) values[name_on(rank, variable.name)] = *value;
    }
  }
}

Checkpoint share_checkpoint(Ranks& ranks, const Graph& graph, const Checkpoint& loaded) {
  if (ranks.count() == 1) return loaded;
  Checkpoint own = {loaded.step};
  ranks.broadcast(std::as_writable_bytes(std::span(&own.step, 1)), 0);
  for (const Variable& variable : graph.variables) {
    if (const auto value = value_from(ranks, 0, loaded.values, variable.name, graph.type_of(variable.node)))
      own.values[variable.name] = *value;
  }
  for (const int index : states_of_one_rank(graph)) {
    const Variable& variable = graph.variables[index];
    for (int rank = 1; rank < ranks.count(); ++rank) {
      const auto value =
          value_from(ranks, 0, loaded.values, name_on(rank, variable.name), graph.type_of(variable.node));
      if (value && ranks.rank() == rank) own.values[variable.name] = *value;
    }
  }
  return own;
}

}  // namespace toposc
