// Sums over the ranks of a distributed job. Until `open_exchanges`, each is a Repeat that runs once and
// copies its parts into a bucket, so that no pass fuses, tiles or recomputes across it.
#pragma once

#include "tensor/program.h"

namespace toposc::tensor {

// Appends the sum of `parts`, each a tensor with its shape, and gives its bucket.
ValueId append_exchange(Program& program, Block& block, int node,
                        const std::vector<std::pair<Expr, Shape>>& parts);

// Has the stages that make the parts write them straight into the buckets. What needs a bucket's sum is put
// off until the next bucket is full, so that the sum can travel meanwhile.
void open_exchanges(Program& program);

// Between which launches each sum travels. `buffer` is a ValueId.
std::vector<Exchange> exchanges_of(const Program& program);

}  // namespace toposc::tensor
