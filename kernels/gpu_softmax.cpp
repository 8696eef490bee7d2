// A softmax between two products, in one pass over the keys. Each row keeps the peak of its scores so far,
// and when a block of keys raises that, scales its sums down to match. No score leaves the workgroup.
#include <array>

#include "kernels/gpu_product.h"
#include "kernels/math.h"

namespace toposc::kernels {
namespace {

using math::Number;

class SoftmaxWriter {
 public:
  SoftmaxWriter(const GpuWork& work, const GpuSoftmax& softmax, int shared)
      : builder_(work.builder),
        writer_(builder_, work.algebra, work.nest,
                {softmax.scores.rows.axes, softmax.mixture.columns.axes, softmax.scores.columns.axes,
                 work.nest.variables_of(expr::Axis::Kind::Parallel) & ~softmax.scores.rows.axes &
                     ~softmax.mixture.columns.axes}),
        scores_(make_product(writer_, softmax.scores, expr::kProducts, {kRow, kKey, kDepth}, shared)),
        mixture_(make_product(writer_, softmax.mixture, expr::kMixture, {kRow, kColumn, kKey}, shared)) {
    writer_.move(kBatch,
                 mixture_->take_tile(mixture_->rows, mixture_->take_tile(mixture_->columns, work.workgroup)));
    scores_->rows.tile = mixture_->rows.tile;
    mixture_->rows.start = softmax.weights_start();
  }

  void write() {
    for (int row = 0; row < scores_->rows.registers; ++row) {
      peaks_.push_back(variable(-HUGE_VAL));
      totals_.push_back(variable(0));
      std::vector<int>& sums = sums_.emplace_back();
      for (int column = 0; column < mixture_->columns.registers; ++column) sums.push_back(variable(0));
    }
    const int block = scores_->columns.size();
    const Number blocks = writer_.divide(visible_keys() + (block - 1), block).first;
    builder_.repeat(builder_.index(0), blocks.value(), [&](loop::Value counter) {
      scores_->columns.tile = writer_.number(counter);
      scores_->multiply(writer_.index(0), writer_.extent(kDepth));
      std::vector<Number> shrinks;
      for (int row = 0; row < scores_->rows.registers; ++row) shrinks.push_back(weigh(row));
      mixture_->multiply(scores_->columns.tile, block);
      for (int row = 0; row < scores_->rows.registers; ++row) mix(row, shrinks[row]);
    });
    for (int row = 0; row < scores_->rows.registers; ++row) store_results(row);
  }

 private:
  enum FlatAxis : uint8_t { kRow, kColumn, kKey, kBatch, kDepth };

  int variable(double initial) {
    const int id = builder_.add_variable({DType::F32});
    builder_.set(id, builder_.constant(Scalar::real(DType::F32, initial)));
    return id;
  }
  Number get(int variable) { return writer_.number(builder_.get(variable)); }
  ScalarOp mixing_op() { return writer_.algebra()[writer_.nest().reductions[expr::kMixture].body].op; }
  Number exponential(Number x) {
    return writer_.number(math::apply(builder_, ScalarOp::Exp, x.dtype(), {x.value()}));
  }

  Number across_row(ScalarOp op, Number part) {
    for (int distance = 1; distance < scores_->columns.threads; distance *= 2)
      part = Number::apply(op, {part, writer_.number(builder_.exchange(part.value(), distance))});
    return part;
  }

  // The condition of a mask that hides each row's keys from some point on, if those may be left out.
  std::optional<expr::Index> mask_of_later_keys() {
    const expr::Algebra& algebra = writer_.algebra();
    const std::vector<expr::Reduction>& parts = writer_.nest().reductions;
    const expr::Node& score = algebra[parts[expr::kPeak].body];
    if (mixing_op() != ScalarOp::Scale || !score.is(ScalarOp::Select)) return std::nullopt;
    const expr::Node& mask = algebra[score.operands[0]];
    const expr::Node& hidden = algebra[score.operands[2]];
    if (mask.kind != expr::Node::Kind::NonNegative || algebra.stride(mask.indices[0], kKey) != -1 ||
        hidden.kind != expr::Node::Kind::Literal || hidden.literal().as_real() != -HUGE_VAL)
      return std::nullopt;
    return mask.indices[0];
  }

  // The most that any row of the tile sees. Every thread finds the same, as the barriers need.
  Number visible_keys() {
    const Number all = writer_.index(writer_.extent(kKey));
    const std::optional<expr::Index> mask = mask_of_later_keys();
    if (!mask) return all;
    const int most = builder_.add_variable({builder_.index_dtype()});
    builder_.set(most, builder_.index(0));
    writer_.move(kKey, writer_.index(0));
    builder_.repeat(scores_->rows.size(), [&](loop::Value row) {
      writer_.move(kRow, (scores_->rows.tile * scores_->rows.size()) + writer_.number(row),
                   scores_->rows.size());
      builder_.set(most, at_least(get(most), writer_.emit(*mask) + 1).value());
    });
    return at_most(get(most), all);
  }

  // Turns this thread's products for one row into weights in shared memory. Gives the factor by which its
  // earlier sums shrink.
  Number weigh(int row) {
    const GpuProduct::Side& rows = mixture_->rows;
    const GpuProduct::Side& keys = scores_->columns;
    const expr::Expr score = writer_.nest().reductions[expr::kPeak].body;
    scores_->move_to(rows, row);
    const Number old_peak = get(peaks_[row]);
    Number peak = old_peak;
    std::vector<Number> scores;
    for (int key = 0; key < keys.registers; ++key) {
      const Number is_real = scores_->move_to(keys, key);
      const loop::Value products = scores_->sum(row, key);
      scores.push_back(select(is_real, writer_.emit(score, {&products, 1}), -HUGE_VAL));
      peak = Number::apply(ScalarOp::Max, {peak, scores.back()});
    }
    peak = across_row(ScalarOp::Max, peak);
    const Number shift = select(equal(peak, -HUGE_VAL), 0, peak);
    const Number shrink = exponential(old_peak - shift);
    Number total = get(totals_[row]) * shrink;
    std::vector<loop::Value> weights;
    for (const Number each : scores) {
      std::array<loop::Value, expr::kWeight + 1> parts{};
      parts[expr::kWeight] = exponential(each - shift).value();
      total = total + writer_.number(parts[expr::kWeight]);
      weights.push_back(writer_.emit(rows.stored, parts).value());
    }
    mixture_->put_row(row, keys, weights);
    builder_.set(peaks_[row], peak.value());
    builder_.set(totals_[row], total.value());
    return shrink;
  }

  void mix(int row, Number shrink) {
    for (int column = 0; column < mixture_->columns.registers; ++column) {
      const int sum = sums_[row][column];
      const loop::Value kept =
          math::apply(builder_, mixing_op(), DType::F32, {shrink.value(), builder_.get(sum)});
      builder_.set(sum, builder_.add(kept, mixture_->sum(row, column)));
    }
  }

  void store_results(int row) {
    std::array<loop::Value, expr::kTotal + 1> parts{};
    parts[expr::kPeak] = builder_.get(peaks_[row]);
    parts[expr::kTotal] = across_row(ScalarOp::Add, get(totals_[row])).value();
    const Number is_real_row = mixture_->move_to(mixture_->rows, row);
    std::vector<GpuWriter::Pending> pending;
    for (int column = 0; column < mixture_->columns.registers; ++column) {
      parts[expr::kMixture] = builder_.get(sums_[row][column]);
      pending.push_back(
          writer_.evaluate_stores(parts, is_real_row & mixture_->move_to(mixture_->columns, column)));
    }
    writer_.commit(pending);
  }

  loop::Builder& builder_;
  GpuWriter writer_;
  std::unique_ptr<GpuProduct> scores_;
  std::unique_ptr<GpuProduct> mixture_;
  // Variables, by row. The threads of a row agree on its peak, and each holds a part of its total.
  std::vector<int> peaks_;
  std::vector<int> totals_;
  std::vector<std::vector<int>> sums_;
};

}  // namespace

void write_softmax(const GpuWork& work, const GpuSoftmax& softmax, int shared) {
  SoftmaxWriter(work, softmax, shared).write();
}

}  // namespace toposc::kernels
