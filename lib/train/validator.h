#pragma once

#include "train/log.h"
#include "train/runner.h"

namespace toposc {

// Measures the loss and the metrics on a data set of their own, with the model as at inference.
class Validator {
 public:
  Validator(const Model& trained, const Dataset& training, const std::vector<std::string>& inputs);

  // The session is closed again afterwards.
  Figures evaluate(TensorMap weights);

 private:
  Model model_;
  Dataset dataset_;
  BatchRunner runner_;
};

}  // namespace toposc
