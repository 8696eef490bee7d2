// How the options of a command meet those that a plan was built with.
#pragma once

#include "model/options.h"

namespace toposc {

// Fails on an option that asks for something other than what was built.
void check_against_built(const ModelOptions& asked, const ModelOptions& built, const Plan& plan);

// `asked`, with the built options wherever it says nothing.
ModelOptions over_built(ModelOptions asked, const ModelOptions& built);

}  // namespace toposc
