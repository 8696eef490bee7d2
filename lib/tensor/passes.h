// The passes of the tensor level, in the order that the driver runs them.
#pragma once

#include "tensor/machine.h"
#include "tensor/program.h"

namespace toposc::tensor {

// A stage for each primitive that computes. Views become index maps, equal stages become one, and what
// depends only on fixed weights becomes a weight. Outputs and updates are copies at the end of a block.
Program lower(const Graph& graph);

// Puts elementwise stages into the expressions that read them, where that repeats little work.
void inline_maps(Program& program, const Machine& machine);

// Makes the updates at the end of each block act as if all happened at once, and lets a scatter whose
// result is the next value of its own table work in place.
void sequence_updates(Program& program);

// Joins an elementwise stage to the one that produces its operand, and sibling reductions to each other.
void merge_stages(Program& program);

// Makes one stage of a product, the softmax of its results and the product of that with values, if the
// machine takes it and nothing else reads the scores.
void fuse_softmax(Program& program, const Machine& machine);

// Runs what frees memory early, and what only takes memory late.
void order_for_memory(Program& program);

// Rewrites 3x3 convolutions by fixed weights to take fewer multiplications, where that is much faster. Their
// weights grow, by at most so many bytes in all.
void use_winograd(Program& program, const Machine& machine, int64_t extra_weight_bytes);

// How hard to try for memory: a byte near the peak is worth `byte_price` seconds. Recomputing stops at the
// target, and tiling reaches it at any price.
struct MemoryGoal {
  int64_t target_bytes = 0;  // 0: none.
  double byte_price = 0;
  double left_by_inner_tiles = 1;  // A guess, of the memory of a tile's own values.
};

// A program's memory, before any is traded.
struct Outline {
  int64_t peak_bytes = 0;     // Of the arena's values that are live at once.
  int64_t outside_bytes = 0;  // Of the other values, before any padding.
  // What a byte is worth when no budget is given: a small part of the time that the program spends on one.
  double fair_byte_price = 0;
  bool has_gradients = false;
};
Outline outline_of(const Program& program, const Machine& machine);

// Computes values again instead of keeping them through the peak.
void recompute(Program& program, const Machine& machine, const MemoryGoal& goal);

// Wraps runs of stages in loops over tiles of a shared axis, so that the values between them shrink to a
// tile.
void tile_chains(Program& program, const Machine& machine, const MemoryGoal& goal);

// Gives each thread its own rows of a scan, where no row needs another.
void share_scans(Program& program, const Machine& machine);

// Reshapes the gates and the state of the other scans, so that tiles of hidden units can be chains.
void align_scans(Program& program, const Machine& machine);

// Cuts long reductions in two stages, for parallelism and for accuracy.
void split_reductions(Program& program, const Machine& machine);

// Limits the axes of stages in loops to the part that a mask does not hide.
void skip_masked_work(Program& program);

// Gives every value a layout, and every stage a loop order. State keeps the layout that it was first given.
void choose_layouts(Program& program, const Machine& machine);

}  // namespace toposc::tensor
