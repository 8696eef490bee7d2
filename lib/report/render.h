// A report in each of its formats. Each gives the same bytes for the same report.
#pragma once

#include "report/report.h"

namespace toposc::report {

// The summary, a curve of live memory and the schedule. `colour` adds ANSI sequences.
std::string text(const Report& report, bool colour);
// A line for each value that a step reads.
std::string edge_list(const Report& report);
// The report's curve of memory against time.
std::string curve_table(const Report& report);

std::string json(const Report& report);
// The steps on a time line, for Perfetto or chrome://tracing: as measured if they were, else as estimated.
std::string chrome_trace(const Report& report);

enum class DotView : uint8_t { Written, Compiled };
std::string dot(const Report& report, DotView view);

// One page that loads nothing.
std::string html(const Report& report);

}  // namespace toposc::report
