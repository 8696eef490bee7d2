#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace toposc {

// "; did you mean 'relu'?" if one of the names is a slip of the hand away from `word`, and else nothing.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& names);

// The same, or else "; expected one of a, b, c".
std::string hint_among(std::string_view word, const std::vector<std::string>& names);

}  // namespace toposc
