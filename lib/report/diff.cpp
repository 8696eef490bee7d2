#include "report/diff.h"

#include <algorithm>
#include <cstdlib>

#include "report/format.h"

namespace toposc::report {
namespace {

constexpr size_t kChangesShown = 15;

int64_t bytes_at(const JsonDocument& document, const Json& object, const std::string& key, int64_t most) {
  const Json& value = document.member(object, key);
  const int64_t bytes = document.integer(value);
  if (bytes < 0 || bytes > most) document.expected(cat("a number of bytes from 0 to ", most), value);
  return bytes;
}

void read_options(const JsonDocument& document, Footprint& footprint) {
  const Json& options = document.member(document.root(), "options");
  const auto option = [&](const char* key) -> const Json& { return document.member(options, key); };
  footprint.options = {{"train", document.boolean(option("train")) ? "yes" : "no"},
                       {"device", document.string(option("device"))},
                       {"target", document.string(option("target"))},
                       {"threads", cat(document.integer(option("threads")))}};
  for (const JsonMember& dim : document.object(option("dims"))) {
    footprint.options["dim " + dim.key] = cat(document.integer(dim.value));
  }
  for (const JsonMember& setting : document.object(option("settings"))) {
    footprint.options[setting.key] = document.string(setting.value);
  }
}

void read_tensors(const JsonDocument& document, const char* key, Footprint& footprint) {
  for (const Json& tensor : document.list(document.member(document.root(), key))) {
    const Json* copy = tensor.find("copy");
    const int64_t copies =
        copy != nullptr ? std::clamp<int64_t>(document.integer(*copy), 0, INT32_MAX) + 1 : 1;
    int64_t& bytes = footprint.tensors[{document.string(document.member(tensor, "name")),
                                        document.string(document.member(tensor, "kind"))}];
    const int64_t own = bytes_at(document, tensor, "bytes", footprint.total_bytes / copies);
    bytes = copy != nullptr ? std::max(bytes, own * copies) : std::min(bytes + own, footprint.total_bytes);
  }
}

// A code span shows any text as it is, if its fence is longer than any run of backticks inside.
std::string markdown_code(const std::string& text) {
  std::string body;
  size_t run = 0;
  size_t longest_run = 0;
  for (const char c : printable(text)) {
    run = c == '`' ? run + 1 : 0;
    longest_run = std::max(longest_run, run);
    if (c == '|') body += '\\';  // A table is cut into cells before spans are read.
    body += c;
  }
  const std::string fence(longest_run + 1, '`');
  const char* padding = longest_run > 0 || body.empty() || body.starts_with(' ') ? " " : "";
  return cat(fence, padding, body, padding, fence);
}

using Rows = std::vector<std::vector<std::string>>;

// The first row is the heading, and the first column may hold users' text.
std::string render_rows(const Rows& rows, bool users_text, DiffFormat format) {
  if (format == DiffFormat::Text) {
    Table table("lrrr");
    for (const auto& row : rows) table.add(row);
    return "\n" + table.str();
  }
  std::string text = cat("\n| ", join(rows.front(), " | "), " |\n|:--|--:|--:|--:|\n");
  for (std::vector<std::string> row : std::span(rows).subspan(1)) {
    if (users_text) row.front() = markdown_code(row.front());
    text += cat("| ", join(row, " | "), " |\n");
  }
  return text;
}

std::vector<std::string> change_row(std::string_view name, int64_t before, int64_t after) {
  return {std::string(name), format_bytes(before), format_bytes(after), describe_change(before, after)};
}

std::string option_changes(const Footprint& before, const Footprint& after, DiffFormat format) {
  std::map<std::string, std::pair<std::optional<std::string>, std::optional<std::string>>> values;
  for (const auto& [name, value] : before.options) values[name].first = value;
  for (const auto& [name, value] : after.options) values[name].second = value;
  std::vector<std::string> changes;
  for (const auto& [name, value] : values) {
    if (value.first == value.second) continue;
    const std::string change =
        cat(name, ": ", value.first.value_or("default"), " -> ", value.second.value_or("default"));
    changes.push_back(format == DiffFormat::Text ? printable(change) : markdown_code(change));
  }
  return changes.empty() ? "" : cat("\nThe options differ: ", join(changes), ".\n");
}

std::string tensor_changes(const Footprint& before, const Footprint& after, DiffFormat format) {
  std::map<std::pair<std::string, std::string>, std::pair<int64_t, int64_t>> sizes;
  for (const auto& [key, bytes] : before.tensors) sizes[key].first = bytes;
  for (const auto& [key, bytes] : after.tensors) sizes[key].second = bytes;
  // What grew comes first, and the largest change first among each.
  std::multimap<std::pair<bool, int64_t>, std::vector<std::string>> changes;
  for (const auto& [key, size] : sizes) {
    const int64_t growth = size.second - size.first;
    if (growth == 0) continue;
    changes.emplace(std::pair(growth < 0, -std::abs(growth)),
                    change_row(cat(key.first, " (", key.second, ")"), size.first, size.second));
  }
  if (changes.empty()) return "";
  Rows rows = {{"Tensor", "Before", "After", "Change"}};
  for (auto change = changes.begin(); change != changes.end() && rows.size() <= kChangesShown; ++change) {
    rows.push_back(change->second);
  }
  const int64_t others = std::ssize(changes) - std::ssize(rows) + 1;
  return render_rows(rows, true, format) +
         (others > 0 ? cat("\n", counted(others, "more tensor"), " changed.\n") : "");
}

}  // namespace

bool is_report(const JsonDocument& document) { return document.root().find("toposc_report") != nullptr; }

Footprint footprint_of(const JsonDocument& report) {
  const Json& version = report.member(report.root(), "toposc_report");
  if (report.integer(version) != kFormatVersion)
    report.expected(cat("report format ", kFormatVersion), version);
  Footprint footprint;
  read_options(report, footprint);
  const Json& memory = report.member(report.root(), "memory");
  footprint.total_bytes = bytes_at(report, memory, "total_bytes", INT64_MAX / 2);
  for (int space = 0; space < kSpaceCount; ++space) {
    footprint.space_bytes[space] = bytes_at(report, memory, cat(kSpaceNames[space], "_bytes"), INT64_MAX / 2);
  }
  read_tensors(report, "buffers", footprint);
  read_tensors(report, "resident", footprint);
  return footprint;
}

std::string describe_change(int64_t before, int64_t after) {
  if (before == after) return "none";
  const char* sign = after > before ? "+" : "-";
  const int64_t change = std::abs(after - before);
  return cat(sign, format_bytes(change), " (", before == 0 ? "new" : sign + format_percent(change, before),
             ")");
}

std::string diff(const Footprint& before, const Footprint& after, DiffFormat format) {
  const int64_t growth = after.total_bytes - before.total_bytes;
  const std::string verdict =
      growth == 0 ? cat("Total memory is unchanged at ", format_bytes(after.total_bytes))
                  : cat("Total memory ", growth > 0 ? "grew" : "shrank", " by ",
                        counted(std::abs(growth), "byte"), " to ", format_bytes(after.total_bytes));
  Rows parts = {{"Part", "Before", "After", "Change"},
                change_row("Total", before.total_bytes, after.total_bytes)};
  for (int space = 0; space < kSpaceCount; ++space) {
    parts.push_back(change_row(kSpaceTitles[space], before.space_bytes[space], after.space_bytes[space]));
  }
  return cat(format == DiffFormat::Markdown ? "### " : "", verdict, "\n",
             option_changes(before, after, format), render_rows(parts, false, format),
             tensor_changes(before, after, format));
}

}  // namespace toposc::report
