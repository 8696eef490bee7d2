#include "autodiff/training.h"

#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "autodiff/buckets.h"
#include "autodiff/derivative.h"
#include "autodiff/loss_scale.h"
#include "graph/algebra.h"

namespace toposc {
namespace {

using lang::Builder;
using lang::Value;
using lang::Values;

Optimizer with_defaults(Optimizer optimizer) {
  using enum Optimizer::Kind;
  const Optimizer::Kind kind = optimizer.kind;
  optimizer.lr = optimizer.lr.value_or(kind == RmsProp || kind == Adagrad ? 1e-2 : 1e-3);
  optimizer.weight_decay = optimizer.weight_decay.value_or(kind == AdamW ? 1e-2 : 0);
  optimizer.eps = optimizer.eps.value_or(kind == Adagrad ? 1e-10 : 1e-8);
  return optimizer;
}

void check_setting(std::string_view name, double value,
                   double below = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < below) return;
  fail("expected ", name, " to be at least 0 and ", std::isinf(below) ? "finite" : cat("below ", below),
       ", found ", value);
}

void check_settings(const TrainingSettings& settings) {
  const Optimizer& optimizer = settings.optimizer;
  const LrSchedule& schedule = settings.schedule;
  check_setting("lr", optimizer.lr.value_or(0));
  check_setting("weight_decay", optimizer.weight_decay.value_or(0));
  check_setting("eps", optimizer.eps.value_or(0));
  check_setting("momentum", optimizer.momentum);
  check_setting("dampening", optimizer.dampening);
  check_setting("beta1", optimizer.beta1, 1);
  check_setting("beta2", optimizer.beta2, 1);
  check_setting("alpha", optimizer.alpha, 1);
  check_setting("warmup_steps", static_cast<double>(schedule.warmup_steps));
  check_setting("min_lr", schedule.min_lr);
  check_setting("gamma", schedule.gamma);
  check_setting("clip_norm", settings.clip_norm);
  check_setting("clip_value", settings.clip_value);
  if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0)) {
    fail("nesterov needs a momentum above 0 and no dampening");
  }
  if (schedule.step_size < 1) fail("expected step_size to be at least 1, found ", schedule.step_size);
  const bool ends = schedule.kind == LrSchedule::Kind::Linear || schedule.kind == LrSchedule::Kind::Cosine;
  if (ends && schedule.total_steps < 1) fail("a linear or cosine schedule needs total_steps");
}

// `step` counts from 0.
Value learning_rate(const LrSchedule& schedule, double base, Value step, DType dtype) {
  const Value since = maximum(step - schedule.warmup_steps, 0);
  const int64_t span = std::max<int64_t>(schedule.total_steps - schedule.warmup_steps, 1);
  const Value progress = cast(minimum(since, span), dtype) / span;
  const double range = base - schedule.min_lr;
  Value rate = step.builder().scalar(Scalar::real(dtype, base));
  switch (schedule.kind) {
    case LrSchedule::Kind::Constant:
      break;
    case LrSchedule::Kind::Linear:
      rate = (1 - progress) * range + schedule.min_lr;
      break;
    case LrSchedule::Kind::Cosine:
      rate = (1 + cos(progress * std::numbers::pi)) * (range / 2) + schedule.min_lr;
      break;
    case LrSchedule::Kind::Step:
      rate = rate * pow(schedule.gamma, cast(since / schedule.step_size, dtype));
      break;
    case LrSchedule::Kind::Exponential:
      rate = rate * pow(schedule.gamma, cast(since, dtype));
      break;
  }
  if (schedule.warmup_steps == 0) return rate;
  return rate * (cast(minimum(step + 1, schedule.warmup_steps), dtype) / schedule.warmup_steps);
}

Value declare_zeroed(Builder& builder, std::string name, const Type& type) {
  return builder.declare({.name = std::move(name),
                          .role = Role::State,
                          .internal = true,
                          .initial = [type](uint64_t) { return Tensor(type); }},
                         type);
}

// Updates the parameters whose arithmetic is in one dtype, which share its scalars.
class Updater {
 public:
  Updater(const TrainingSettings& settings, Value step, DType dtype)
      : builder_(step.builder()),
        optimizer_(with_defaults(settings.optimizer)),
        weight_decay_(optimizer_.weight_decay.value_or(0)),
        eps_(optimizer_.eps.value_or(0)),
        lr_(learning_rate(settings.schedule, optimizer_.lr.value_or(0), step, dtype)) {
    // 1 - beta^t, without the cancellation.
    const auto correction = [&](double beta) { return -expm1(cast(step + 1, dtype) * std::log(beta)); };
    adam_rate_ = lr_ / correction(optimizer_.beta1);
    adam_deviation_scale_ = 1 / sqrt(correction(optimizer_.beta2));
    decay_ = 1 - lr_ * weight_decay_;
    undamped_ = 1 - cast(step > 0, dtype) * optimizer_.dampening;
  }

  Value lr() const { return lr_; }

  Value updated(const std::string& name, Value weight, Value gradient) const {
    using enum Optimizer::Kind;
    if (weight_decay_ != 0 && optimizer_.kind == AdamW) {
      weight = weight * decay_;
    } else if (weight_decay_ != 0) {
      gradient = gradient + weight * weight_decay_;
    }
    switch (optimizer_.kind) {
      case Sgd:
        return weight - sgd(name, gradient) * lr_;
      case RmsProp:
        return weight - rmsprop(name, gradient) * lr_;
      case Adagrad:
        return weight - gradient / (sqrt(decayed("sum", name, 1, gradient * gradient)) + eps_) * lr_;
      default:
        return weight - adam(name, gradient) * adam_rate_;
    }
  }

 private:
  // Declares a slot that becomes slot * keep + addend at every step, and gives its new value.
  Value decayed(std::string_view slot, const std::string& name, double keep, Value addend) const {
    const Value state = declare_zeroed(builder_, cat("optimizer.", slot, ".", name), addend.type());
    const Value next = (keep == 1 ? state : state * keep) + addend;
    builder_.set_next(state, next);
    return next;
  }

  Value averaged(std::string_view slot, const std::string& name, double keep, Value sample) const {
    return decayed(slot, name, keep, sample * (1 - keep));
  }

  Value sgd(const std::string& name, Value gradient) const {
    const double momentum = optimizer_.momentum;
    if (momentum == 0) return gradient;
    const Value velocity =
        decayed("momentum", name, momentum, optimizer_.dampening == 0 ? gradient : gradient * undamped_);
    return optimizer_.nesterov ? gradient + velocity * momentum : velocity;
  }

  Value rmsprop(const std::string& name, Value gradient) const {
    Value variance = averaged("square", name, optimizer_.alpha, gradient * gradient);
    if (optimizer_.centered) {
      const Value mean = averaged("mean", name, optimizer_.alpha, gradient);
      variance = maximum(variance - mean * mean, 0);
    }
    const Value direction = gradient / (sqrt(variance) + eps_);
    return optimizer_.momentum == 0 ? direction : decayed("momentum", name, optimizer_.momentum, direction);
  }

  Value adam(const std::string& name, Value gradient) const {
    const Value mean = averaged("mean", name, optimizer_.beta1, gradient);
    const Value square = averaged("square", name, optimizer_.beta2, gradient * gradient);
    return mean / (sqrt(square) * adam_deviation_scale_ + eps_);
  }

  Builder& builder_;
  Optimizer optimizer_;
  double weight_decay_;
  double eps_;
  Value lr_;
  Value adam_rate_;
  Value adam_deviation_scale_;
  Value decay_;
  Value undamped_;  // SGD's first step is not dampened.
};

struct Trained {
  size_t variable = 0;
  Value weight;
  Value gradient;  // In f32 or f64.
};

std::vector<Trained> find_gradients(Value loss) {
  Builder& builder = loss.builder();
  const std::vector<Variable>& variables = builder.graph().variables;
  std::vector<Trained> trained;
  Values weights;
  for (size_t i = 0; i < variables.size(); ++i) {
    const Value weight = builder.value(variables[i].node);
    const bool is_free =
        variables[i].role == Role::Parameter && !variables[i].frozen && variables[i].next == kNoNode;
    if (!is_free || !is_float(weight.dtype())) continue;
    trained.push_back({i, weight});
    weights.push_back(weight);
  }
  const Value one = builder.full(loss.shape(), Scalar::integer(loss.dtype(), 1));
  const Values gradients = builder.graph().distributed ? lang::gradients_over_ranks(loss, weights)
                                                       : lang::pull_back({loss}, {one}, weights);
  for (size_t i = 0; i < trained.size(); ++i) {
    if (gradients[i]) trained[i].gradient = cast(gradients[i], widened(gradients[i].dtype()));
  }
  std::erase_if(trained, [](const Trained& parameter) { return !parameter.gradient; });
  if (trained.empty()) fail("nothing to train: the loss depends on no float parameter that is not frozen");
  return trained;
}

Value norm_of_gradients(const std::vector<Trained>& trained) {
  const DType dtype = trained.front().gradient.dtype();
  Value total;
  for (const auto& [variable, weight, gradient] : trained) {
    const Value squares = cast(sum(gradient * gradient, lang::axes_between(0, gradient.rank())), dtype);
    total = total ? total + squares : squares;
  }
  return sqrt(total);
}

}  // namespace

TrainingNodes add_training_step(Graph& graph, NodeId loss, const TrainingSettings& settings) {
  check_settings(settings);
  const Type loss_type = graph.type_of(loss);
  const Origin seed = graph.origin_of(loss);
  if (!is_float(loss_type.dtype) || loss_type.count() != 1) {
    throw Error(cat("expected the loss to be one float, found ", loss_type), seed.location);
  }
  Builder builder(graph);
  builder.begin({.name = seed.name, .op = seed.op, .location = seed.location, .phase = Phase::Backward});
  TrainingNodes nodes{.gradients = std::vector<NodeId>(graph.variables.size(), kNoNode)};
  const lang::LossScale loss_scale(builder);
  std::vector<Trained> trained = find_gradients(loss_scale.scaled(builder.value(loss)));
  for (Trained& parameter : trained) parameter.gradient = loss_scale.unscaled(parameter.gradient);
  const size_t first_slot = graph.variables.size();

  const std::string kind(Optimizer::kNames[static_cast<size_t>(settings.optimizer.kind)]);
  const int shared = builder.begin({.name = "optimizer", .op = kind, .phase = Phase::Update});
  const Value step = declare_zeroed(builder, "optimizer.step", {DType::I64, {}});
  builder.set_next(step, step + 1);
  const Value norm = norm_of_gradients(trained);
  const Value shrink = minimum(settings.clip_norm / (norm + 1e-6), 1);
  nodes.gradient_norm = norm.id();

  std::map<DType, Updater> updaters;
  for (auto [variable, weight, gradient] : trained) {
    nodes.gradients[variable] = gradient.id();
    const DType dtype = gradient.dtype();
    builder.resume(shared);
    const Updater& updater = updaters.try_emplace(dtype, settings, step, dtype).first->second;
    nodes.lr = updater.lr().id();
    const std::string name = graph.variables[variable].name;
    builder.begin({.name = name,
                   .op = kind,
                   .location = graph.origin_of(weight.id()).location,
                   .phase = Phase::Update});
    if (settings.clip_norm > 0) gradient = gradient * cast(shrink, dtype);
    if (settings.clip_value > 0)
      gradient = minimum(maximum(gradient, -settings.clip_value), settings.clip_value);
    builder.set_next(weight, cast(updater.updated(name, cast(weight, dtype), gradient), weight.dtype()));
  }
  std::vector<size_t> updated;
  for (const Trained& parameter : trained) updated.push_back(parameter.variable);
  for (size_t slot = first_slot; slot < graph.variables.size(); ++slot) updated.push_back(slot);
  builder.resume(shared);
  loss_scale.guard(updated, norm);
  return nodes;
}

}  // namespace toposc
