// Turns a graph into a training step: its gradients and its optimiser are more nodes, and each parameter
// gets a `next`. Optimisers compute what PyTorch's do.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace toposc {

struct Optimizer {
  enum class Kind : uint8_t { Sgd, Adam, AdamW, RmsProp, Adagrad };
  static constexpr std::array<std::string_view, 5> kNames = {"sgd", "adam", "adamw", "rmsprop", "adagrad"};

  Kind kind = Kind::AdamW;
  // Unset, these three have PyTorch's default for the kind.
  std::optional<double> lr;
  std::optional<double> weight_decay;
  std::optional<double> eps;
  double momentum = 0;    // SGD and RMSprop.
  double dampening = 0;   // SGD.
  bool nesterov = false;  // SGD.
  double beta1 = 0.9;     // Adam and AdamW.
  double beta2 = 0.999;
  double alpha = 0.99;    // RMSprop.
  bool centered = false;  // RMSprop.
};

// The learning rate at step t, counted from 0. It rises as (t + 1) / warmup_steps, and then, with
// u = t - warmup_steps: stays; falls to min_lr at total_steps along a line or half a cosine; or is
// multiplied by gamma every step_size steps (Step) or at every step (Exponential).
struct LrSchedule {
  enum class Kind : uint8_t { Constant, Linear, Cosine, Step, Exponential };
  static constexpr std::array<std::string_view, 5> kNames = {"constant", "linear", "cosine", "step",
                                                             "exponential"};

  Kind kind = Kind::Constant;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  double min_lr = 0;
  int64_t step_size = 1;
  double gamma = 0.1;
};

struct TrainingSettings {
  Optimizer optimizer;
  LrSchedule schedule;
  double clip_norm = 0;   // Of all the gradients together. 0: no clipping.
  double clip_value = 0;  // Of each element. 0: no clipping.
};

// Nodes that the caller may make outputs of; they cost nothing otherwise.
struct TrainingNodes {
  NodeId lr = kNoNode;
  NodeId gradient_norm = kNoNode;  // Before clipping.
  std::vector<NodeId> gradients;   // For each variable that the graph had; kNoNode unless it is trained.
};

// Trains each float parameter that is not frozen and that the loss depends on. The optimiser's state is
// internal variables named "optimizer.step" and "optimizer.<slot>.<parameter>". The outputs are left alone.
// Fails if the loss is not one float, if nothing would be trained, or on a setting out of range.
TrainingNodes add_training_step(Graph& graph, NodeId loss, const TrainingSettings& settings);

}  // namespace toposc
