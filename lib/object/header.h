#pragma once

#include "object/names.h"

namespace toposc::object {

inline constexpr std::string_view kHeaderStart = "/* Written by toposc";

// Valid as C99 and as C++.
std::string header_text(const Plan& plan, const Names& names);

}  // namespace toposc::object
