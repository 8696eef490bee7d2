// What the plan's page and the training page are both made of.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "report/format.h"

namespace toposc::report {

// Safe as an element's text and as a quoted attribute.
std::string escape_html(std::string_view text);

// A whole page, with its style, and a policy that lets it load nothing.
std::string page(const std::string& title, const std::vector<std::string>& settings, const std::string& body);
std::string card(std::string_view id, std::string_view heading, const std::string& body);
std::string headline_list(const std::vector<Headline>& headlines);

struct Point {
  double x = 0;
  double y = 0;
};

struct Line {
  std::string name;
  std::vector<Point> points;  // Finite, in order of x.
};

struct Axis {
  std::string title;
  std::function<std::string(double)> format;
  double least_step = 0;  // Between ticks.
};

// Inline SVG, which needs no script. At least one line has a point.
std::string line_chart(const std::vector<Line>& lines, const Axis& x_axis, const Axis& y_axis);

}  // namespace toposc::report
