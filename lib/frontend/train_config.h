// The "train" block of a graph file. One table of its keys drives the parser, the options and the schema.
#pragma once

#include <map>

#include "autodiff/training.h"
#include "frontend/keys.h"

namespace toposc {

struct TrainConfig {
  std::string loss;  // A name, or a call such as "cross_entropy(logits, label)".
  std::vector<std::string> metrics;
  std::vector<std::string> freeze;  // Shell patterns.
  TrainingSettings settings;
  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;

  // Whether the schedule needs to know the run's length.
  bool ends_with_run() const {
    const LrSchedule& schedule = settings.schedule;
    return schedule.total_steps == 0 &&
           (schedule.kind == LrSchedule::Kind::Linear || schedule.kind == LrSchedule::Kind::Cosine);
  }
};

struct TrainKey : frontend::Key {
  void (*read)(TrainConfig& config, const JsonDocument& document, const Json& json);
};

const std::vector<TrainKey>& train_keys();

// From a key of the block to the JSON that replaces its value.
using TrainOverrides = std::map<std::string, std::string>;

// Fails, with no location, on a value that is wrong for its key.
void apply_overrides(TrainConfig& config, const TrainOverrides& overrides);

// Why the key has no effect, as "momentum" has none on Adam. Empty if it has one.
std::string why_unused(const TrainConfig& config, std::string_view key);

TrainConfig read_train_config(const JsonDocument& document);

}  // namespace toposc
