// The arguments that commands share.
#pragma once

#include "command.h"
#include "model/model.h"

namespace toposc {

// --dim, --weights, --seed, --device, --target, --threads, --budget, --no-cache and --dump-ir.
void declare_model_options(Arguments& arguments, ModelOptions& options);
// MODEL, and all of the above.
void declare_model(Arguments& arguments, ModelOptions& options);

void declare_dims(Arguments& arguments, Dims& dims);              // --dim
void declare_nodes(Arguments& arguments, ModelOptions& options);  // --node
void declare_inputs(Arguments& arguments, std::vector<std::string>& specifications);

// An option for each key of the "train" block. --epochs and --steps are the length.
void declare_train_settings(Arguments& arguments, ModelOptions& options, bool with_length);
// --node, --train and the settings, for a command that takes either the outputs or a training step.
void declare_step_choice(Arguments& arguments, ModelOptions& options);

// Fails if writing `destination` would replace the model's file or one of `inputs`, as --input names them.
void check_not_read(const std::filesystem::path& destination, const ModelOptions& options,
                    const std::vector<std::string>& inputs);

}  // namespace toposc
