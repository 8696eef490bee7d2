// Contractions: a workgroup takes one tile of the result.
#include "kernels/gpu_product.h"

namespace toposc::kernels {

void write_tiles(const GpuWork& work, const GpuTiles& tiles, int shared) {
  enum FlatAxis : uint8_t { kRow, kColumn, kTerm, kBatch };
  using Kind = expr::Axis::Kind;
  GpuWriter writer(work.builder, work.algebra, work.nest,
                   {tiles.rows.axes, tiles.columns.axes, work.nest.variables_of(Kind::Reduced),
                    work.nest.variables_of(Kind::Parallel) & ~tiles.rows.axes & ~tiles.columns.axes});
  const auto product = make_product(writer, tiles, 0, {kRow, kColumn, kTerm}, shared);
  writer.move(kBatch,
              product->take_tile(product->rows, product->take_tile(product->columns, work.workgroup)));
  product->multiply(writer.index(0), writer.extent(kTerm));
  for (int row = 0; row < tiles.rows.registers; ++row) {
    const math::Number is_real_row = product->move_to(product->rows, row);
    std::vector<GpuWriter::Pending> pending;
    for (int column = 0; column < tiles.columns.registers; ++column) {
      const loop::Value sum = product->sum(row, column);
      pending.push_back(
          writer.evaluate_stores({&sum, 1}, is_real_row & product->move_to(product->columns, column)));
    }
    writer.commit(pending);
  }
}

}  // namespace toposc::kernels
