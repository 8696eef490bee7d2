#include "graph/ranks.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

// Ranks' losses count by their rows, where they should by their weights. This divisor makes up for that.
Value total_weight(Value own) {
  if (!spans_ranks(own.builder())) return own;
  return sum_over_ranks({unless_idle(own)})[0] * rank_share(own.builder(), own.dtype());
}

// A mean divides by `weight`, if there is one, and otherwise by the count.
Value reduced_loss(const Call& call, Value losses, Value weight = {}) {
  if (call.text("reduction") == "none") return losses;
  const Axes all = axes_between(0, losses.rank());
  if (call.text("reduction") == "sum") return sum(losses, all);
  return weight ? sum(losses, all) / total_weight(sum(weight, all)) : mean_over(losses, all);
}

// Marks each row's label along the class axis.
Value label_mask(Value scores, Value labels, int axis) {
  const Value classes = positions(scores.builder(), scores.shape(), axis);
  return equal(classes, unreduce(cast(labels, classes.dtype()), scores.shape(), {axis}));
}

Value at_labels(Value scores, Value labels, int axis) {
  return sum(select(label_mask(scores, labels, axis), scores, 0), {axis});
}

// -log_softmax(logits) at each row's label. Its derivative needs only the logits and two numbers a row.
Value surprisal(Value logits, Value labels, int axis) {
  constexpr Expansion kExpand = [](Call& call) {
    const int axis = axis_of(call);
    const Value peak = detach(reduce(ScalarOp::Max, call[0], {axis}));
    const Value shifted = call[0] - unreduce(peak, call[0].shape(), {axis});
    const Value log_total = log(sum(exp(shifted), {axis}));
    call.save({peak, log_total});
    return log_total - at_labels(shifted, call[1], axis);
  };
  constexpr Derivative kDerivative = [](const Call& call, Value cotangent) {
    const int axis = axis_of(call);
    const auto per_row = [&](Value values) { return unreduce(values, call[0].shape(), {axis}); };
    const Value probabilities = exp(call[0] - per_row(call.saved(0)) - per_row(call.saved(1)));
    return Values{scale(per_row(cotangent),
                        select(label_mask(call[0], call[1], axis), probabilities - 1, probabilities))};
  };
  static const Op kSurprisal{"surprisal",
                             "",
                             {{"logits"}, index_operand("labels")},
                             {required("axis", AttributeKind::Int)},
                             Domain::Floats,
                             kExpand,
                             kDerivative};
  return logits.builder().call(kSurprisal, {logits, labels}, {{"axis", axis}});
}

// The integer targets of a call on (scores, target, weight), checked.
struct ClassLabels {
  explicit ClassLabels(const Call& call) : axis(axis_of(call)) {
    const Value scores = call[0];
    const int64_t classes = scores.size(axis);
    const Shape rows = sizes_of(scores, other_axes({axis}, scores.rank()));
    if (!is_integer(call[1].dtype()) || call[1].shape() != rows) {
      fail("expected 'target' to be integers of shape ", to_string(rows),
           ", to go with the classes along axis ", axis, " of ", to_string(scores.shape()), ", found ",
           call[1].type());
    }
    expect_shape(call[2], "weight", {classes});
    const Value given = cast(call[1], DType::I64);
    ignored = equal(given, call.integer("ignore_index"));
    labels = check(given, ignored | ((given >= 0) & (given < classes)),
                   cat("a label is out of range for ", classes, " classes"));
    weights = call[2] ? select(ignored, 0, gather(call[2], labels)) : cast(~ignored, scores.dtype());
  }

  int axis;
  Value ignored;
  Value labels;
  Value weights;
};

// The log-probabilities, times the classes' weights.
Value weighted_log_softmax(const Call& forward) {
  const int axis = axis_of(forward);
  const Value logs = call(forward.builder(), "log_softmax", {forward[0]}, {{"axis", axis}});
  expect_shape(forward[2], "weight", {logs.size(axis)});
  return forward[2] ? logs * spread(forward[2], logs.shape(), {axis}) : logs;
}

Value expand_cross_entropy(Call& call) {
  const int axis = axis_of(call);
  const double smoothing = fraction(call, "label_smoothing");
  const auto smoothed = [&](Value losses) {
    return smoothing == 0
               ? losses
               : losses * (1 - smoothing) - mean_over(weighted_log_softmax(call), {axis}) * smoothing;
  };
  if (is_float(call[1].dtype())) {
    expect_shape(call[1], "target", call[0].shape());
    return reduced_loss(
        call, smoothed(-sum(scale(cast(call[1], call[0].dtype()), weighted_log_softmax(call)), {axis})));
  }
  const ClassLabels target(call);
  const Value losses = surprisal(call[0], target.labels, axis);
  return reduced_loss(call, select(target.ignored, 0, smoothed(call[2] ? losses * target.weights : losses)),
                      target.weights);
}

Value expand_nll_loss(Call& call) {
  const ClassLabels target(call);
  return reduced_loss(
      call, select(target.ignored, 0, -at_labels(call[0], target.labels, target.axis) * target.weights),
      target.weights);
}

// Broadcasting [n] against [n, 1] would compare every pair, which is never meant.
Value matching_target(const Call& call) {
  if (call[1].rank() > 0) expect_shape(call[1], "target", call[0].shape());
  return call[1];
}

Value prediction_error(const Call& call) { return call[0] - matching_target(call); }

Value expand_mse_loss(Call& call) {
  const Value error = prediction_error(call);
  return reduced_loss(call, error * error);
}

Value huber(Value error, double delta) {
  return select(abs(error) < delta, error * error * 0.5, (abs(error) - (delta / 2)) * delta);
}

Value expand_smooth_l1_loss(Call& call) {
  const double beta = call.real("beta");
  return reduced_loss(call,
                      beta == 0 ? abs(prediction_error(call)) : huber(prediction_error(call), beta) / beta);
}

Value expand_binary_cross_entropy(Call& call) {
  const Value target = matching_target(call);
  constexpr double kFloor = -100;
  return reduced_loss(
      call, -(target * maximum(log(call[0]), kFloor) + (1 - target) * maximum(log1p(-call[0]), kFloor)));
}

Value expand_binary_cross_entropy_with_logits(Call& call) {
  const Value target = matching_target(call);
  if (call[2]) expect_broadcasts_to(call[2], "pos_weight", call[0].shape());
  const Value positive = call[2] ? target * call[2] : target;
  return reduced_loss(call, scale(positive, apply_op("softplus", -call[0])) +
                                scale(1 - target, apply_op("softplus", call[0])));
}

Value expand_kl_div(Call& call) {
  const Value target = matching_target(call);
  const Value losses =
      call.flag("log_target") ? scale(exp(target), target - call[0]) : scale(target, log(target) - call[0]);
  if (call.text("reduction") != "batchmean") return reduced_loss(call, losses);
  return sum(losses, axes_between(0, losses.rank())) / (losses.rank() > 0 ? losses.size(0) : 1);
}

}  // namespace

OpFamily loss_ops() {
  using enum Domain;
  const std::vector<OperandSpec> pair = {{"x"}, {"target"}};
  const OperandSpec classes{"target", OperandSpec::Kind::Free};
  const AttributeSpec reduction = one_of("reduction", {"mean", "sum", "none"});
  const std::vector<AttributeSpec> labelled = {with_default("axis", -1), reduction,
                                               with_default("ignore_index", -100)};
  return {
      "Losses",
      {
          {"cross_entropy",
           "`-log_softmax(logits)` at each label, with the classes along `axis`. A float `target` holds "
           "probabilities instead. "
           "`weight` is per class. Labels equal to `ignore_index` count for nothing, and other negative ones "
           "are errors.",
           {{"logits"}, classes, optional_operand("weight")},
           joined(labelled, {with_default("label_smoothing", 0.0)}),
           Floats,
           expand_cross_entropy},
          {"nll_loss",
           "As `cross_entropy`, from log-probabilities and labels.",
           {{"x"}, classes, optional_operand("weight")},
           labelled,
           Floats,
           expand_nll_loss},
          {"mse_loss",
           "The squared error. Here and below, `target` is a scalar or has the shape of `x`.",
           pair,
           {reduction},
           Floats,
           expand_mse_loss},
          {"l1_loss",
           "The absolute error.",
           pair,
           {reduction},
           Floats,
           [](Call& call) { return reduced_loss(call, abs(prediction_error(call))); }},
          {"huber_loss",
           "Half the squared error up to `delta`, and linear beyond.",
           pair,
           {with_default("delta", 1.0), reduction},
           Floats,
           [](Call& call) { return reduced_loss(call, huber(prediction_error(call), call.real("delta"))); }},
          {"smooth_l1_loss",
           "`huber_loss` with `delta = beta`, over `beta`.",
           pair,
           {with_default("beta", 1.0), reduction},
           Floats,
           expand_smooth_l1_loss},
          {"binary_cross_entropy",
           "`-(target * log(x) + (1 - target) * log(1 - x))`, with each logarithm at least -100.",
           pair,
           {reduction},
           Floats,
           expand_binary_cross_entropy},
          {"binary_cross_entropy_with_logits",
           "The same of `sigmoid(x)`, with no floor. `pos_weight` multiplies the first term.",
           joined(pair, {optional_operand("pos_weight")}),
           {reduction},
           Floats,
           expand_binary_cross_entropy_with_logits},
          {"kl_div",
           "`target * (log(target) - x)`, for log-probabilities `x`. `batchmean` divides the sum by the "
           "first size.",
           pair,
           {one_of("reduction", {"mean", "batchmean", "sum", "none"}), with_default("log_target", false)},
           Floats,
           expand_kl_div},
      }};
}

}  // namespace toposc::lang
