#include "base/text.h"

#include <array>
#include <cmath>
#include <iomanip>

namespace toposc {

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; std::abs(amount) >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return cat(std::fixed, std::setprecision(unit == 0 ? 0 : 2), amount, " ", kUnits[unit]);
}

std::string printable(std::string_view text) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    auto code = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too; in UTF-8 they are C2 80 to C2 9F.
    const bool wide = code == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    if (wide) code = static_cast<unsigned char>(text[++i]);
    if (code == '\n') {
      safe += "\\n";
    } else if (wide || code < 0x20 || code == 0x7F) {
      safe += cat("\\x", std::hex, std::setw(2), std::setfill('0'), int{code});
    } else {
      safe += text[i];
    }
  }
  return safe;
}

}  // namespace toposc
