// A workgroup's tile of a product. It evaluates slabs of both operands, whatever expressions they are, into
// shared memory, and each of its threads sums a small block of their products in registers.
#pragma once

#include "kernels/gpu_writer.h"

namespace toposc::kernels {

class GpuProduct {
 public:
  struct Side : GpuTiles::Side {
    // A thread's registers come in runs of up to four neighbours, which it reads from shared memory at once.
    int run() const { return std::min(registers, 4); }
    int offset_of(int slot) const { return (slot / run() * run() * threads) + (slot % run()); }

    int axis = 0;              // A flat one.
    int start = 0;             // In shared memory.
    bool is_resident = false;  // The caller puts all of its terms there.
    math::Number first = 0;    // The tile's, along the axis.
    math::Number thread = 0;
  };
  struct FlatAxes {
    int rows = 0;
    int columns = 0;
    int terms = 0;
  };

  GpuProduct(GpuWriter& writer, const GpuTiles& tiles, int reduction, FlatAxes axes, int shared);

  // Places the side's tile by the lowest digit of a workgroup's number, and gives the other digits.
  math::Number take_tile(Side& side, math::Number workgroup) const;
  // Moves the side's axis to one of this thread's registers, and says whether that is within the axis.
  math::Number move_to(const Side& side, int slot) const;
  // The variable that holds one of this thread's sums.
  int total(int row, int column) const { return totals_[(row * columns.registers) + column]; }

  void clear() const;
  // `first_term` is a multiple of `count`, or 0. Terms past the end of their axis count as zeros.
  void add_terms(math::Number first_term, int64_t count);

  Side rows;
  Side columns;

 private:
  struct Fetched {
    math::Number place;
    math::Number value;
    math::Number is_due;
  };

  math::Number thread() const { return writer_.number(builder_.thread()); }
  void fetch(const Side& side, math::Number first_term, int64_t block, std::vector<Fetched>& fetched);
  std::vector<loop::Value> read(const Side& side, math::Number slab, math::Number term) const;
  void multiply(math::Number slab, math::Number term) const;

  GpuWriter& writer_;
  loop::Builder& builder_;
  const expr::Reduction& reduction_;
  int term_axis_;
  int depth_;
  int unrolled_;
  int shared_;
  std::vector<int> totals_;
};

}  // namespace toposc::kernels
