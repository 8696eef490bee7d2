#pragma once

#include <unordered_map>

#include "tensor/program.h"

namespace toposc::tensor {

// How the statements of one block depend on each other. Statements are named by their positions.
struct Dataflow {
  struct Usage {
    std::vector<int> readers;  // Ascending, as are the writers.
    std::vector<int> writers;
    bool escapes = false;  // It is not in the arena, or something outside the block uses it.

    // One statement of the block makes all of it, and only the block uses it.
    bool is_made_once() const { return !escapes && writers.size() == 1; }
    int first() const;
    int last() const;
  };

  // `use_counts` is what `count_uses` gave for the whole program.
  Dataflow(const Program& program, const Block& block, const std::vector<int>& use_counts);

  // The bytes of the block's own values that are live at each statement.
  std::vector<int64_t> live_bytes(const Program& program) const;

  // For each of the block's own values, the most that is live while it is.
  std::unordered_map<ValueId, int64_t> peaks_seen(const Program& program) const;

  std::vector<Effects> effects;
  std::vector<std::vector<int>> predecessors;  // By any hazard: read after write, or write after either.
  std::unordered_map<ValueId, Usage> usages;
};

// For each value, the number of stages that read it plus the number that write it.
std::vector<int> count_uses(const Program& program);

// Visits each outermost scan whose body is a few stages with no loop, with that body's dataflow.
void for_each_flat_scan(Program& program,
                        const std::function<void(Statement& scan, const Dataflow& flow)>& visit);

}  // namespace toposc::tensor
