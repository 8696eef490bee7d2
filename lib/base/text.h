#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace toposc {

// cat("axis ", 2) is "axis 2".
template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return std::move(text).str();
}

// "512 B", "1.50 MiB".
std::string format_bytes(int64_t bytes);

// The text with control characters spelled as escapes, so that it is safe on a terminal.
std::string printable(std::string_view text);

}  // namespace toposc
