// A product on cooperative matrices. Shared memory holds each operand in 16 bits, in the direction in which
// it was fetched, since a matrix loads by rows or by columns. Subgroups take turns along both sides of the
// tile.
#include "kernels/gpu_product.h"
#include "kernels/math.h"

namespace toposc::kernels {
namespace {

using loop::MatrixRole;
using math::Number;

// What `operand` widens, under the same masks.
expr::Expr narrowed(expr::Algebra& algebra, expr::Expr operand, DType dtype) {
  const expr::Node& node = algebra[operand];
  if (!node.is(ScalarOp::Select)) return algebra.cast(operand, dtype);
  return algebra.select(node.operands[0], narrowed(algebra, node.operands[1], dtype),
                        algebra.cast(node.operands[2], dtype));
}

class MatrixProduct : public GpuProduct {
 public:
  MatrixProduct(GpuWriter& writer, const GpuTiles& tiles, int reduction, FlatAxes axes, int shared)
      : GpuProduct(writer, tiles, reduction, axes, shared),
        shape_(*tiles.matrices),
        down_(rows.size() / (rows.subgroups * shape_.rows)),
        across_(columns.size() / (columns.subgroups * shape_.columns)) {
    for (Side* side : {&rows, &columns})
      side->stored = narrowed(writer.algebra(), side->operand, shape_.dtype);
    const int subgroup_size = rows.threads * columns.threads / (rows.subgroups * columns.subgroups);
    std::tie(row_subgroup_, column_subgroup_) =
        writer.divide(writer.divide(thread(), subgroup_size).first, columns.subgroups);
    for (int i = 0; i < down_ * across_; ++i) matrices_.push_back(builder_.add_variable(kSums));
  }

  void put_row(int row, const Side& terms, std::span<const loop::Value> values) override {
    const int pitch = tiles_.pitch(rows);
    const Number place = (rows.thread * pitch) + (terms.thread * writer_.index(terms.run / 2));
    for (int slot = 0; slot < terms.registers; slot += 2) {
      store(place, rows.start + (rows.offset_of(row) * pitch) + (terms.offset_of(slot) / 2),
            builder_.pair(values[slot], values[slot + 1]));
    }
  }

 private:
  static constexpr loop::Type kSums = {DType::F32, 1, MatrixRole::Sum};

  void begin_sums() override {
    const loop::Value zero = builder_.append({.opcode = loop::Opcode::Constant, .type = kSums});
    for (const int matrix : matrices_) builder_.set(matrix, zero);
  }

  void put(const Fetched& run, Number buffer) override {
    const int pitch = tiles_.pitch(*run.side);
    const Number place = buffer + (run.line.first * pitch) + (run.number.first * kRun);
    for (int i = 0; i < run.values.size(); i += 2) {
      const loop::Value word = run.are_real[i] == run.are_real[i + 1]
                                   ? or_zero(run.are_real[i], builder_.pair(run.values[i], run.values[i + 1]))
                                   : builder_.pair(or_zero(run.are_real[i], run.values[i]),
                                                   or_zero(run.are_real[i + 1], run.values[i + 1]));
      store(place, run.side->start + (run.line.second * pitch) + (run.number.second * kRun) + (i / 2), word);
    }
  }

  // This subgroup's, from that term on.
  std::vector<loop::Value> load_matrices(MatrixRole role, Number origin, int term) const {
    const bool is_left = role == MatrixRole::Left;
    const Side& side = is_left ? rows : columns;
    const int size = is_left ? shape_.rows : shape_.columns;
    const int pitch = tiles_.pitch(side);
    const int step = side.runs_along_depth ? size * pitch : size / 2;
    const Number place = origin + ((is_left ? row_subgroup_ : column_subgroup_) * step);
    const int start = side.start + (side.runs_along_depth ? term / 2 : term * pitch);
    std::vector<loop::Value> loaded;
    for (int i = 0; i < (is_left ? down_ : across_); ++i) {
      loaded.push_back(builder_.append({.opcode = loop::Opcode::LoadMatrix,
                                        .type = {shape_.dtype, 1, role},
                                        .operands = {place.value()},
                                        .immediate = start + (i * side.subgroups * step),
                                        .memory = shared_,
                                        .pattern = {pitch, int{side.runs_along_depth != is_left}}}));
    }
    return loaded;
  }

  void multiply_slab(Number slab, Number buffer) override {
    const Number row_origin = rows.resident_terms != 0 ? slab * writer_.index(tiles_.depth / 2) : buffer;
    for (int term = 0; term < tiles_.depth; term += shape_.depth) {
      const std::vector<loop::Value> lefts = load_matrices(MatrixRole::Left, row_origin, term);
      const std::vector<loop::Value> rights = load_matrices(MatrixRole::Right, buffer, term);
      auto matrix = matrices_.begin();
      for (const loop::Value left : lefts) {
        for (const loop::Value right : rights) {
          const loop::Value before = builder_.get(*matrix);
          builder_.set(*matrix++,
                       builder_.append({loop::Opcode::MultiplyMatrices, kSums, {left, right, before}}));
        }
      }
    }
  }

  // Which thread holds which element of a matrix is the device's secret. So the sums pass through the slabs'
  // memory, a band of rows at a time.
  void end_sums() override {
    const int pitch = tiles_.sums_pitch();
    const Number matrix_place = (row_subgroup_ * (shape_.rows * pitch)) + (column_subgroup_ * shape_.columns);
    const Number own_place = (rows.thread * pitch) + (columns.thread * columns.run);
    const int rows_in_band = rows.registers / down_;
    for (int band = 0; band < down_; ++band) {
      for (int i = 0; i < across_; ++i) {
        builder_.append({.opcode = loop::Opcode::StoreMatrix,
                         .type = kSums,
                         .operands = {matrix_place.value(), builder_.get(matrices_[(band * across_) + i])},
                         .immediate = int64_t{i} * columns.subgroups * shape_.columns,
                         .memory = shared_,
                         .pattern = {pitch, 0}});
      }
      builder_.barrier();
      for (int row = 0; row < rows_in_band; ++row) {
        for (int column = 0; column < columns.registers; ++column) {
          builder_.set(
              variable_of((band * rows_in_band) + row, column),
              load(own_place, (rows.offset_of(row) * pitch) + columns.offset_of(column), DType::F32));
        }
      }
      builder_.barrier();
    }
  }

  loop::Value resident_value(int row, Number term) override {
    const int pitch = tiles_.pitch(rows);
    const auto [pair, half] = writer_.divide(term, 2);
    const Number word = writer_.number(
        load((rows.thread * pitch) + pair, rows.start + (rows.offset_of(row) * pitch), DType::U32));
    const Number value = (word >> (half.cast(DType::U32) * 16)).cast(DType::U16).bitcast(shape_.dtype);
    return math::apply(builder_, ScalarOp::Cast, DType::F32, {value.value()});
  }

  MatrixShape shape_;
  int down_;  // How many matrices a subgroup has, each way.
  int across_;
  Number row_subgroup_ = 0;
  Number column_subgroup_ = 0;
  std::vector<int> matrices_;  // Variables.
};

}  // namespace

std::unique_ptr<GpuProduct> make_matrix_product(GpuWriter& writer, const GpuTiles& tiles, int reduction,
                                                GpuProduct::FlatAxes axes, int shared) {
  return std::make_unique<MatrixProduct>(writer, tiles, reduction, axes, shared);
}

}  // namespace toposc::kernels
