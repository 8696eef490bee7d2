// A workgroup's tile of a product. It evaluates slabs of both operands, whatever expressions they are, into
// shared memory, and multiplies them there. Each of its threads ends with a small block of the sums.
#pragma once

#include <memory>

#include "kernels/gpu_writer.h"

namespace toposc::kernels {

class GpuProduct {
 public:
  struct Side : GpuTiles::Side {
    int offset_of(int slot) const { return (slot / run * run * threads) + (slot % run); }

    int axis = 0;         // A flat one.
    int start = 0;        // In shared memory.
    expr::Expr stored{};  // The operand as shared memory holds it.
    math::Number tile = 0;
    math::Number thread = 0;
  };
  struct FlatAxes {
    int rows = 0;
    int columns = 0;
    int terms = 0;
  };

  GpuProduct(GpuWriter& writer, const GpuTiles& tiles, int reduction, FlatAxes axes, int shared);
  virtual ~GpuProduct() = default;

  // Places the side's tile by the lowest digit of a workgroup's number, and gives the other digits.
  math::Number take_tile(Side& side, math::Number workgroup) const;
  // Moves the side's axis to one of this thread's registers, and says whether that is within the axis.
  math::Number move_to(const Side& side, int slot) const;

  // Sums the products of one block of `count` terms. Terms past the end of their axis count as zeros.
  void multiply(math::Number block, int64_t count);
  loop::Value sum(int row, int column) const { return builder_.get(variable_of(row, column)); }

  // For resident rows: stores one of this thread's, at the terms that it has as registers of `terms`.
  virtual void put_row(int row, const Side& terms, std::span<const loop::Value> values) = 0;

  Side rows;
  Side columns;

 protected:
  // Neighbouring elements of an operand, on their way to shared memory.
  struct Fetched {
    const Side* side = nullptr;
    // Which line of the slab they are in, and which run of that line: each a part that differs between
    // threads, and a constant.
    std::pair<math::Number, int> line = {0, 0};
    std::pair<math::Number, int> number = {0, 0};
    std::vector<loop::Value> values;
    std::vector<loop::Value> are_real;
    math::Number is_due = 0;
  };

  virtual void begin_sums() = 0;
  virtual void put(const Fetched& run, math::Number buffer) = 0;
  virtual void multiply_slab(math::Number slab, math::Number buffer) = 0;
  virtual void end_sums() {}
  virtual loop::Value resident_value(int row, math::Number term) = 0;

  math::Number thread() const { return writer_.number(builder_.thread()); }
  int variable_of(int row, int column) const { return sums_[(row * columns.registers) + column]; }
  void clear_sums() const;
  void add_products(std::span<const loop::Value> row_values, std::span<const loop::Value> column_values,
                    bool is_hopeful) const;
  loop::Value or_zero(loop::Value is_real, loop::Value value) const;
  // Of shared memory, which may hold a value as its bits.
  loop::Value load(math::Number place, int offset, DType dtype) const;
  void store(math::Number place, int offset, loop::Value value) const;

  GpuWriter& writer_;
  loop::Builder& builder_;
  const GpuTiles& tiles_;
  int shared_;

 private:
  void place_threads();
  std::vector<Fetched> fetch(math::Number slab, int64_t block);
  void fetch(const Side& side, math::Number slab, int64_t block, std::vector<Fetched>& fetched);
  void put_all(std::span<const Fetched> fetched, math::Number buffer);
  void redo_without_zeros(math::Number block, int64_t count);

  const expr::Reduction& reduction_;
  int term_axis_;
  std::vector<int> sums_;
};

std::unique_ptr<GpuProduct> make_product(GpuWriter& writer, const GpuTiles& tiles, int reduction,
                                         GpuProduct::FlatAxes axes, int shared);
std::unique_ptr<GpuProduct> make_matrix_product(GpuWriter& writer, const GpuTiles& tiles, int reduction,
                                                GpuProduct::FlatAxes axes, int shared);

}  // namespace toposc::kernels
