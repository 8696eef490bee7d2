#include "kernels/gpu_writer.h"

#include <numeric>

namespace toposc::kernels {

using math::Number;

GpuWriter::GpuWriter(loop::Builder& builder, const expr::Algebra& source, expr::Nest nest,
                     std::vector<expr::VariableSet> groups)
    : builder_(builder), rewriter_(source, algebra_), emitter_(builder, algebra_), nest_(std::move(nest)) {
  for (int flat = 0; flat < groups.size(); ++flat) {
    std::vector<int> axes;
    std::vector<int64_t> shape;
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      if ((groups[flat] & expr::only(axis)) == 0) continue;
      axes.push_back(axis);
      shape.push_back(nest_.axes[axis].extent);
    }
    extents_.push_back(nest_.points(groups[flat]));
    const std::vector<expr::Index> digits =
        algebra_.unflatten(algebra_.variable(flat, extents_[flat]), shape);
    for (size_t i = 0; i < axes.size(); ++i) rewriter_.bind(axes[i], digits[i]);
  }
  if (nest_.softmax_depth != 0) {
    rewriter_.bind(expr::kDepthVariable,
                   algebra_.variable(static_cast<int>(groups.size()), nest_.softmax_depth));
    extents_.push_back(nest_.softmax_depth);
  }
  nest_.rewrite(rewriter_);
  places_.resize(extents_.size());
}

std::pair<Number, Number> GpuWriter::divide(Number dividend, int64_t divisor) const {
  if (divisor <= 1) return {dividend, index(0)};
  const DType dtype = dividend.dtype();
  const Number natural = dividend.bitcast(dtype == DType::I32 ? DType::U32 : DType::U64);
  return {(natural / natural.integer(divisor)).bitcast(dtype),
          (natural % natural.integer(divisor)).bitcast(dtype)};
}

Number GpuWriter::move(int axis, Number run, RunPlace place, int64_t block) {
  if (extent(axis) % place.length != 0) return move(axis, (run * place.length) + place.offset, block);
  places_[axis] = place;
  const bool is_exact = extent(axis) % block == 0;
  const int64_t runs = extent(axis) / place.length;
  const Number last = index(runs - 1);
  emitter_.bind(axis, (is_exact ? run : Number::apply(ScalarOp::Min, {run, last})).value(), runs);
  return is_exact ? truth() : run <= last;
}

// A masked load may lie outside its buffer. Moving it inside by whole runs keeps it beside its neighbours.
expr::Index GpuWriter::clamped_by_runs(expr::Index address, int64_t count) {
  const expr::Sum& sum = algebra_[address];
  int64_t length = std::gcd<int64_t>(count, 2 * kRun);
  for (const expr::Term& term : sum.terms) length = std::gcd(length, term.scale);
  if ((sum.min >= 0 && sum.max < count) || length < kRun || count == 0) return address;
  const DType dtype = builder_.index_dtype();
  const auto number = [&](int64_t value) { return algebra_.literal(Scalar::integer(dtype, value)); };
  const expr::Expr run = algebra_.position(algebra_.div(address, length), dtype);
  const expr::Expr inside = algebra_.apply(ScalarOp::Min, algebra_.apply(ScalarOp::Max, run, number(0)),
                                           number((count / length) - 1));
  return algebra_.add(algebra_.mod(address, length), algebra_.lookup(inside, count / length), length);
}

// An axis that is within a run has the run's number as its variable.
expr::Rewriter& GpuWriter::in_runs() {
  const auto [entry, is_new] = run_rewriters_.try_emplace(places_, algebra_);
  if (!is_new) return entry->second;
  entry->second.on_leaf(
      [this](const expr::Node& leaf, ListView<expr::Index> indices) -> std::optional<expr::Expr> {
        if (leaf.kind != expr::Node::Kind::Load) return std::nullopt;
        return algebra_.load(leaf.source, leaf.dtype,
                             {clamped_by_runs(indices[0], builder_.memory(leaf.source).count)});
      });
  for (int axis = 0; axis < places_.size(); ++axis) {
    const auto [length, offset] = places_[axis];
    if (length == 1) continue;
    entry->second.bind(axis, algebra_.add(algebra_.constant(offset),
                                          algebra_.variable(axis, extent(axis) / length), length));
  }
  return entry->second;
}

std::vector<loop::Value> GpuWriter::emit(std::vector<expr::Expr> exprs,
                                         std::span<const loop::Value> reduced) {
  for (expr::Expr& expr : exprs) expr = in_runs()(expr);
  return emitter_.emit(exprs, reduced);
}

GpuWriter::Pending GpuWriter::evaluate_stores(std::span<const loop::Value> reduced, Number is_real) {
  Pending pending;
  expr::Rewriter& placed = in_runs();
  std::vector<expr::Expr> exprs;
  for (const expr::Store& store : nest_.stores) {
    const expr::Index address = placed(store.indices[0]);
    pending.offsets.push_back(algebra_[address].constant);
    exprs.push_back(placed(store.value));
    exprs.push_back(placed(store.condition.value_or(algebra_.truth(true))));
    exprs.push_back(
        algebra_.position(algebra_.shift(address, -pending.offsets.back()), builder_.index_dtype()));
  }
  const std::vector<loop::Value> emitted = emitter_.emit(exprs, reduced);
  for (size_t i = 0; i < emitted.size(); i += 3) {
    pending.values.push_back(emitted[i]);
    pending.conditions.push_back((is_real & number(emitted[i + 1])).value());
    pending.addresses.push_back(emitted[i + 2]);
  }
  return pending;
}

// Points with one condition share its branch, in which their stores can become one.
void GpuWriter::commit(std::span<const Pending> points) {
  for (size_t i = 0; i < nest_.stores.size(); ++i) {
    for (size_t first = 0, end = 0; first < points.size(); first = end) {
      while (end < points.size() && points[end].conditions[i] == points[first].conditions[i]) ++end;
      builder_.when(points[first].conditions[i], [&] {
        for (const Pending& point : points.subspan(first, end - first))
          builder_.store(nest_.stores[i].target, point.addresses[i], point.offsets[i], point.values[i]);
      });
    }
  }
}

}  // namespace toposc::kernels
