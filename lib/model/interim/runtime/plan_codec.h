#pragma once

#include <span>

#include "runtime/plan.h"

namespace toposc {

std::vector<uint8_t> encode_plan(const Plan& plan);
Plan decode_plan(std::span<const std::byte> bytes);

}  // namespace toposc
