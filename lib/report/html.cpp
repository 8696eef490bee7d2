// The parts of the plan's page that need no script. The script, in page/, draws the rest from the JSON
// report.
#include <iomanip>

#include "page_assets.h"
#include "report/markup.h"
#include "report/render.h"

namespace toposc::report {
namespace {

std::string concession_list(const Report& report) {
  if (report.concessions.empty()) return "";
  std::string items;
  for (const std::string& sentence : report.concessions) items += cat("<li>", escape_html(sentence), "</li>");
  return cat("<details class='concessions'><summary>", counted(std::ssize(report.concessions), "change"),
             " to fit the budget</summary><ul>", items, "</ul></details>");
}

std::string summary_card(const Report& report) {
  std::string bar;
  std::string legend;
  for (int space = 0; space < kSpaceCount; ++space) {
    const int64_t bytes = report.space_bytes[space];
    if (bytes == 0) continue;
    const std::string share = format_percent(bytes, report.total_bytes);
    bar += cat("<i class='", kSpaceNames[space], "' style='width:", share, "'></i>");
    legend += cat("<li class='", kSpaceNames[space], "' title='", counted(bytes, "byte"), ", ", share, "'>",
                  kSpaceTitles[space], " <b>", format_bytes(bytes), "</b></li>");
  }
  return cat("<section class='card' id='summary'><div class='total'><p><b>", format_bytes(report.total_bytes),
             "</b> ", counted(report.total_bytes, "byte"), " in all</p><div class='parts'>", bar,
             "</div><ul class='legend'>", legend, "</ul></div>\n", headline_list(headlines_of(report)),
             concession_list(report), "</section>\n");
}

std::string table_row(const std::vector<std::string>& cells, std::string_view tag = "td") {
  std::string row = "<tr>";
  for (const std::string& cell : cells) row += cat("<", tag, ">", escape_html(cell));
  return row + "\n";
}

std::string plain_peak(const Report& report) {
  std::string rows = table_row({"Size", "Tensor", "Type", "Source", ""}, "th");
  for (const int index : report.largest_at_peak(false)) {
    const Block& block = report.blocks[index];
    const Node& node = report.nodes[block.node];
    rows +=
        table_row({format_bytes(block.all_bytes()), node.label, cat(block.type), node.source, node.excerpt});
  }
  return card("", "Live at the peak", cat("<table>", rows, "</table>"));
}

std::string plain_schedule(const Report& report) {
  std::string rows = table_row({"Step", "Runs", "Live", "Node", "Op", "Type", "Value"}, "th");
  for (size_t index = 0; index < report.steps.size(); ++index) {
    const Step& step = report.steps[index];
    std::vector<std::string> lead = {cat(index), cat(step.repeats), format_bytes(step.live_bytes)};
    for (const Step::Value& value : step.values) {
      const Node& node = report.nodes[value.node];
      rows += table_row({lead[0], lead[1], lead[2], node.label, node.op, type_of(report, value),
                         fate_of(report, step, value)});
      lead.assign(lead.size(), "");
    }
  }
  return card("", "Schedule", cat("<table>", rows, "</table>"));
}

std::string curve_card(const Report& report) {
  if (report.curve.empty())
    return card("curve", "Memory against time", "<p class='note'>Plan with --curve to see it.</p>");
  const CurvePoint& fastest = report.curve.front();
  const CurvePoint& smallest = report.curve.back();
  if (report.curve.size() == 1) {
    return card("curve", "Memory against time",
                "<p class='note'>The fastest plan is also the smallest that was found.</p>");
  }
  const bool mebibytes = fastest.total_bytes >= (1 << 20);
  const auto point_of = [&](int64_t bytes, double seconds) {
    return Point{static_cast<double>(bytes) / (mebibytes ? 1 << 20 : 1 << 10), seconds};
  };
  std::vector<Line> lines = {{"plans under other budgets"},
                             {"this plan", {point_of(report.total_bytes, report.estimated_seconds)}}};
  for (auto point = report.curve.rbegin(); point != report.curve.rend(); ++point) {
    lines.front().points.push_back(point_of(point->total_bytes, point->estimated_seconds));
  }
  const Axis total{mebibytes ? "total, MiB" : "total, KiB",
                   [](double x) { return cat(std::setprecision(6), x); }};
  return card(
      "curve", "Memory against time",
      cat(line_chart(lines, total, {"estimated time", format_seconds}),
          "<p class='note'>The smallest, --budget ", smallest.total_bytes, ", takes ",
          format_percent(smallest.estimated_seconds - fastest.estimated_seconds, fastest.estimated_seconds),
          " longer than the fastest.</p>"));
}

// No "<" may appear in a script element, where "</script>" or "<!--" would end or derail it.
std::string embedded_json(const Report& report) {
  std::string text;
  for (const char c : json(report)) text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return cat("<script type='application/json' id='report'>", text, "</script>\n");
}

constexpr const char* kScriptedCards = R"(<div class="split scripted">
<section class="card" id="charts">
  <div class="heading"><h2>Live memory</h2><ul class="legend" id="kinds"></ul></div>
  <canvas id="live-chart" tabindex="0" role="img" aria-label="Bytes live at each step"></canvas>
  <div class="heading"><h2>Arena map</h2><span class="note">Click a step, or drag to zoom.</span>
    <div class="buttons"><button id="zoom-in" aria-label="Zoom in">+</button><button id="zoom-out"
      aria-label="Zoom out">−</button><button id="zoom-reset">Fit</button></div></div>
  <canvas id="arena-map" tabindex="0" role="img" aria-label="Offset of each buffer against step"></canvas>
</section>
<section class="card side">
  <div class="heading"><h2 id="live-title"></h2><div class="buttons"><button id="to-peak">Peak</button></div></div>
  <div class="scroll" id="live-list"></div>
</section>
<section class="card">
  <div class="heading"><h2>Schedule</h2><span class="note" id="matches"></span>
    <input id="search" type="search" placeholder="Search nodes and ops" aria-label="Search the schedule"></div>
  <div id="schedule" role="table"><div id="columns" role="row"></div><div id="rows" role="rowgroup"></div></div>
</section>
<section class="card side"><h2 id="step-title"></h2><div class="scroll" id="step-details"></div></section>
</div>
<div id="tooltip" hidden></div>
)";

constexpr const char* kScopesCard = R"(<section class="card scripted"><h2>By function call and layer</h2>
<div id="scopes"></div></section>
)";

}  // namespace

std::string html(const Report& report) {
  return page(
      report.name, settings_of(report),
      cat(summary_card(report), "<noscript><style>.scripted { display: none }</style>\n", plain_peak(report),
          plain_schedule(report), "</noscript>\n", kScriptedCards, "<div class='split'>\n", kScopesCard,
          curve_card(report), "</div>\n<footer class='note'>", kNotCounted, "</footer>\n",
          embedded_json(report), "<script>\n", kPageScript, "</script>\n"));
}

}  // namespace toposc::report
