#include "diagnostic.h"

#include <algorithm>
#include <iomanip>

namespace toposc {
namespace {

// A generated graph may be one line of megabytes.
constexpr int kCharactersBeforeCaret = 100;
constexpr int kCharactersAfterCaret = 80;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::string_view line_of(std::string_view text, int line) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (; line > 1; --line) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  text = text.substr(0, text.find('\n'));
  return text.substr(0, text.size() - (text.ends_with('\r') ? 1 : 0));
}

std::string excerpt(const Location& location) {
  if (location.file->text.find('\0') != std::string::npos) return "";
  const int first_column = std::max(1, location.column - kCharactersBeforeCaret);
  std::string before = first_column > 1 ? "..." : "";
  std::string after;
  int column = 0;
  for (const char byte : line_of(location.file->text, location.line)) {
    column += starts_character(byte) ? 1 : 0;
    if (column > location.column + kCharactersAfterCaret) {
      after += "...";
      break;
    }
    if (column >= first_column) (column < location.column ? before : after) += byte == '\t' ? ' ' : byte;
  }
  before = printable(before);
  const std::string margin = cat(std::setw(5), location.line);
  return cat(margin, " | ", before, printable(after), "\n", std::string(margin.size(), ' '), " | ",
             std::string(std::count_if(before.begin(), before.end(), starts_character), ' '), "^\n");
}

}  // namespace

std::string render(const Error& error) {
  const Location& location = error.location;
  const bool has_line = location.file && location.line > 0;
  std::string text = location.file ? printable(location.file->path) : "toposc";
  if (has_line) text += cat(":", location.line, ":", location.column);
  text += ": error: ";
  std::istringstream lines(error.what());
  std::string line;
  std::getline(lines, line);
  text += printable(line) + "\n";
  if (has_line && !location.file->text.empty()) text += excerpt(location);
  while (std::getline(lines, line)) text += printable(line) + "\n";
  return text;
}

}  // namespace toposc
