// A plan as bytes. Any change to the fields of plan.h changes this encoding, and so the version of the
// file that holds it.
#pragma once

#include <span>
#include <string>

#include "runtime/plan.h"

namespace toposc {

std::string encode_plan(const Plan& plan);
// Fails if the bytes end early. Whether they are whole is for the caller's checksum to say.
Plan decode_plan(std::span<const std::byte> bytes);

}  // namespace toposc
