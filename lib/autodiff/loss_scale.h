// Keeps small cotangents from vanishing where products round them to f16: the loss is multiplied by a large
// power of two, and the gradients divided by it.
#pragma once

#include "graph/builder.h"

namespace toposc::lang {

// Does nothing unless the graph's precision is f16.
class LossScale {
 public:
  // Declares the state "optimizer.loss_scale".
  explicit LossScale(Builder& builder);

  Value scaled(Value loss) const;
  Value unscaled(Value gradient) const;
  // If the gradients' norm is not finite, these variables keep their values and the scale is halved. After a
  // long run of good steps it is doubled.
  void guard(const std::vector<size_t>& variables, Value gradient_norm) const;

 private:
  Value scale_;
  Value good_steps_;
};

}  // namespace toposc::lang
