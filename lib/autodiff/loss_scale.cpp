#include "autodiff/loss_scale.h"

#include <cmath>

#include "graph/algebra.h"

namespace toposc::lang {
namespace {

// These two are PyTorch's.
constexpr double kFirstScale = 65536;
constexpr int64_t kStepsToDouble = 2000;
// Gradients that overflow at the least have diverged. That step is taken, so that the run does not stand
// still.
constexpr double kLeastScale = 0x1p-14;
constexpr double kGreatestScale = 0x1p40;

Value declare_scalar(Builder& builder, const char* name, Scalar first) {
  return builder.declare({.name = name,
                          .role = Role::State,
                          .internal = true,
                          .initial = [first](uint64_t) { return Tensor::filled({}, first); }},
                         {first.dtype(), {}});
}

}  // namespace

LossScale::LossScale(Builder& builder) {
  if (builder.graph().precision != DType::F16) return;
  scale_ = declare_scalar(builder, "optimizer.loss_scale", Scalar::real(DType::F32, kFirstScale));
  good_steps_ = declare_scalar(builder, "optimizer.good_steps", Scalar::integer(DType::I32, 0));
}

Value LossScale::scaled(Value loss) const {
  const DType dtype = widened(loss.dtype());
  return scale_ ? cast(loss, dtype) * cast(scale_, dtype) : loss;
}

Value LossScale::unscaled(Value gradient) const {
  return scale_ ? gradient * cast(1 / scale_, gradient.dtype()) : gradient;
}

void LossScale::guard(const std::vector<size_t>& variables, Value gradient_norm) const {
  if (!scale_) return;
  Builder& builder = scale_.builder();
  const Value is_finite = gradient_norm < HUGE_VAL;
  const Value is_taken = is_finite | (scale_ <= kLeastScale);
  const Value good_steps = select(is_finite, good_steps_ + 1, 0);
  const Value doubles = equal(good_steps, kStepsToDouble);
  builder.set_next(good_steps_, select(doubles, 0, good_steps));
  builder.set_next(
      scale_, select(doubles, minimum(scale_ * 2, kGreatestScale), select(is_taken, scale_, scale_ / 2)));
  for (const size_t index : variables) {
    const Variable& variable = builder.graph().variables[index];
    const Value before = builder.value(variable.node);
    builder.resume(builder.graph().nodes[variable.next].origin);
    builder.set_next(before, select(is_taken, builder.value(variable.next), before));
  }
}

}  // namespace toposc::lang
