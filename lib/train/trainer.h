// The training loop.
#pragma once

#include "model/model.h"
#include "ranks/ranks.h"

namespace toposc {

struct TrainJob {
  std::vector<std::string> inputs;  // As --input names them.
  std::vector<std::string> validation;
  bool shuffle = true;
  bool drop_last = false;
  std::filesystem::path log;
  std::filesystem::path page;  // An HTML page of the loss and the metrics.
  std::filesystem::path checkpoint;
  int64_t checkpoint_every = 0;  // In steps. 0: by the clock.
  bool resume = false;
  std::filesystem::path output;
};

// Reports progress on standard error, and gives a line that sums up the run. SIGINT and SIGTERM end the
// process as they would anyway, but only after the step in hand and a checkpoint. Only rank 0 writes files.
std::string train(Model model, TrainJob job, Ranks& ranks);

}  // namespace toposc
