#pragma once

#include "train/log.h"
#include "train/runner.h"

namespace toposc {

// Measures the loss and the metrics on a data set of their own, with the model as at inference.
class Validator {
 public:
  Validator(const Model& trained, const Dataset& training, const std::vector<std::string>& inputs);

  const Dataset& dataset() const { return dataset_; }
  // The ranks take the batches in turn. The session is closed again afterwards.
  Figures evaluate(TensorMap weights, Ranks& ranks);

 private:
  Model model_;
  Dataset dataset_;
  Ranks alone_;
  BatchRunner runner_;
};

}  // namespace toposc
