#include <algorithm>

#include "graph/ranks.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

struct Moments {
  Value mean;  // Absent unless centred.
  Value variance;
};

Value less_mean(Value x, Value mean, const Axes& axes) {
  return mean ? x - unreduce(mean, x.shape(), axes) : x;
}

Moments moments_of(Value x, const Axes& axes, bool centred) {
  const Value mean = centred ? mean_over(x, axes) : Value();
  const Value deviation = less_mean(x, mean, axes);
  return {mean, mean_over(deviation * deviation, axes)};
}

// Every norm is this op of (x, weight, bias), where the last two have the rank of x and broadcast to it.
Value expand_standardize(Call& call) {
  const Value x = call[0];
  const Axes axes = axes_of(call);
  const auto [mean, variance] = moments_of(x, axes, call.flag("centred"));
  const Value inverse_deviation = 1 / sqrt(variance + call.real("eps"));
  call.save(mean ? Values{inverse_deviation, mean} : Values{inverse_deviation});
  Value y = less_mean(x, mean, axes) * unreduce(inverse_deviation, x.shape(), axes);
  if (call[1]) y = y * call[1];
  return call[2] ? y + call[2] : y;
}

Values standardize_derivative(const Call& call, Value cotangent) {
  const Value x = call[0];
  const Axes axes = axes_of(call);
  const int64_t count = element_count(sizes_of(x, axes));
  const Value mean = call.flag("centred") ? call.saved(1) : Value();
  Value factor = keep_axes(call.saved(0), axes);
  const Value standard = less_mean(x, mean, axes) * factor;
  const auto row_sum = [&](Value terms) { return keep_axes(sum(terms, axes), axes); };

  // A weight that is the same all along each row, as batch norm's is, moves out of the row sums, and they
  // then serve for its own cotangent too.
  const Value affine = call[1] ? call[1] : call[2];
  const bool is_per_row = !affine || element_count(sizes_of(affine, axes)) == 1;
  const Value weighted = is_per_row || !call[1] ? cotangent : scale(cotangent, call[1]);
  const Value total = row_sum(weighted);
  const Value moment = row_sum(scale(weighted, standard));
  if (is_per_row && call[1]) factor = factor * call[1];

  const Value projected = (mean ? weighted - total / count : weighted) - scale(moment / count, standard);
  Values cotangents = {scale(projected, factor), {}, {}};
  if (call[1]) cotangents[1] = sum_to(is_per_row ? moment : scale(cotangent, standard), call[1].shape());
  if (call[2]) cotangents[2] = sum_to(is_per_row ? total : cotangent, call[2].shape());
  return cotangents;
}

// `weight` and `bias`, if present, run along `affine_axes`.
Value standardize(Value x, const Axes& axes, Value weight, Value bias, const Axes& affine_axes, double eps,
                  bool centred = true) {
  static const Op kStandardize{"standardize",
                               "",
                               {{"x"}, optional_operand("weight"), optional_operand("bias")},
                               {required("axis", AttributeKind::Ints), required("eps", AttributeKind::Float),
                                required("centred", AttributeKind::Bool)},
                               Domain::Floats,
                               expand_standardize,
                               standardize_derivative};
  const auto placed = [&](Value affine) {
    return affine ? keep_axes(reshape(affine, sizes_of(x, affine_axes)), other_axes(affine_axes, x.rank()))
                  : affine;
  };
  return x.builder().call(kStandardize, {x, placed(weight), placed(bias)},
                          {{"axis", Ints(axes.begin(), axes.end())}, {"eps", eps}, {"centred", centred}});
}

template <bool kCentred>
Value expand_layer_norm(Call& call) {
  const Value x = call[0];
  const Axes axes = axes_between(axis_of(call), x.rank());
  expect_shape(call[1], "weight", sizes_of(x, axes));
  expect_shape(call[2], "bias", sizes_of(x, axes));
  return standardize(x, axes, call[1], call[2], axes, call.real("eps"), kCentred);
}

void expect_channel_affine(const Call& call) {
  expect_rank_at_least(call[0], "x", 2);
  expect_shape(call[1], "weight", {call[0].size(1)});
  expect_shape(call[2], "bias", {call[0].size(1)});
}

Value expand_group_norm(Call& call) {
  expect_channel_affine(call);
  const int64_t channels = call[0].size(1);
  const int64_t groups = bounded(call, "num_groups", 1);
  if (channels % groups != 0)
    fail("expected 'num_groups' to divide the ", channels, " channels, found ", groups);
  const Value x = regroup(call[0], 1, 2, {groups, channels / groups});
  return reshape(standardize(x, axes_between(2, x.rank()), call[1], call[2], {1, 2}, call.real("eps")),
                 call[0].shape());
}

Value expand_instance_norm(Call& call) {
  expect_channel_affine(call);
  return standardize(call[0], axes_between(2, call[0].rank()), call[1], call[2], {1}, call.real("eps"));
}

// Whether training may update a running statistic.
bool is_tracked(Value statistic) {
  const Variable* variable = statistic.builder().variable_of(statistic);
  if (variable == nullptr || variable->frozen || !statistic.builder().graph().training) return false;
  if (variable->role == Role::Parameter) {
    fail("the running statistic '", variable->name,
         "' is a trainable parameter; make it state, or freeze it");
  }
  return variable->role == Role::State;
}

// A batch norm that is called twice updates twice.
void track(Value statistic, Value sample, double momentum) {
  Builder& builder = statistic.builder();
  const NodeId next = builder.variable_of(statistic)->next;
  const Value old = cast(next == kNoNode ? statistic : builder.value(next), sample.dtype());
  builder.set_next(statistic, cast(old * (1 - momentum) + sample * momentum, statistic.dtype()));
}

Value batch_norm_from_running(const Call& call, int axis) {
  const Value x = call[0];
  Value factor = 1 / sqrt(cast(call[2], x.dtype()) + call.real("eps"));
  if (call[3]) factor = factor * call[3];
  const Value moved = cast(call[1], x.dtype()) * factor;
  return x * spread(factor, x.shape(), {axis}) +
         spread(call[4] ? call[4] - moved : -moved, x.shape(), {axis});
}

// By the statistics of all the ranks' rows together.
Value batch_norm_over_ranks(const Call& call, int axis, bool tracks) {
  const Value x = call[0];
  const Axes axes = other_axes({axis}, x.rank());
  const Value rows = x.builder().scalar(Scalar::integer(x.dtype(), element_count(sizes_of(x, axes))));
  const Values totals = sum_over_ranks({unless_idle(sum(x, axes)), unless_idle(rows)});
  const Value count = totals[1];
  const Value mean = totals[0] / count;
  const Value deviation = less_mean(x, mean, axes);
  const Value squares = sum_over_ranks({unless_idle(sum(deviation * deviation, axes))})[0];
  if (tracks) {
    track(call[1], mean, fraction(call, "momentum"));
    track(call[2], select(count > 1, squares / (count - 1), cast(call[2], x.dtype())),
          fraction(call, "momentum"));
  }
  Value factor = 1 / sqrt(squares / count + call.real("eps"));
  if (call[3]) factor = factor * call[3];
  const Value y = deviation * spread(factor, x.shape(), {axis});
  return call[4] ? y + spread(call[4], x.shape(), {axis}) : y;
}

Value expand_batch_norm(Call& call) {
  const Value x = call[0];
  const int axis = axis_of(call);
  const Value mean = call[1];
  const Value variance = call[2];
  if (static_cast<bool>(mean) != static_cast<bool>(variance))
    fail("batch_norm needs both running statistics, or neither");
  size_t operand = 1;
  for (const std::string_view name : {"running_mean", "running_var", "weight", "bias"}) {
    const Value channels = call[operand++];
    expect_shape(channels, name, {x.size(axis)});
    if (channels && !is_float(channels.dtype()))
      fail("expected '", name, "' to be floats, found ", channels.type());
  }
  const bool may_train = !call.has("training") || call.flag("training");
  const bool tracks = mean && may_train && is_tracked(mean) && is_tracked(variance);
  if (mean && !(call.has("training") ? may_train : tracks)) return batch_norm_from_running(call, axis);

  const Axes axes = other_axes({axis}, x.rank());
  const auto count = static_cast<double>(element_count(sizes_of(x, axes)));
  if (count > 0 && spans_ranks(call.builder())) return batch_norm_over_ranks(call, axis, tracks);
  if (tracks && count > 0) {
    const Moments batch = moments_of(x, axes, true);
    track(mean, batch.mean, fraction(call, "momentum"));
    // One sample says nothing of the variance.
    if (count > 1) track(variance, batch.variance * (count / (count - 1)), fraction(call, "momentum"));
  }
  return standardize(x, axes, call[3], call[4], {axis}, call.real("eps"));
}

}  // namespace

OpFamily normalization_ops() {
  using enum Domain;
  constexpr auto kOwnDType = OperandSpec::Kind::Free;
  const std::vector<OperandSpec> affine = {{"x"}, optional_operand("weight"), optional_operand("bias")};
  const AttributeSpec eps = with_default("eps", 1e-5);
  return {"Normalisation",
          {
              {"layer_norm",
               "`(x - mean) / sqrt(var + eps) * weight + bias`, over the axes from `axis` on.",
               affine,
               {eps, with_default("axis", -1)},
               Floats,
               expand_layer_norm<true>},
              {"rms_norm",
               "`x / sqrt(mean(x * x) + eps) * weight`, over the axes from `axis` on.",
               {{"x"}, optional_operand("weight")},
               {eps, with_default("axis", -1)},
               Floats,
               expand_layer_norm<false>},
              {"group_norm",
               "Normalises `x` `[batch, channels, ...]` within each sample and group of channels. `weight` "
               "and `bias` are per channel.",
               affine,
               {required("num_groups", AttributeKind::Int), eps},
               Floats,
               expand_group_norm},
              {"instance_norm",
               "`group_norm` with a group for each channel.",
               affine,
               {eps},
               Floats,
               expand_instance_norm},
              {"batch_norm",
               "Normalises each channel along `axis` by its running statistics. If they are state, training "
               "uses the batch's own "
               "instead, and moves them toward those by `momentum`. `training` forces the choice.",
               {{"x"},
                optional_operand("running_mean", kOwnDType),
                optional_operand("running_var", kOwnDType),
                optional_operand("weight"),
                optional_operand("bias")},
               {eps, with_default("momentum", 0.1), with_default("axis", 1),
                optional("training", AttributeKind::Bool)},
               Floats,
               expand_batch_norm},
          }};
}

}  // namespace toposc::lang
