#pragma once

#include "onnx/node.h"

namespace toposc::onnx {

// PyTorch exports an EmbeddingBag as a Loop whose iteration i reduces table[indices[starts[i]:ends[i]]]. If
// the bags follow one another and have one size, this gives all `count` of them as one gather and one
// reduction. It fails on any other Loop.
Term embedding_bags(Node& loop, int64_t count);

}  // namespace toposc::onnx
