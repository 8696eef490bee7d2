#include "runtime/network.h"

#include <algorithm>

namespace toposc {

void Exchanger::reach(int launch) {
  for (; started_ < exchanges_.size() && exchanges_[started_].start <= launch; ++started_)
    network_.start_sum(exchanges_[started_].type, places_[started_]);
  const auto is_due = [&](const Exchange& exchange) { return exchange.due <= launch; };
  while (ended_ < started_) {
    ended_ = started_ - network_.advance();
    if (std::ranges::none_of(exchanges_.subspan(ended_, started_ - ended_), is_due)) return;
  }
}

}  // namespace toposc
