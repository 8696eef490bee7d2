// In a loop over tiles of queries, a causal mask hides every key past the tile's last query. A sum whose
// terms are all nothing from some point on stops there, and so does whatever only such sums read.
#include <algorithm>

#include "base/lists.h"
#include "tensor/dataflow.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

constexpr VariableSet kCounters = ~expr::kAxes;

// From `start` on along an axis, of a stage or of a value.
struct Tail {
  int axis = 0;
  Index start{};
  bool operator==(const Tail&) const = default;
};

class BlockTrimmer {
 public:
  BlockTrimmer(Program& program, Block& block, const std::vector<int>& use_counts)
      : algebra_(program.algebra), block_(block), flow_(program, block, use_counts) {}

  void run() {
    trim_sums();
    trim_producers();
  }

 private:
  void trim_sums() {
    for (Statement& statement : block_) {
      if (statement.stage() == nullptr) continue;
      Nest& nest = statement.stage()->nest;
      for (const Tail& tail : tails_of(nest)) {
        if (nest.axes[tail.axis].kind == Axis::Kind::Parallel) note_constants(nest, tail);
        if (nest.axes[tail.axis].kind == Axis::Kind::Reduced && adds_nothing(nest, tail))
          nest.axes[tail.axis].limit = tail.start;
      }
    }
  }

  void trim_producers() {
    for (auto position = static_cast<int>(block_.size()); position-- > 0;) {
      Stage* stage = block_[position].stage();
      if (stage == nullptr || stage->nest.stores.size() != 1) continue;
      const expr::Store& store = stage->nest.stores[0];
      const std::optional<Tail> unread = unread_tail(store.target);
      const int axis = unread ? axis_at(stage->nest, store.indices[unread->axis]) : -1;
      if (axis >= 0) stage->nest.axes[axis].limit = unread->start;
    }
  }

  int axis_at(const Nest& nest, Index index) {
    for (int axis = 0; axis < nest.rank(); ++axis) {
      if (nest.axes[axis].extent > 1 && index == algebra_.variable(axis, nest.axes[axis].extent)) return axis;
    }
    return -1;
  }

  // Where each mask in the nest, or in what it loads, ends at the latest.
  std::vector<Tail> tails_of(const Nest& nest) {
    std::vector<Expr> parts = nest.walk_reductions(algebra_);
    append(parts, nest.walk_stores(algebra_));
    std::vector<Tail> tails;
    for (const Expr part : parts) {
      const expr::Node& node = algebra_[part];
      const auto known =
          node.kind == expr::Node::Kind::Load ? constants_.find(node.source) : constants_.end();
      if (known != constants_.end()) {
        const Tail& tail = known->second.first;
        if (const int axis = axis_at(nest, node.indices[tail.axis]); axis >= 0)
          tails.push_back({axis, tail.start});
      }
      if (node.kind != expr::Node::Kind::NonNegative || (node.variables & kCounters) == 0) continue;
      for (int axis = 0; axis < nest.rank(); ++axis) {
        if (algebra_.stride(node.indices[0], axis) == -1)
          tails.push_back({axis, algebra_.shift(highest(node.indices[0]), 1)});
      }
    }
    return tails;
  }

  // Over all points of the stage, in terms of the counters.
  Index highest(Index index) {
    std::vector<expr::Term> outer;
    std::vector<expr::Term> inner;
    for (const expr::Term& term : algebra_[index].terms)
      ((algebra_[term.atom].variables & ~kCounters) == 0 ? outer : inner).push_back(term);
    return algebra_.sum(outer, algebra_[algebra_.sum(inner, algebra_[index].constant)].max);
  }

  const expr::Node& in_tail(const Nest& nest, const Tail& tail, Expr body) {
    Rewriter rewriter(algebra_);
    rewriter.bind(tail.axis,
                  algebra_.add(tail.start, algebra_.variable(tail.axis, nest.axes[tail.axis].extent)));
    return algebra_[rewriter.on_leaf(
        [&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          const auto known =
              leaf.kind == expr::Node::Kind::Load ? constants_.find(leaf.source) : constants_.end();
          if (known == constants_.end()) return std::nullopt;
          const auto& [from, constant] = known->second;
          return algebra_[algebra_.add(indices[from.axis], from.start, -1)].min >= 0
                     ? std::optional(algebra_.literal(constant))
                     : std::nullopt;
        })(body)];
  }

  void note_constants(const Nest& nest, const Tail& tail) {
    for (const expr::Store& store : nest.stores) {
      const expr::Node& value = in_tail(nest, tail, store.value);
      const auto index = std::ranges::find_if(
          store.indices, [&](Index candidate) { return axis_at(nest, candidate) == tail.axis; });
      if (value.kind != expr::Node::Kind::Literal || index == store.indices.end() ||
          !flow_.usages.at(store.target).is_made_once())
        continue;
      constants_[store.target] = {{static_cast<int>(index - store.indices.begin()), tail.start},
                                  value.literal()};
    }
  }

  bool adds_nothing(const Nest& nest, const Tail& tail) {
    return std::ranges::all_of(nest.reductions, [&](const expr::Reduction& reduction) {
      const expr::Node& term = in_tail(nest, tail, reduction.body);
      return term.kind == expr::Node::Kind::Literal &&
             term.literal() == identity_of(reduction.op, term.dtype);
    });
  }

  std::optional<Tail> unread_tail(ValueId value) {
    if (!flow_.usages.at(value).is_made_once()) return std::nullopt;
    std::optional<Tail> common;
    for (const int reader : flow_.usages.at(value).readers) {
      if (block_[reader].stage() == nullptr) return std::nullopt;
      const Nest& nest = block_[reader].stage()->nest;
      for (const Expr load : nest.loads(algebra_)) {
        if (algebra_[load].source != value) continue;
        const std::optional<Tail> tail = unread_by(nest, algebra_[load].indices);
        if (!tail || (common && common != tail)) return std::nullopt;
        common = tail;
      }
    }
    return common;
  }

  std::optional<Tail> unread_by(const Nest& nest, std::span<const Index> indices) {
    for (int position = 0; position < indices.size(); ++position) {
      const int axis = axis_at(nest, indices[position]);
      if (const std::optional<Index> limit = axis >= 0 ? nest.axes[axis].limit : std::nullopt)
        return Tail{position, *limit};
    }
    return std::nullopt;
  }

  Algebra& algebra_;
  Block& block_;
  Dataflow flow_;
  std::unordered_map<ValueId, std::pair<Tail, Scalar>> constants_;
};

}  // namespace

void skip_masked_work(Program& program) {
  std::vector<int> use_counts;
  for_each_block(program.body, [&](Block& block) {
    if (&block == &program.body) return;
    if (use_counts.empty()) use_counts = count_uses(program);
    BlockTrimmer(program, block, use_counts).run();
  });
}

}  // namespace toposc::tensor
