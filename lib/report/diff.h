// Compares the memory of two plans, through their JSON reports.
#pragma once

#include "io/json.h"
#include "report/report.h"

namespace toposc::report {

struct Footprint {
  std::map<std::string, std::string> options;
  int64_t total_bytes = 0;
  std::array<int64_t, kSpaceCount> space_bytes{};
  // By name and kind. In the arena a name counts for its largest tensor, since most are never live at once.
  std::map<std::pair<std::string, std::string>, int64_t> tensors;
};

bool is_report(const JsonDocument& document);
Footprint footprint_of(const JsonDocument& report);

enum class DiffFormat : uint8_t { Text, Markdown };
std::string diff(const Footprint& before, const Footprint& after, DiffFormat format);

// "+1.50 MiB (+12.5%)".
std::string describe_change(int64_t before, int64_t after);

}  // namespace toposc::report
