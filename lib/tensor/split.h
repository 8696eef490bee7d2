#pragma once

#include "tensor/program.h"

namespace toposc::tensor {

// Makes the stage store its reductions' results, and nothing else, in new values with a leading axis of
// `pieces`, which it indexes by `piece`. Gives the stage that combines the pieces and does the rest.
Stage detach_epilogue(Program& program, Stage& stage, int64_t pieces, Index piece);

}  // namespace toposc::tensor
