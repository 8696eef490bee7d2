// Looks for scores that come from a sum of products and are read, through any elementwise stages, by just
// three reductions: their peak, the total of their exponentials, and the product of those with values. All
// are put in the axes of that last product, where equal handles show whether they are a softmax.
#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/dataflow.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

// Positions in a block.
struct SoftmaxStages {
  std::vector<int> makers;  // Of the scores, and then of each elementwise function of them.
  int peak = 0;
  int total = 0;
  int mixture = 0;

  std::vector<int> all() const {
    std::vector<int> positions = {peak, total, mixture};
    append(positions, makers);
    return positions;
  }
};

class SoftmaxMatch {
 public:
  SoftmaxMatch(Program& program, const Block& block, const SoftmaxStages& stages)
      : program_(program),
        algebra_(program.algebra),
        peak_(block[stages.peak].stage()->nest),
        total_(block[stages.total].stage()->nest),
        mixture_(block[stages.mixture].stage()->nest) {
    for (const int maker : stages.makers) makers_.push_back(&block[maker].stage()->nest);
  }

  std::optional<Nest> fused() && {
    if (!is_float(dtype()) || algebra_[term_of(total_)].dtype != dtype() ||
        algebra_[term_of(mixture_)].dtype != dtype() || !factors_of(algebra_, mixture_) ||
        peak_.axes != total_.axes || keys_of(peak_) != keys_of(mixture_) || keys_of(mixture_) < 2 ||
        mixture_.points() == 0 || mixture_.rank() >= expr::kDepthVariable)
      return std::nullopt;
    replace_result(peak_, 0, result(expr::kPeak));
    replace_result(total_, 0, result(expr::kTotal));
    replace_result(mixture_, 0, result(expr::kMixture));
    join_keys();
    expand_term(mixture_);
    if (!align_rows()) return std::nullopt;
    expand_term(peak_);
    expand_term(total_);
    if (products_.size() != 1 || !algebra_[products_[0]].is_product()) return std::nullopt;
    forward(peak_, total_);
    forward(peak_, mixture_);
    forward(total_, mixture_);
    return assemble();
  }

 private:
  using Kind = expr::Node::Kind;

  static int64_t keys_of(const Nest& nest) { return nest.points(nest.variables_of(Axis::Kind::Reduced)); }
  static Expr term_of(const Nest& nest) { return nest.reductions[0].body; }
  static const expr::Store* store_to(const Nest& nest, ValueId value) {
    const auto store = std::ranges::find(nest.stores, value, &expr::Store::target);
    return store != nest.stores.end() ? &*store : nullptr;
  }
  DType dtype() const { return algebra_[term_of(peak_)].dtype; }
  Expr result(int reduction) { return algebra_.reduced(reduction, dtype()); }
  Expr real(double value) { return algebra_.literal(Scalar::real(dtype(), value)); }

  // Binds the nest's reduced axes to the digits of one variable.
  void bind_reduced(Rewriter& rewriter, const Nest& nest, int variable) {
    Index rest = algebra_.variable(variable, keys_of(nest));
    for (int axis = nest.rank(); axis-- > 0;) {
      if (nest.axes[axis].kind != Axis::Kind::Reduced) continue;
      rewriter.bind(axis, algebra_.mod(rest, nest.axes[axis].extent));
      rest = algebra_.div(rest, nest.axes[axis].extent);
    }
  }

  // Leaves the mixture one reduced axis, its last.
  void join_keys() {
    Rewriter rewriter(algebra_);
    std::vector<Axis> axes;
    for (int axis = 0; axis < mixture_.rank(); ++axis) {
      if (mixture_.axes[axis].kind == Axis::Kind::Reduced) continue;
      rewriter.bind(axis, algebra_.variable(static_cast<int>(axes.size()), mixture_.axes[axis].extent));
      axes.push_back(mixture_.axes[axis]);
    }
    key_axis_ = static_cast<int>(axes.size());
    bind_reduced(rewriter, mixture_, key_axis_);
    axes.push_back({keys_of(mixture_), Axis::Kind::Reduced});
    mixture_.rewrite(rewriter);
    mixture_.axes = std::move(axes);
  }

  // In terms of the sum of products, instead of loads of what is made from it.
  Expr expanded(Expr expr) {
    return Rewriter(algebra_).on_leaf(
        [&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          const auto makes = [&](const Nest* nest) { return store_to(*nest, leaf.source) != nullptr; };
          const auto maker = std::ranges::find_if(makers_, makes);
          if (leaf.kind != Kind::Load || maker == makers_.end()) return std::nullopt;
          const expr::Store& store = *store_to(**maker, leaf.source);
          Rewriter place(algebra_);
          bind_inverse(algebra_, place, store.indices, program_.values[store.target].type.shape, indices);
          if (maker != makers_.begin()) return expanded(place(store.value));
          bind_reduced(place, **maker, expr::kDepthVariable);
          if (const Expr products = place(term_of(**maker)); !contains(products_, products))
            products_.push_back(products);
          return place(store.value);
        })(expr);
  }
  void expand_term(Nest& nest) { nest.reductions[0].body = expanded(term_of(nest)); }

  // Puts the peak and the total in the mixture's axes, by where its weights read the peak.
  bool align_rows() {
    for (const Expr part : mixture_.walk_reductions(algebra_)) {
      const expr::Node& read = algebra_[part];
      const expr::Store* store = store_to(peak_, read.source);
      if (read.kind != Kind::Load || store == nullptr) continue;
      const Shape& shape = program_.values[read.source].type.shape;
      Nest rows = mixture_;
      columns_ = mixture_.variables_of(Axis::Kind::Parallel) & ~read.variables;
      for (int axis = 0; axis < rows.rank(); ++axis) {
        if ((columns_ & only(axis)) != 0) rows.axes[axis].kind = Axis::Kind::Reduced;
      }
      if (!is_one_to_one(algebra_, rows, read.indices, shape) ||
          !is_one_to_one(algebra_, peak_, store->indices, shape))
        return false;
      Rewriter rewriter(algebra_);
      bind_inverse(algebra_, rewriter, store->indices, shape, read.indices);
      bind_reduced(rewriter, peak_, key_axis_);
      peak_.rewrite(rewriter);
      total_.rewrite(rewriter);
      return true;
    }
    return false;
  }

  void replace_result(Nest& nest, int reduction, Expr result) {
    Rewriter rewriter(algebra_);
    nest.rewrite(rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) {
      return leaf.kind == Kind::Reduced && leaf.source == reduction ? std::optional(result) : std::nullopt;
    }));
  }

  // Hands the reader what the row's stage stores, without a load.
  void forward(const Nest& row, Nest& reader) {
    Rewriter rewriter(algebra_);
    reader.rewrite(rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> indices) {
      const expr::Store* store = store_to(row, leaf.source);
      const bool is_stored = leaf.kind == Kind::Load && store != nullptr && store->indices == indices;
      return is_stored ? std::optional(store->value) : std::nullopt;
    }));
  }

  bool uses(Expr expr, int reduction) { return contains(algebra_.walk({&expr, 1}), result(reduction)); }

  // Whether the total's terms are exponentials of the scores less `shift`. A mask may stand outside them.
  bool is_weighed_with(Expr shift, bool may_mask) {
    const auto weight = [&](Expr score) {
      return algebra_.apply(ScalarOp::Exp, dtype(), {algebra_.apply(ScalarOp::Sub, score, shift)});
    };
    const expr::Node& score = algebra_[term_of(peak_)];
    return term_of(total_) == weight(term_of(peak_)) ||
           (may_mask && score.is(ScalarOp::Select) && score.operands[2] == real(-HUGE_VAL) &&
            term_of(total_) == algebra_.select(score.operands[0], weight(score.operands[1]), real(0)));
  }

  // The other factor, if `product` has this one.
  std::optional<Expr> cofactor(Expr product, Expr factor) const {
    const expr::Node& node = algebra_[product];
    if (node.is_product() && node.operands[0] == factor) return node.operands[1];
    if (node.is(ScalarOp::Mul) && node.operands[1] == factor) return node.operands[0];
    return std::nullopt;
  }

  // Under --precision the weights are rounded. This takes that out of the mixture, for `assemble` to put
  // back.
  DType take_rounding() {
    const expr::Node& term = algebra_[term_of(mixture_)];
    for (size_t side = 0; side < 2 && term.is_product(); ++side) {
      const expr::Node& widening = algebra_[term.operands[side]];
      if (!widening.is(ScalarOp::Cast) || !uses(term.operands[side], expr::kProducts)) continue;
      const expr::Node& rounding = algebra_[widening.operands[0]];
      if (!rounding.is(ScalarOp::Cast) || algebra_[rounding.operands[0]].dtype != dtype() ||
          !is_narrow_float(rounding.dtype))
        continue;
      std::vector factors = {term.operands[0], term.operands[1]};
      factors[side] = rounding.operands[0];
      mixture_.reductions[0].body = algebra_.apply(term.op, dtype(), factors);
      return rounding.dtype;
    }
    return dtype();
  }

  // What the mixture weighs. If the weights are normalised first, that factor moves out of the sum.
  std::optional<Expr> take_values() {
    const Expr term = term_of(mixture_);
    if (const std::optional<Expr> values = cofactor(term, term_of(total_))) return values;
    if (!algebra_[term].is(ScalarOp::Mul)) return std::nullopt;
    for (const Expr factor : algebra_[term].operands) {
      const std::optional<Expr> share = cofactor(factor, term_of(total_));
      if (!share || !algebra_[factor].is(ScalarOp::Mul) ||
          (algebra_[*share].variables & only(key_axis_)) != 0 || uses(*share, expr::kProducts))
        continue;
      replace_result(mixture_, expr::kMixture, algebra_.apply(ScalarOp::Mul, result(expr::kMixture), *share));
      return cofactor(term, factor);
    }
    return std::nullopt;
  }

  std::optional<Nest> assemble() {
    const Expr sees_none =
        algebra_.apply(ScalarOp::Equal, DType::Bool, {result(expr::kPeak), real(-HUGE_VAL)});
    const bool is_guarded = is_weighed_with(algebra_.select(sees_none, real(0), result(expr::kPeak)), true);
    if (!is_guarded && !is_weighed_with(result(expr::kPeak), false)) return std::nullopt;
    const ScalarOp product = algebra_[term_of(mixture_)].op;
    const Expr weight = algebra_.cast(algebra_.cast(result(expr::kWeight), take_rounding()), dtype());
    const std::optional<Expr> values = take_values();
    if (!values || uses(*values, expr::kProducts) || uses(*values, expr::kPeak) ||
        uses(*values, expr::kTotal))
      return std::nullopt;

    Nest nest = std::move(mixture_);
    nest.softmax_depth = keys_of(*makers_[0]);
    nest.reductions = {{ScalarOp::Add, products_[0]},
                       peak_.reductions[0],
                       {ScalarOp::Add, algebra_.apply(product, weight, *values)},
                       {ScalarOp::Add, result(expr::kWeight)}};
    Index column = algebra_.constant(0);
    for (int axis = 0; axis < nest.rank(); ++axis) {
      if ((columns_ & only(axis)) != 0)
        column = algebra_.add(column, algebra_.variable(axis, nest.axes[axis].extent));
    }
    append(peak_.stores, total_.stores);
    for (expr::Store& store : peak_.stores)
      store.condition = algebra_.non_negative(algebra_.scale(column, -1));
    append(nest.stores, peak_.stores);
    // With no guard, each weight of such a row is exp(-inf - -inf).
    for (const int sum : {expr::kMixture, expr::kTotal}) {
      if (!is_guarded) replace_result(nest, sum, algebra_.select(sees_none, real(NAN), result(sum)));
    }
    return nest;
  }

  Program& program_;
  Algebra& algebra_;
  std::vector<const Nest*> makers_;
  Nest peak_;
  Nest total_;
  Nest mixture_;
  std::vector<Expr> products_;  // The term of the first sum, at each place where a score is read.
  int key_axis_ = 0;
  VariableSet columns_ = 0;  // The mixture's parallel axes that its weights do not vary along.
};

class SoftmaxFuser {
 public:
  SoftmaxFuser(Program& program, const Machine& machine, Block& block, const std::vector<int>& use_counts)
      : program_(program), machine_(machine), block_(block), flow_(program, block, use_counts) {}

  void fuse_from(int position) {
    std::optional<SoftmaxStages> stages = stages_from(position);
    if (!stages || !can_wait(*stages)) return;
    const std::vector<int> members = stages->all();
    std::optional<Nest> nest = SoftmaxMatch(program_, block_, *stages).fused();
    if (!nest || reads_inner_value(*nest, *stages) || !machine_.takes_softmax(program_.algebra, *nest))
      return;
    Stage fused = {std::move(*nest)};
    for (const int member : members) {
      Stage& stage = *block_[member].stage();
      append(fused.nodes, stage.nodes);
      fused.is_update |= stage.is_update;
      stage.nest = {};
    }
    sort_unique(fused.nodes);
    block_[std::ranges::max(members)] = {std::move(fused)};
  }

 private:
  const Nest& nest_at(int position) const { return block_[position].stage()->nest; }

  bool is_plain(int position) const {
    if (block_[position].stage() == nullptr) return false;
    const Nest& nest = nest_at(position);
    return !nest.stores.empty() && nest.reductions.size() <= 1 &&
           nest.variables_of(Axis::Kind::Serial) == 0 &&
           std::ranges::none_of(nest.stores,
                                [](const expr::Store& store) { return store.condition.has_value(); });
  }

  // Whether the stage makes the whole of its values, for this block alone.
  bool is_maker(int position) const {
    const Nest& nest = nest_at(position);
    return nest.points() > 0 && std::ranges::all_of(nest.stores, [&](const expr::Store& store) {
             return flow_.usages.at(store.target).is_made_once() &&
                    is_one_to_one(program_.algebra, nest, store.indices,
                                  program_.values[store.target].type.shape);
           });
  }

  std::optional<SoftmaxStages> stages_from(int position) const {
    constexpr size_t kMostStages = 10;
    if (!is_plain(position) || !factors_of(program_.algebra, nest_at(position))) return std::nullopt;
    std::vector<int> makers = {position};
    std::vector<int> readers;
    for (size_t i = 0; i < makers.size(); ++i) {
      if (!is_maker(makers[i])) return std::nullopt;
      std::vector<int> all_readers;
      for (const expr::Store& store : nest_at(makers[i]).stores)
        append(all_readers, flow_.usages.at(store.target).readers);
      for (const int reader : all_readers) {
        if (reader <= makers[i] || !is_plain(reader) || makers.size() + readers.size() > kMostStages)
          return std::nullopt;
        std::vector<int>& list = nest_at(reader).reductions.empty() ? makers : readers;
        if (!contains(list, reader)) list.push_back(reader);
      }
    }
    if (readers.size() != 3) return std::nullopt;
    std::ranges::sort(readers);
    if (factors_of(program_.algebra, nest_at(readers[1]))) std::swap(readers[1], readers[2]);
    if (nest_at(readers[0]).reductions[0].op != ScalarOp::Max ||
        nest_at(readers[1]).reductions[0].op != ScalarOp::Add)
      return std::nullopt;
    return SoftmaxStages{std::move(makers), readers[0], readers[1], readers[2]};
  }

  // Whether every stage can run where the last of them does.
  bool can_wait(const SoftmaxStages& stages) const {
    const std::vector<int> members = stages.all();
    const int last = std::ranges::max(members);
    return std::ranges::all_of(members, [&](int member) {
      const auto is_passed = [&](int position) { return position > member && position <= last; };
      const auto is_overwritten = [&](ValueId value) {
        return std::ranges::any_of(flow_.usages.at(value).writers, is_passed);
      };
      const auto is_awaited = [&](ValueId value) {
        return is_overwritten(value) || std::ranges::any_of(flow_.usages.at(value).readers, [&](int reader) {
                 return is_passed(reader) && (member == stages.mixture || !contains(members, reader));
               });
      };
      return std::ranges::none_of(flow_.effects[member].reads, is_overwritten) &&
             std::ranges::none_of(flow_.effects[member].writes, is_awaited);
    });
  }

  bool reads_inner_value(const Nest& fused, const SoftmaxStages& stages) const {
    const std::vector<ValueId> reads = program_.effects(fused).reads;
    return std::ranges::any_of(stages.all(), [&](int member) {
      return member != stages.mixture &&
             std::ranges::any_of(flow_.effects[member].writes,
                                 [&](ValueId value) { return contains(reads, value); });
    });
  }

  Program& program_;
  const Machine& machine_;
  Block& block_;
  Dataflow flow_;
};

}  // namespace

void fuse_softmax(Program& program, const Machine& machine) {
  if (!machine.takes_softmax) return;
  const std::vector<int> use_counts = count_uses(program);
  for_each_block(program.body, [&](Block& block) {
    SoftmaxFuser fuser(program, machine, block, use_counts);
    for (int position = 0; position < block.size(); ++position) fuser.fuse_from(position);
  });
  remove_dead_stores(program);
}

}  // namespace toposc::tensor
