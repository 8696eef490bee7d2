#include "report/markup.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "page_assets.h"

namespace toposc::report {
namespace {

// An axis from one round number to another. Positions are percentages, so that text keeps its size.
class Scale {
 public:
  Scale(double least, double most, double least_step) {
    double span = most - least;
    if (span <= 1e-9 * std::abs(most)) span = most != 0 ? std::abs(most) : 1;
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double factor : {10, 5, 2, 1}) {
      if (factor * power >= span / 5) step_ = std::max(factor * power, least_step);
    }
    first_ = std::floor(least / step_) * step_;
    intervals_ = std::max(1, static_cast<int>(std::ceil((most - first_) / step_)));
  }

  int intervals() const { return intervals_; }
  double tick(int index) const { return first_ + index * step_; }
  double percent(double value) const { return 100 * (value - first_) / (intervals_ * step_); }

 private:
  double first_ = 0;
  double step_ = 1;
  int intervals_ = 1;
};

Scale scale_of(const std::vector<Line>& lines, double Point::* coordinate, const Axis& axis) {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      least = std::min(least, point.*coordinate);
      most = std::max(most, point.*coordinate);
    }
  }
  return {least, most, axis.least_step};
}

void draw_grid(std::ostream& out, const Scale& x, const Scale& y, const Axis& x_axis, const Axis& y_axis) {
  for (int i = 0; i <= y.intervals(); ++i) {
    const double at = 100 - y.percent(y.tick(i));
    out << "<line x2='100%' y1='" << at << "%' y2='" << at << "%'/><text x='-8' dy='4' text-anchor='end' y='"
        << at << "%'>" << y_axis.format(y.tick(i)) << "</text>";
  }
  for (int i = 0; i <= x.intervals(); ++i) {
    out << "<text y='100%' dy='18' text-anchor='middle' x='" << x.percent(x.tick(i)) << "%'>"
        << x_axis.format(x.tick(i)) << "</text>";
  }
  out << "<text x='50%' y='100%' dy='36' text-anchor='middle'>" << x_axis.title << "</text><text y='-10'>"
      << y_axis.title << "</text>";
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += cat("&#", int{c}, ";");
    }
  }
  return escaped;
}

std::string page(const std::string& title, const std::vector<std::string>& settings,
                 const std::string& body) {
  std::string chips;
  for (const std::string& setting : settings) chips += cat("<li>", escape_html(setting), "</li>");
  return cat(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>)",
             escape_html(title), " · toposc</title>\n<style>\n", kPageStyle, "</style>\n<body>\n<header><h1>",
             escape_html(title), "</h1><ul class='chips'>", chips, "</ul></header>\n", body,
             "</body>\n</html>\n");
}

std::string card(std::string_view id, std::string_view heading, const std::string& body) {
  return cat("<section class='card'", id.empty() ? "" : cat(" id='", id, "'"), "><h2>", escape_html(heading),
             "</h2>\n", body, "</section>\n");
}

std::string headline_list(const std::vector<Headline>& headlines) {
  std::string items;
  for (const Headline& headline : headlines) {
    items += cat("<div", headline.alarming ? " class='alarming'" : "", "><dt>", escape_html(headline.title),
                 "</dt><dd><b>", escape_html(headline.value), "</b>", escape_html(headline.remark),
                 "</dd></div>\n");
  }
  return cat("<dl class='headlines'>\n", items, "</dl>\n");
}

std::string line_chart(const std::vector<Line>& lines, const Axis& x_axis, const Axis& y_axis) {
  constexpr size_t kMostDots = 40;
  constexpr size_t kColours = 5;
  const Scale x = scale_of(lines, &Point::x, x_axis);
  const Scale y = scale_of(lines, &Point::y, y_axis);
  std::ostringstream out;
  std::string legend;
  out << std::fixed << std::setprecision(2)
      << "<div class='line-chart'><svg role='img' aria-label='line chart'>";
  draw_grid(out, x, y, x_axis, y_axis);
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string colour = cat("series-", i % kColours);
    if (lines.size() > 1) legend += cat("<li class='", colour, "'>", escape_html(lines[i].name), "</li>");
    out << "<g class='" << colour
        << "'><svg viewBox='0 0 100 100' preserveAspectRatio='none'><polyline points='";
    for (const Point& point : lines[i].points)
      out << x.percent(point.x) << ',' << 100 - y.percent(point.y) << ' ';
    out << "'/></svg>";
    for (size_t k = 0; lines[i].points.size() <= kMostDots && k < lines[i].points.size(); ++k) {
      const Point& point = lines[i].points[k];
      out << "<circle r='4' cx='" << x.percent(point.x) << "%' cy='" << 100 - y.percent(point.y)
          << "%'><title>" << x_axis.format(point.x) << ": " << y_axis.format(point.y) << "</title></circle>";
    }
    out << "</g>";
  }
  return cat("<ul class='legend'>", legend, "</ul>", out.str(), "</svg></div>\n");
}

}  // namespace toposc::report
