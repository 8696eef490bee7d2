#pragma once

#include "expr/kernel.h"
#include "kernels/cpu_tile.h"

namespace toposc::kernels {

// While a task sweeps one panel of a large operand, fetches the next a line at a time, so that memory and
// arithmetic overlap. A panel's source is `rows` runs of consecutive elements.
class PanelPrefetcher {
 public:
  // Nothing, if the nest has no such panel or the hardware's own prefetching will do.
  static std::optional<PanelPrefetcher> plan(expr::Kernel& kernel, const expr::Nest& nest,
                                             const CpuSchedule& schedule);

  // With the tile at the block's first step along every axis.
  void start_block(loop::Builder& builder, TileEmitter& tiles, loop::Value is_last_block);
  void step(loop::Builder& builder) const;

 private:
  int memory_ = 0;
  expr::Index address_{};  // Of the operand.

  std::vector<int> reduced_;
  int64_t panel_distance_ = 0;
  int64_t block_distance_ = 0;
  int64_t rows_ = 0;
  int64_t row_stride_ = 0;
  int64_t line_ = 0;  // In elements.
  double lines_per_step_ = 0;
  int progress_ = -1;  // A variable: the lines so far, in fixed point.
  loop::Value next_ = loop::kNoValue;
};

// Asks for the lines of large tensors that the current tile's epilogue will read or write.
void prefetch_epilogue(loop::Builder& builder, expr::Kernel& kernel, const expr::Nest& nest,
                       TileEmitter& tiles);

// Asks ahead for the operand that a product broadcasts, where it is a narrow slice of a large tensor, as one
// head's keys are. The processor sees no stream in such short runs.
class RowPrefetcher {
 public:
  static std::optional<RowPrefetcher> plan(const expr::Kernel& kernel, const expr::Nest& nest,
                                           const CpuSchedule& schedule);

  // If the sum runs along the rows, asks for the next tile's.
  void start_tile(loop::Builder& builder, TileEmitter& tiles) const { ask(builder, tiles, row_length_); }
  // If it runs across them, asks for a later step's.
  void step(loop::Builder& builder, TileEmitter& tiles) const {
    ask(builder, tiles, row_length_ == 0 ? 1 : 0);
  }

 private:
  void ask(loop::Builder& builder, TileEmitter& tiles, int64_t length) const;

  int memory_ = 0;
  expr::Index address_{};
  expr::VariableSet rows_ = 0;
  // In elements.
  int64_t line_ = 0;
  int64_t row_length_ = 0;
  int64_t distance_ = 0;
};

// The vector of a matrix-vector product has often just been written by other threads. Asked for together, its
// lines take one wait instead of one each.
void prefetch_short_vector(loop::Builder& builder, const expr::Nest& nest, TileEmitter& tiles);

}  // namespace toposc::kernels
