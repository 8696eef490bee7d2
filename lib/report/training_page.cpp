#include "report/training_page.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "report/markup.h"

namespace toposc::report {
namespace {

std::string format_metric(double value) { return cat(std::setprecision(4), value); }

// A long series is drawn as the means of equal runs of steps, which keeps the page small.
Line line_of(const Series& series) {
  constexpr size_t kMostPoints = 500;
  constexpr double kLargestDrawn = 1e300;  // Leaves room for an axis's arithmetic.
  std::vector<Point> drawn;
  for (const auto& [step, value] : series.points) {
    if (std::abs(value) < kLargestDrawn) drawn.push_back({static_cast<double>(step), value});
  }
  const size_t run = 1 + drawn.size() / kMostPoints;
  Line line{series.name};
  for (size_t first = 0; first < drawn.size(); first += run) {
    const std::span<const Point> points =
        std::span(drawn).subspan(first, std::min(run, drawn.size() - first));
    Point& mean = line.points.emplace_back();
    for (const Point& point : points) {
      mean.x += point.x / static_cast<double>(points.size());
      mean.y += point.y / static_cast<double>(points.size());
    }
  }
  return line;
}

}  // namespace

std::string training_page(const std::string& name, std::span<const Series> series) {
  std::vector<Headline> headlines;
  std::vector<std::pair<std::string, std::vector<Line>>> panels;
  for (const Series& one : series) {
    if (one.points.empty()) continue;
    const auto [step, value] = one.points.back();
    headlines.push_back(
        {one.name, format_metric(value), cat("at step ", format_count(step)), !std::isfinite(value)});
    Line line = line_of(one);
    if (line.points.empty()) continue;
    auto panel = std::ranges::find_if(panels, [&](const auto& other) { return other.first == one.panel; });
    if (panel == panels.end()) panel = panels.insert(panel, {one.panel, {}});
    panel->second.push_back(std::move(line));
  }
  const Axis steps{"step", [](double step) { return format_count(std::llround(step)); }, 1};
  std::string charts;
  for (const auto& [title, lines] : panels)
    charts += card("", title, line_chart(lines, steps, {"", format_metric}));
  return page(name, {"training"},
              cat("<section class='card'>", headline_list(headlines), "</section>\n<div class='halves'>\n",
                  charts, "</div>\n"));
}

}  // namespace toposc::report
