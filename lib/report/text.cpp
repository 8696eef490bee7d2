#include <algorithm>

#include "report/format.h"
#include "report/render.h"

namespace toposc::report {
namespace {

struct Styles {
  std::string_view strong, faint, accent, alarm;
};
constexpr Styles kColourStyles = {"\x1b[1m", "\x1b[2m", "\x1b[36m", "\x1b[1;31m"};

std::string repeated(std::string_view piece, int64_t times) {
  std::string text;
  for (int64_t i = 0; i < times; ++i) text += piece;
  return text;
}

// `part` of `whole` in units of 1/`scale`, rounded up so that nothing but zero vanishes.
int64_t scaled(int64_t part, int64_t whole, int64_t scale) {
  return whole > 0 ? ceil_div(part * scale, whole) : 0;
}

std::string summary_text(const Report& report, const Styles& styles) {
  constexpr int64_t kBarWidth = 24;
  constexpr size_t kConcessionsShown = 6;
  Table parts("lrrl");
  const auto exact = [](int64_t bytes) { return format_count(bytes) + " bytes"; };
  parts.add({"Total", format_bytes(report.total_bytes), exact(report.total_bytes)}, styles.strong);
  for (int space = 0; space < kSpaceCount; ++space) {
    const int64_t bytes = report.space_bytes[space];
    parts.add({cat("  ", kSpaceTitles[space]), format_bytes(bytes), exact(bytes),
               repeated("■", scaled(bytes, report.total_bytes, kBarWidth))},
              bytes == 0 ? styles.faint : "");
  }
  Table headlines("lrl");
  for (const Headline& headline : headlines_of(report)) {
    headlines.add({headline.title, headline.value, headline.remark}, headline.alarming ? styles.alarm : "");
  }
  const size_t shown = std::min(kConcessionsShown, report.concessions.size());
  for (size_t i = 0; i < shown; ++i) headlines.add_line("  " + report.concessions[i]);
  if (shown < report.concessions.size()) {
    headlines.add_line(cat("  And ", report.concessions.size() - shown, " more, which --json lists."));
  }
  return cat(styled(printable(report.name), styles.strong), ": ", printable(join(settings_of(report))),
             "\n\n", parts.str(), "\n", headlines.str(), styled(std::string(kNotCounted), styles.faint),
             "\n");
}

std::string live_curve_text(const Report& report, const Styles& styles) {
  constexpr std::array kEighths = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr int64_t kRows = 5;
  constexpr int64_t kWidest = 64;
  const int64_t steps = std::ssize(report.steps);
  const int64_t width = steps > kWidest ? kWidest : steps * std::min<int64_t>(kWidest / steps, 4);
  std::vector<int64_t> heights(width);
  for (int64_t column = 0; column < width; ++column) {
    for (int64_t i = column * steps / width; i < ceil_div((column + 1) * steps, width); ++i) {
      heights[column] =
          std::max(heights[column], scaled(report.steps[i].live_bytes, report.lower_bound_bytes, 8 * kRows));
    }
  }
  const std::string top = format_bytes(report.lower_bound_bytes);
  const std::string margin(top.size(), ' ');
  std::string text;
  for (int64_t row = kRows - 1; row >= 0; --row) {
    std::string bars;
    for (const int64_t height : heights) bars += kEighths[std::clamp<int64_t>(height - 8 * row, 0, 8)];
    bars.erase(bars.find_last_not_of(' ') + 1);
    text += cat("  ", row == kRows - 1 ? top + " ┤" : margin + " │", styled(bars, styles.accent), "\n");
  }
  return cat(text, "  ", margin, " └", repeated("─", width), " ", counted(steps, "step"), "\n");
}

void add_step_rows(Table& table, const Report& report, int index, const Styles& styles) {
  const Step& step = report.steps[index];
  bool first = true;
  for (const Step::Value& value : step.values) {
    const Node& node = report.nodes[value.node];
    const bool stored = value.block != kNone;
    const bool in_arena = stored && report.blocks[value.block].space == Space::Arena;
    const std::string_view style = index == report.peak_step ? styles.strong : "";
    table.add({first ? cat(index) : "", repeated("│ ", step.depth) + node.label, node.op,
               type_of(report, value), in_arena ? cat(report.blocks[value.block].offset) : "",
               first ? format_bytes(step.live_bytes) : "", fate_of(report, step, value)},
              stored || first ? style : styles.faint);
    first = false;
  }
}

void add_exchange_rows(Table& table, const Report& report, int step, const Styles& styles) {
  for (const Exchange& exchange : std::ranges::equal_range(report.exchanges, step, {}, &Exchange::start)) {
    const Block& block = report.blocks[exchange.buffer];
    table.add({"", "⇄ " + report.nodes[block.node].label, "all_reduce", cat(exchange.type), cat(block.offset),
               "", cat("summed over the ranks by step ", exchange.due)},
              styles.accent);
  }
}

std::string schedule_text(const Report& report, const Styles& styles) {
  Table table("rlllrrl");
  table.add({"step", "node", "op", "type", "offset", "live", "value"}, styles.strong);
  auto loop = report.loops.begin();
  for (int index = 0; index < std::ssize(report.steps); ++index) {
    add_exchange_rows(table, report, index, styles);
    const auto later = std::find_if(loop, report.loops.end(), [&](const Loop& l) { return l.first > index; });
    for (; loop != later; ++loop) {
      table.add({"", cat(repeated("│ ", report.steps[index].depth - (later - loop)), "┌ ", describe(*loop))},
                styles.accent);
    }
    add_step_rows(table, report, index, styles);
  }
  return table.str();
}

}  // namespace

std::string text(const Report& report, bool colour) {
  constexpr size_t kLargestShown = 5;
  const Styles styles = colour ? kColourStyles : Styles{};
  std::string result = summary_text(report, styles);
  const auto section = [&](const char* title, const std::string& body) {
    result += cat("\n", styled(title, styles.strong), "\n", body);
  };
  if (report.lower_bound_bytes > 0) {
    section("Live in the arena", live_curve_text(report, styles));
    section("Largest at the peak", block_table(report, report.largest_at_peak(false), kLargestShown));
  }
  if (!report.steps.empty()) result += "\n" + schedule_text(report, styles);
  return result;
}

std::string edge_list(const Report& report) {
  Table table("rllrlll");
  for (int index = 0; index < std::ssize(report.steps); ++index) {
    const Step& step = report.steps[index];
    for (const Step::Input& input : step.inputs) {
      const Block& block = report.blocks[input.block];
      const std::string_view space = kSpaceNames[static_cast<size_t>(block.space)];
      table.add({input.producer == kNone ? "-" : cat(input.producer), report.nodes[input.node].label, "->",
                 cat(index), report.label_of(step), cat(block.type), cat(space, "+", block.offset)});
    }
  }
  return table.str();
}

std::string curve_table(const Report& report) {
  Table table("rrrrr");
  table.add({"budget", "total", "arena", "estimated time", "slower by"});
  for (const CurvePoint& point : report.curve) {
    const double fastest = report.curve.front().estimated_seconds;
    table.add({cat(point.budget_bytes), format_bytes(point.total_bytes), format_bytes(point.arena_bytes),
               format_seconds(point.estimated_seconds),
               format_percent(point.estimated_seconds - fastest, fastest)});
  }
  return table.str();
}

}  // namespace toposc::report
