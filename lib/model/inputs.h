#pragma once

#include "model/model.h"

namespace toposc {

// Reads what --input names: "NAME=FILE", or a file whose tensors bind by name. Later ones replace earlier
// ones. The tensors are as the files have them, and only those that a step reads.
TensorMap load_inputs(Model& model, const std::vector<std::string>& specifications);

// Fails unless the tensor has the input's shape and converts to its dtype.
Tensor fit_input(const Port& input, const Tensor& tensor);

// Every input of a step, in its own type: from `given`, or its default. Fails, naming them, if any are
// missing, unless `invent` makes them.
TensorMap complete_inputs(Model& model, const TensorMap& given,
                          const std::function<Tensor(const Port&)>& invent = {});

// Writes those of the session's inputs that `inputs` has.
void write_inputs(Session& session, const TensorMap& inputs);

}  // namespace toposc
