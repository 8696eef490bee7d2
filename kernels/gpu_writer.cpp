#include "kernels/gpu_writer.h"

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
}

std::pair<Number, Number> GpuWriter::divide(Number dividend, int64_t divisor) const {
  if (divisor <= 1) return {dividend, index(0)};
  const DType dtype = dividend.dtype();
  const Number natural = dividend.bitcast(dtype == DType::I32 ? DType::U32 : DType::U64);
  return {(natural / natural.integer(divisor)).bitcast(dtype),
          (natural % natural.integer(divisor)).bitcast(dtype)};
}

Number GpuWriter::move(int axis, Number position, int64_t block) {
  const bool is_exact = extent(axis) % block == 0;
  const Number last = index(extent(axis) - 1);
  emitter_.bind(axis, (is_exact ? position : Number::apply(ScalarOp::Min, {position, last})).value(),
                extent(axis));
  return is_exact ? truth() : position <= last;
}

GpuWriter::Pending GpuWriter::evaluate_stores(std::span<const loop::Value> reduced, Number is_real) {
  std::vector<expr::Expr> exprs;
  for (const expr::Store& store : nest_.stores) {
    exprs.push_back(store.value);
    exprs.push_back(store.condition.value_or(algebra_.truth(true)));
    exprs.push_back(algebra_.position(store.indices[0], builder_.index_dtype()));
  }
  const std::vector<loop::Value> emitted = emitter_.emit(exprs, reduced);
  Pending pending;
  for (size_t i = 0; i < emitted.size(); i += 3) {
    pending.values.push_back(emitted[i]);
    pending.conditions.push_back((is_real & number(emitted[i + 1])).value());
    pending.addresses.push_back(emitted[i + 2]);
  }
  return pending;
}

void GpuWriter::commit(const Pending& pending) {
  for (size_t i = 0; i < nest_.stores.size(); ++i) {
    builder_.store(nest_.stores[i].target, pending.addresses[i], 0, pending.values[i], pending.conditions[i]);
  }
}

}  // namespace toposc::kernels
