// A checkpoint is a safetensors file: the weights under their own names, so that --weights reads it too, the
// optimiser's state, and notes on where the run had got to.
#pragma once

#include "model/model.h"
#include "ranks/ranks.h"

namespace toposc {

inline constexpr std::string_view kCheckpointVersion = "1";

struct Checkpoint {
  int64_t step = 0;  // How many have been taken.
  TensorMap values;
};

// `run` holds what decides the batches and the updates. Resuming under anything else is refused.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint, Metadata run);
Checkpoint load_checkpoint(const std::filesystem::path& path, const Metadata& run, const Graph& graph);

// Only rank 0 reads and writes checkpoints. Where each rank has a state of its own, the others' are kept
// there as "rank.1.NAME" and so on.
void gather_own_states(Ranks& ranks, const Graph& graph, const TensorMap& state, TensorMap& values);
Checkpoint share_checkpoint(Ranks& ranks, const Graph& graph, const Checkpoint& loaded);

}  // namespace toposc
