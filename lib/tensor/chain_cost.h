#pragma once

#include "tensor/chain.h"
#include "tensor/passes.h"

namespace toposc::tensor {

struct Tiling {
  int64_t size = 0;  // Out of Chain::extent.
  // Threads take whole tiles; otherwise tiles run in turn, and threads share each stage.
  bool is_parallel = false;
  double gain = 0;   // In seconds, memory included at its price.
  int64_t room = 0;  // What the target leaves for each worker's own values.
};

// Weighs what tiles gain (values that stay in cache, fewer barriers, less memory) against what they cost
// (operands that are read again for every tile, narrower register tiles, idle threads).
class ChainCost {
 public:
  ChainCost(const Program& program, const Block& block, const Dataflow& flow, const ChainFinder& finder,
            const Machine& machine, const MemoryGoal& goal, int threads);

  // The best tiling of the chain if it were cut after each of its links.
  std::vector<Tiling> best_tilings(const Chain& chain) const;

 private:
  struct Figures;
  Figures figures_of(const Chain& chain, int position) const;

  void add_sharing(const Chain& chain, int position, Figures& figures) const;
  void add_memory(const Chain& chain, std::vector<Figures>& figures) const;
  double penalty(double live_bytes) const;

  std::vector<int64_t> tile_sizes(int64_t extent) const;
  void try_tiling(const std::vector<Figures>& figures, int64_t extent, Tiling tiling,
                  std::vector<Tiling>& best) const;

  const Program& program_;
  const Block& block_;
  const Dataflow& flow_;
  const ChainFinder& finder_;
  const Machine& machine_;
  MemoryGoal goal_;
  int threads_;
  std::vector<double> seconds_;         // By statement, on one thread.
  std::vector<double> written_before_;  // By statement: the bytes that those before it write.
  std::vector<int64_t> live_;
  mutable std::unordered_map<int64_t, std::vector<int64_t>> tile_sizes_;  // By extent.
  std::unordered_map<ValueId, double> weighed_bytes_;
};

}  // namespace toposc::tensor
