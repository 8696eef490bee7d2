#include "train/checkpoint.h"

#include <charconv>

#include "io/file.h"

namespace toposc {
namespace {

constexpr const char* kCheckpointVersionKey = "toposc_checkpoint";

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

}  // namespace toposc
