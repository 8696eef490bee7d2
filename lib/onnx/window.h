#pragma once

#include "onnx/node.h"

namespace toposc::onnx {

// Convolves with the node's strides, pads, dilations and groups. The bias may be absent.
Term convolve(Node& node, Term x, Term weight, Term bias);

}  // namespace toposc::onnx
