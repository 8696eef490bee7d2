#include "frontend/order.h"

#include <algorithm>

namespace toposc::frontend {
namespace {

struct Visit {
  int item = 0;
  size_t needs_seen = 0;
};

[[noreturn]] void fail_on_cycle(const JsonDocument& document, const std::vector<Dependent>& items,
                                const std::vector<Visit>& path, int repeated) {
  constexpr int kMostShown = 8;
  const auto start = std::ranges::find(path, repeated, &Visit::item);
  std::string cycle;
  for (auto visit = start; visit != path.end() && visit - start <= kMostShown; ++visit) {
    cycle += cat(visit - start < kMostShown ? items[visit->item].name : "...", " -> ");
  }
  const Dependent& first = items[repeated];
  document.fail_at(first.position, cat("'", first.name, "' depends on itself: ", cycle, first.name));
}

}  // namespace

std::vector<int> dependency_order(const JsonDocument& document, const std::vector<Dependent>& items) {
  enum class Mark : uint8_t { New, Open, Done };
  std::vector<Mark> marks(items.size());
  std::vector<int> order;
  std::vector<Visit> path;
  const auto enter = [&](int item) {
    if (marks[item] == Mark::Open) fail_on_cycle(document, items, path, item);
    if (marks[item] == Mark::Done) return;
    marks[item] = Mark::Open;
    path.push_back({item});
  };
  for (int root = 0; root < std::ssize(items); ++root) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.needs_seen < items[visit.item].needs.size()) {
        enter(items[visit.item].needs[visit.needs_seen++]);
        continue;
      }
      marks[visit.item] = Mark::Done;
      order.push_back(visit.item);
      path.pop_back();
    }
  }
  return order;
}

}  // namespace toposc::frontend
