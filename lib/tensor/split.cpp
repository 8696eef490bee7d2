#include "tensor/split.h"

#include <algorithm>

#include "tensor/axes.h"
#include "tensor/passes.h"

namespace toposc::tensor {

Stage detach_epilogue(Program& program, Stage& stage, int64_t pieces, Index piece) {
  constexpr int64_t kMostUnrolledPieces = 4;
  Algebra& algebra = program.algebra;
  Nest& nest = stage.nest;
  Stage finish = stage;
  stage.keeps_order = true;
  const ValueId model = nest.stores[0].target;
  Shape shape = {pieces};
  std::vector<Index> indices = {piece};
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (nest.axes[axis].kind == Axis::Kind::Reduced) {
      finish.nest.axes[axis].extent = 1;
    } else {
      shape.push_back(nest.axes[axis].extent);
      indices.push_back(algebra.variable(axis, nest.axes[axis].extent));
    }
  }
  std::erase_if(finish.short_tiles, [&](const Stage::ShortTile& tile) {
    return nest.axes[tile.axis].kind == Axis::Kind::Reduced;
  });

  nest.stores.clear();
  finish.nest.reductions.clear();
  std::vector<Expr> totals;
  for (int i = 0; i < nest.reductions.size(); ++i) {
    const ScalarOp op = nest.reductions[i].op;
    const Expr body = nest.reductions[i].body;
    const Expr result = algebra.reduced(i, algebra[body].dtype);
    const ValueId partial = program.add_temporary({algebra[body].dtype, shape}, model);
    nest.stores.push_back({partial, indices, result});
    const auto load_piece = [&](Index which) {
      std::vector<Index> place = indices;
      place[0] = which;
      return program.load(partial, place);
    };
    if (pieces > kMostUnrolledPieces) {
      finish.nest.reductions.push_back({op, load_piece(algebra.variable(nest.rank(), pieces))});
      continue;
    }
    totals.push_back(load_piece(algebra.constant(0)));
    for (int64_t next = 1; next < pieces; ++next)
      totals.back() = algebra.apply(op, totals.back(), load_piece(algebra.constant(next)));
  }
  if (totals.empty()) {
    finish.nest.axes.push_back({pieces, Axis::Kind::Reduced});
    return finish;
  }
  Rewriter rewriter(algebra);
  finish.nest.rewrite(
      rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) -> std::optional<Expr> {
        if (leaf.kind != expr::Node::Kind::Reduced) return std::nullopt;
        return totals[leaf.source];
      }));
  return finish;
}

namespace {

// The body where `holds`, and else the reduction's identity. A product stays a product.
Expr masked(Algebra& algebra, const expr::Reduction& reduction, Expr holds) {
  const expr::Node& body = algebra[reduction.body];
  const auto mask = [&](Expr value) {
    return algebra.select(holds, value, algebra.literal(identity_of(reduction.op, body.dtype)));
  };
  if (reduction.op != ScalarOp::Add || !body.is_product()) return mask(reduction.body);
  return algebra.apply(body.op, mask(body.operands[0]), mask(body.operands[1]));
}

// The reduced axis to cut: the first that is long enough, as it is likely outermost in memory.
int axis_to_cut(const Stage& stage, int64_t pieces) {
  int best = -1;
  for (int axis = 0; axis < stage.nest.rank(); ++axis) {
    const int64_t extent = stage.nest.axes[axis].extent;
    if (stage.nest.axes[axis].kind != Axis::Kind::Reduced ||
        std::ranges::count(stage.short_tiles, axis, &Stage::ShortTile::axis) != 0)
      continue;
    if (extent >= 8 * pieces || extent % pieces == 0) return axis;
    if (extent > 1 && (best < 0 || extent > stage.nest.axes[best].extent)) best = axis;
  }
  return best;
}

std::optional<Stage> split_stage(Program& program, const Machine& machine, Stage& stage, int threads) {
  Algebra& algebra = program.algebra;
  Nest& nest = stage.nest;
  if (nest.reductions.empty() || nest.softmax_depth != 0 || nest.rank() + 2 >= expr::kLane)
    return std::nullopt;
  const VariableSet reduced = nest.variables_of(Axis::Kind::Reduced);
  const int64_t wanted = machine.reduction_pieces(nest.points(~reduced), nest.points(reduced),
                                                  is_contraction(algebra, nest), threads);
  const int axis = wanted > 1 ? axis_to_cut(stage, wanted) : -1;
  if (axis < 0) return std::nullopt;

  // Pieces that divide the axis need no mask.
  const int64_t extent = nest.axes[axis].extent;
  int64_t pieces = std::min(wanted, extent);
  while (pieces < 2 * wanted && extent % pieces != 0) ++pieces;
  if (extent % pieces != 0) pieces = wanted;
  const int64_t length = ceil_div(extent, pieces);
  const int piece_axis = nest.rank();
  const Index piece = algebra.variable(piece_axis, pieces);
  Stage finish = detach_epilogue(program, stage, pieces, piece);

  const Index position = algebra.add(algebra.variable(axis, length), piece, length);
  nest.axes[axis].extent = length;
  nest.axes.push_back({pieces});
  Rewriter rewriter(algebra);
  nest.rewrite(rewriter.bind(axis, position));
  for (expr::Reduction& reduction : nest.reductions)
    reduction.body = masked(algebra, reduction, algebra.within(position, extent));
  return finish;
}

void split_block(Program& program, const Machine& machine, Block& block, int threads) {
  Block result;
  const std::function<void(Stage)> add = [&](Stage stage) {
    std::optional<Stage> finish = split_stage(program, machine, stage, threads);
    if (!finish) return result.push_back({std::move(stage)});
    add(std::move(stage));
    add(std::move(*finish));
  };
  for (Statement& statement : block) {
    if (Repeat* repeat = statement.repeat()) {
      split_block(program, machine, repeat->body, repeat->workers > 1 ? 1 : threads);
      result.push_back(std::move(statement));
    } else {
      add(std::move(*statement.stage()));
    }
  }
  block = std::move(result);
}

}  // namespace

void split_reductions(Program& program, const Machine& machine) {
  split_block(program, machine, program.body, machine.threads);
}

}  // namespace toposc::tensor
