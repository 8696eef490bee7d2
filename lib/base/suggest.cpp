#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/text.h"

namespace toposc {
namespace {

constexpr size_t kLongestSuggestion = 100;
constexpr size_t kMostNamesListed = 24;

// Insertions, deletions, replacements and swaps of neighbours cost one each, and case is ignored.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view word, const std::vector<std::string>& names) {
  if (word.size() > kLongestSuggestion) return "";
  const std::string* best = nullptr;
  size_t least = std::min<size_t>((word.size() + 1) / 3, 3);
  for (const std::string& name : names) {
    if (std::max(name.size(), word.size()) - std::min(name.size(), word.size()) > least) continue;
    const size_t distance = edit_distance(word, name);
    if (distance < least || (distance == least && (best == nullptr || name < *best))) {
      best = &name;
      least = distance;
    }
  }
  return best != nullptr ? cat("; did you mean '", *best, "'?") : "";
}

std::string hint_among(std::string_view word, const std::vector<std::string>& names) {
  std::string suggestion = did_you_mean(word, names);
  if (!suggestion.empty() || names.empty() || names.size() > kMostNamesListed) return suggestion;
  return cat("; expected ", names.size() > 1 ? "one of " : "", join(names));
}

}  // namespace toposc
