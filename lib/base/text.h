#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace toposc {

// What needs no stream, which costs more to set up than most texts do to write.
template <typename T>
concept PlainText = std::is_convertible_v<T, std::string_view> || (std::is_integral_v<T> && sizeof(T) > 1);

// cat("axis ", 2) is "axis 2".
template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

template <PlainText... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  const auto add = [&]<typename Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (add(parts), ...);
  return text;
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
