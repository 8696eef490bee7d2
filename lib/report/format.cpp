#include "report/format.h"

#include <algorithm>
#include <iomanip>

namespace toposc::report {
namespace {

// A longer cell pushes its own row out of line, instead of widening every row.
constexpr size_t kWidestColumn = 48;

Headline packing_headline(const Report& report) {
  const int64_t waste = report.arena_bytes() - report.lower_bound_bytes;
  return {"Arena", format_bytes(report.arena_bytes()),
          waste == 0 ? "exactly its lower bound"
                     : cat(format_bytes(waste), " (", format_percent(waste, report.lower_bound_bytes),
                           ") above its lower bound")};
}

Headline sharing_headline(const Report& report) {
  const int64_t saved = std::max<int64_t>(0, report.unplanned_bytes - report.arena_bytes());
  return {"Saved", format_percent(saved, report.unplanned_bytes),
          cat("of ", format_bytes(report.unplanned_bytes), " with no sharing")};
}

Headline time_headline(const Report& report) {
  Headline time{"Time", format_seconds(report.estimated_seconds), "estimated"};
  const double extra = report.estimated_seconds - report.unconstrained_seconds;
  if (!report.concessions.empty() && extra > 0) {
    time.remark +=
        cat(", ", format_percent(extra, report.unconstrained_seconds), " more than with no budget");
  }
  if (!report.steps.empty() && report.steps.front().measured_seconds) {
    double measured = 0;
    for (const Step& step : report.steps) measured += step.measured_seconds.value_or(0);
    time.remark = cat("measured; ", time.value, " ", time.remark);
    time.value = format_seconds(measured);
  }
  return time;
}

Headline exchange_headline(const Report& report) {
  int64_t bytes = 0;
  for (const Exchange& exchange : report.exchanges) bytes += exchange.type.bytes();
  return {"Ranks", format_bytes(bytes),
          cat("all-reduced in each step, in ", counted(std::ssize(report.exchanges), "bucket"))};
}

Headline budget_headline(const Report& report) {
  const int64_t spare = report.budget_bytes - report.total_bytes;
  return {"Budget", format_bytes(report.budget_bytes),
          spare < 0 ? cat("exceeded by ", format_bytes(-spare))
                    : cat("fits, with ", format_bytes(spare), " to spare"),
          spare < 0};
}

}  // namespace

size_t next_character(std::string_view text, size_t at) {
  do {
    ++at;
  } while (at < text.size() && (text[at] & 0xC0) == 0x80);
  return at;
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) ++count;
  return count;
}

std::string elide(std::string_view text, size_t longest) {
  if (count_characters(text) <= longest) return std::string(text);
  size_t end = 0;
  for (size_t kept = 1; kept < longest; ++kept) end = next_character(text, end);
  return cat(text.substr(0, end), "…");
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string format_seconds(double seconds) {
  constexpr std::array kUnits = {"s", "ms", "µs"};
  size_t unit = 0;
  for (; seconds < 1 && unit + 1 < kUnits.size(); ++unit) seconds *= 1000;
  return cat(std::fixed, std::setprecision(seconds < 100 ? 2 : 0), seconds, " ", kUnits[unit]);
}

std::string format_percent(double part, double whole) {
  const double percent = whole > 0 ? 100 * part / whole : 0;
  return cat(std::fixed, std::setprecision(percent > 0 && percent < 1 ? 2 : 1), percent, "%");
}

std::string counted(int64_t count, std::string_view thing) {
  return cat(format_count(count), " ", thing, count == 1 ? "" : "s");
}

std::vector<std::string> settings_of(const Report& report) {
  std::vector<std::string> settings = {report.training ? "training step" : "inference", report.device};
  if (!report.exchanges.empty()) settings.emplace_back("distributed");
  if (!report.target.empty()) settings.push_back(report.target);
  if (report.device == "cpu") settings.push_back(counted(report.threads, "thread"));
  for (const auto* given : {&report.dims, &report.settings}) {
    for (const auto& [name, value] : *given) settings.push_back(cat(name, "=", value));
  }
  return settings;
}

std::vector<Headline> headlines_of(const Report& report) {
  std::vector<Headline> headlines = {packing_headline(report)};
  if (report.peak_step != kNone) {
    headlines.push_back(
        {"Peak", format_bytes(report.lower_bound_bytes),
         cat("live at step ", report.peak_step, ", ", report.label_of(report.steps[report.peak_step]))});
  }
  headlines.push_back(sharing_headline(report));
  headlines.push_back(time_headline(report));
  if (!report.exchanges.empty()) headlines.push_back(exchange_headline(report));
  if (report.budget_bytes > 0) headlines.push_back(budget_headline(report));
  return headlines;
}

std::string fate_of(const Report& report, const Step& step, const Step::Value& value) {
  if (value.block == kNone) return "fused";
  const Block& block = report.blocks[value.block];
  if (block.is_flag) return "checked";
  return cat(step.recomputed ? "recomputed, " : "", value.in_place ? "in place, " : "",
             block.space == Space::Arena ? cat("freed after step ", block.last)
                                         : cat("kept as ", kSpaceNames[static_cast<size_t>(block.space)]));
}

std::string type_of(const Report& report, const Step::Value& value) {
  if (value.block != kNone) return cat(report.blocks[value.block].type);
  const std::optional<Type>& type = report.nodes[value.node].type;
  return type ? cat(*type) : "";
}

std::string describe(const Loop& loop) {
  return cat("repeat ", counted(loop.count, "time"),
             loop.workers > 1 ? cat(", ", loop.workers, " at once") : "");
}

void Table::add(std::vector<std::string> cells, std::string_view style) {
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] = printable(cells[i]);
    const size_t width = count_characters(cells[i]);
    if (width <= kWidestColumn) widths_[i] = std::max(widths_[i], width);
  }
  rows_.push_back({std::move(cells), style});
}

void Table::add_line(const std::string& text) { rows_.push_back({{printable(text)}}); }

std::string Table::str(std::string_view indent) const {
  std::string text;
  for (const Row& row : rows_) {
    std::string line(indent);
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const std::string padding(widths_[i] - std::min(widths_[i], count_characters(row.cells[i])), ' ');
      line += alignment_[i] == 'r' ? padding + row.cells[i] : row.cells[i] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += styled(line, row.style) + '\n';
  }
  return text;
}

std::string styled(const std::string& text, std::string_view style) {
  return style.empty() ? text : cat(style, text, "\x1b[0m");
}

std::string block_table(const Report& report, const std::vector<int>& blocks, size_t count) {
  Table table("rlllll");
  int64_t other_bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Block& block = report.blocks[blocks[i]];
    if (i >= count) {
      other_bytes += block.all_bytes();
      continue;
    }
    const Node& node = report.nodes[block.node];
    const std::string_view kind = block.space == Space::Arena ? kKindNames[static_cast<size_t>(block.kind)]
                                                              : kSpaceNames[static_cast<size_t>(block.space)];
    table.add({format_bytes(block.all_bytes()), node.label, std::string(kind),
               cat(block.type, block.copies > 1 ? cat(" × ", block.copies) : ""), node.source,
               elide(node.excerpt, 60)});
  }
  if (blocks.size() > count)
    table.add({format_bytes(other_bytes), cat("in ", blocks.size() - count, " more")});
  return table.str("  ");
}

}  // namespace toposc::report
