#include "tensor/to_kernel.h"

#include <algorithm>
#include <utility>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/layout.h"

namespace toposc::tensor {
namespace {

class KernelWriter {
 public:
  KernelWriter(Program& program, const Stage& stage, std::span<const int64_t> loop_counts)
      : program_(program), stage_(stage), loop_counts_(loop_counts), algebra_(result_.kernel.algebra) {}

  StageKernel run() && {
    for (unsigned short_ones = 0; short_ones < 1U << stage_.short_tiles.size(); ++short_ones)
      add_variant(short_ones);
    return std::move(result_);
  }

 private:
  int argument_for(ValueId id) {
    const auto position = std::ranges::find(result_.arguments, id) - result_.arguments.begin();
    if (position == std::ssize(result_.arguments)) {
      result_.arguments.push_back(id);
      result_.kernel.arguments.push_back({program_.values[id].type.dtype, stored_count(program_.values[id])});
    }
    return static_cast<int>(position);
  }

  // `short_ones` has a bit for each of the stage's short tiles that this variant is for.
  void add_variant(unsigned short_ones) {
    expr::Kernel::Variant variant = {algebra_.truth(true), stage_.nest};
    std::vector<Axis> axes = stage_.nest.axes;
    Rewriter rewriter(program_.algebra, algebra_);
    for (size_t i = 0; i < stage_.short_tiles.size(); ++i) {
      const auto [axis, depth, extent] = stage_.short_tiles[i];
      const int counter = expr::kFirstCounter + depth;
      const int64_t last = loop_counts_[depth] - 1;
      const bool is_short = (short_ones >> i & 1) != 0;
      const Expr is_last = algebra_.non_negative(algebra_.shift(algebra_.variable(counter, last + 1), -last));
      variant.condition =
          algebra_.apply(ScalarOp::And, variant.condition,
                         is_short ? is_last : algebra_.apply(ScalarOp::Not, DType::Bool, {is_last}));
      rewriter.bind(counter, is_short ? algebra_.constant(last) : algebra_.variable(counter, last));
      if (is_short) axes[axis].extent = extent;
    }
    Nest& nest = variant.nest;
    nest.axes.clear();
    for (const int axis : stage_.loop_order) {
      if (axes[axis].extent == 1) {
        rewriter.bind(axis, algebra_.constant(0));
      } else {
        rewriter.bind(axis, algebra_.variable(nest.rank(), axes[axis].extent));
        nest.axes.push_back(axes[axis]);
      }
    }
    nest.rewrite(
        rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          if (leaf.kind != expr::Node::Kind::Load) return std::nullopt;
          const int argument = argument_for(leaf.source);
          result_.kernel.arguments[argument].read = true;
          return algebra_.load(argument, leaf.dtype,
                               {address_of(algebra_, program_.values[leaf.source], indices)});
        }));
    for (expr::Store& store : nest.stores) {
      store.indices = {address_of(algebra_, program_.values[store.target], store.indices)};
      store.target = argument_for(store.target);
      result_.kernel.arguments[store.target].written = true;
    }
    if (nest.variables_of(Axis::Kind::Reduced) == 0) drop_reductions(nest);
    result_.kernel.variants.push_back(std::move(variant));
  }

  // A tile may leave a reduction with one term.
  void drop_reductions(Nest& nest) {
    const std::vector<expr::Reduction> reductions = std::exchange(nest.reductions, {});
    Rewriter rewriter(algebra_);
    nest.rewrite(
        rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) -> std::optional<Expr> {
          if (leaf.kind != expr::Node::Kind::Reduced) return std::nullopt;
          return reductions[leaf.source].body;
        }));
  }

  Program& program_;
  const Stage& stage_;
  std::span<const int64_t> loop_counts_;
  StageKernel result_;
  Algebra& algebra_;
};

size_t division_count(const Algebra& algebra, const Nest& nest) {
  std::vector<Index> indices;
  for (const auto& exprs : {nest.walk_reductions(algebra), nest.walk_stores(algebra)}) {
    for (const Expr expr : exprs) append<Index>(indices, algebra[expr].indices);
  }
  for (const expr::Store& store : nest.stores) append(indices, store.indices);
  size_t count = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    for (const expr::Term& term : algebra[indices[i]].terms) {
      const expr::Atom& atom = algebra[term.atom];
      if (atom.kind != expr::Atom::Kind::Div && atom.kind != expr::Atom::Kind::Mod) continue;
      ++count;
      indices.push_back(atom.dividend());
    }
  }
  return count;
}

void coalesce_axes(Algebra& algebra, Nest& nest) {
  for (int inner = nest.rank() - 1; inner > 0; --inner) {
    const int outer = inner - 1;
    if (nest.axes[outer].kind != nest.axes[inner].kind || nest.axes[outer].limit || nest.axes[inner].limit)
      continue;
    const int64_t inner_extent = nest.axes[inner].extent;
    Nest joined = nest;
    joined.axes[outer].extent *= inner_extent;
    joined.axes.erase(joined.axes.begin() + inner);
    const Index both = algebra.variable(outer, joined.axes[outer].extent);
    Rewriter rewriter(algebra);
    rewriter.bind(outer, algebra.div(both, inner_extent)).bind(inner, algebra.mod(both, inner_extent));
    for (int later = inner; later < joined.rank(); ++later)
      rewriter.bind(later + 1, algebra.variable(later, joined.axes[later].extent));
    joined.rewrite(rewriter);
    if (division_count(algebra, joined) <= division_count(algebra, nest)) nest = std::move(joined);
  }
}

}  // namespace

StageKernel to_kernel(Program& program, const Stage& stage, std::span<const int64_t> loop_counts) {
  return KernelWriter(program, stage, loop_counts).run();
}

void coalesce_axes(expr::Kernel& kernel) {
  for (expr::Kernel::Variant& variant : kernel.variants) coalesce_axes(kernel.algebra, variant.nest);
}

bool may_overwrite(const expr::Kernel& kernel, int written, int read) {
  const expr::Argument& target = kernel.arguments[written];
  const expr::Argument& source = kernel.arguments[read];
  if (target.read || source.written || target.count != source.count || target.dtype != source.dtype)
    return false;
  return std::ranges::all_of(kernel.variants, [&](const expr::Kernel::Variant& variant) {
    const Nest& nest = variant.nest;
    const auto store = std::ranges::find(nest.stores, written, &expr::Store::target);
    const auto reads_source = [&](Expr expr) {
      return kernel.algebra[expr].kind == expr::Node::Kind::Load && kernel.algebra[expr].source == read;
    };
    return std::ranges::count(nest.stores, written, &expr::Store::target) == 1 &&
           std::ranges::none_of(nest.walk_reductions(kernel.algebra), reads_source) &&
           std::ranges::all_of(nest.walk_stores(kernel.algebra), [&](Expr expr) {
             const expr::Node& node = kernel.algebra[expr];
             return !reads_source(expr) || (node.indices == store->indices && !store->condition);
           });
  });
}

}  // namespace toposc::tensor
