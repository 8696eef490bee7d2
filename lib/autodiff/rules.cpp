#include "autodiff/rules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/algebra.h"
#include "graph/ranks.h"

namespace toposc::lang {
namespace {

bool is_finite_constant(Value x) {
  const std::optional<Scalar> value = uniform_value(x);
  return value && std::isfinite(value->as_real());
}

Value times(Value cotangent, Value factor) {
  return is_finite_constant(factor) ? cotangent * factor : scale(cotangent, factor);
}

Value summable(Value x) { return cast(x, widened(x.dtype())); }

Value as_float(Value mask, Value like) { return cast(mask, like.dtype()); }

Value unary_cotangent(ScalarOp op, Value x, Value y, Value cotangent) {
  switch (op) {
    case ScalarOp::Cast:
      return cast(cotangent, x.dtype());
    case ScalarOp::Neg:
      return -cotangent;
    case ScalarOp::Abs:
      return select(x < 0, -cotangent, select(x > 0, cotangent, 0));
    case ScalarOp::Sqrt:
      return scale(cotangent, 0.5 / y);
    case ScalarOp::Exp:
      return scale(cotangent, y);
    case ScalarOp::Expm1:
      return scale(cotangent, exp(x));
    case ScalarOp::Log:
      return scale(cotangent, 1 / x);
    case ScalarOp::Log1p:
      return scale(cotangent, 1 / (x + 1));
    case ScalarOp::Sin:
      return scale(cotangent, cos(x));
    case ScalarOp::Cos:
      return scale(cotangent, -sin(x));
    case ScalarOp::Atan:
      return scale(cotangent, 1 / (x * x + 1));
    case ScalarOp::Tanh:
      return scale(cotangent, 1 - y * y);
    case ScalarOp::Erf:
      return scale(cotangent, exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
    default:
      return {};
  }
}

Value binary_cotangent(ScalarOp op, const Values& in, size_t input, Value y, Value cotangent) {
  const Value a = in[0];
  const Value b = in[1];
  const Value own = in[input];
  const Value other = in[1 - input];
  switch (op) {
    case ScalarOp::Add:
      return cotangent;
    case ScalarOp::Sub:
      return input == 0 ? cotangent : -cotangent;
    case ScalarOp::Mul:
    case ScalarOp::Scale:
    case ScalarOp::MulAdd:
      return times(cotangent, other);
    case ScalarOp::Div:
      if (input == 1) return scale(cotangent, -(y / b));
      if (const auto divisor = uniform_value(b); divisor && std::isnormal(divisor->as_real()))
        return cotangent / b;
      return scale(cotangent, 1 / b);
    case ScalarOp::Rem:
      return input == 0 ? cotangent : scale(cotangent, map(ScalarOp::Round, {(y - a) / b}));
    case ScalarOp::Pow:
      if (input == 0) return scale(cotangent, scale(b, pow(a, b - 1)));
      return scale(cotangent, y * log(select(equal(a, 0), 1, a)));
    case ScalarOp::Min:
    case ScalarOp::Max:
      return select(op == ScalarOp::Min ? own > other : own < other, 0,
                    select(equal(a, b), cotangent * 0.5, cotangent));
    default:
      return {};
  }
}

// For each element, the product of the others, found without dividing so that zeros need no care.
Value product_of_others(Value x, const Axes& axes) {
  const Axes order = joined(other_axes(axes, x.rank()), axes);
  const Value moved = transpose(x, order);
  const int last = x.rank() - static_cast<int>(axes.size());
  const Value rows = regroup(moved, last, x.rank(), {element_count(sizes_of(x, axes))});
  const auto before = [&](Value row) {
    return slice(accumulate(ScalarOp::Mul, row, last), last, -1, row.size(last), 1,
                 Scalar::integer(x.dtype(), 1));
  };
  return spread(reshape(before(rows) * flip(before(flip(rows, last)), last), moved.shape()), x.shape(),
                order);
}

struct Rule {
  Value y;
  Values in;
  size_t input;
  Value cotangent;

  Value operator()(primitive::Map how) const {
    if (how.op == ScalarOp::Select)
      return input == 1 ? select(in[0], cotangent, 0) : select(in[0], 0, cotangent);
    if (how.op == ScalarOp::MulAdd && input == 2) return cotangent;
    if (arity(how.op) == 1) return unary_cotangent(how.op, in[0], y, cotangent);
    return binary_cotangent(how.op, in, input, y, cotangent);
  }

  Value operator()(primitive::Reshape /*unused*/) const { return reshape(cotangent, in[0].shape()); }
  Value operator()(const primitive::View& how) const {
    return cast(fold(summable(cotangent), in[0].shape(), how.window), y.dtype());
  }
  Value operator()(const primitive::Fold& how) const { return view(cotangent, in[0].shape(), how.window); }

  Value operator()(const primitive::Reduce& how) const {
    const Value x = in[0];
    const auto everywhere = [&](Value reduced) { return unreduce(reduced, x.shape(), how.axes); };
    if (how.op == ScalarOp::Add) return everywhere(cotangent);
    if (how.op == ScalarOp::Mul) return scale(everywhere(cotangent), product_of_others(x, how.axes));
    const Value wins = equal(x, everywhere(y)) | is_nan(x);
    return select(wins, everywhere(cotangent / sum(as_float(wins, x), how.axes)), 0);
  }

  Value operator()(const primitive::Contract& how) const {
    const Axes& own = input == 0 ? how.left : how.right;
    const Axes& other = input == 0 ? how.right : how.left;
    // A label that only this operand has was summed over, so the cotangent repeats along it.
    Axes labels;
    Axes axes;
    for (int axis = 0; axis < std::ssize(own); ++axis) {
      if (own[axis] >= y.rank() && std::ranges::count(other, own[axis]) == 0) continue;
      labels.push_back(own[axis]);
      axes.push_back(axis);
    }
    return spread(contract(cotangent, axes_between(0, y.rank()), in[1 - input], other, labels, true),
                  in[input].shape(), axes);
  }

  Value operator()(primitive::Gather how) const {
    const Value zeros = y.builder().zeros({widened(y.dtype()), in[0].shape()});
    return cast(scatter(zeros, in[1], summable(cotangent), ScalarOp::Add, how.batch_rank), y.dtype());
  }

  Value operator()(const primitive::Scatter& how) const {
    if (!how.combine) return replaced_cotangent(how.batch_rank);
    if (how.combine == ScalarOp::Add)
      return input == 0 ? cotangent : gather(cotangent, in[1], how.batch_rank);
    return how.combine == ScalarOp::Mul ? multiplied_cotangent(how.batch_rank)
                                        : extreme_cotangent(how.batch_rank);
  }

  Value operator()(const primitive::Check& /*unused*/) const { return cotangent; }
  Value operator()(primitive::After /*unused*/) const { return input == 0 ? cotangent : Value(); }

  Value operator()(primitive::SumOverRanks /*unused*/) const {
    int64_t offset = 0;
    for (size_t earlier = 0; earlier < input; ++earlier) offset += in[earlier].count();
    return reshape(sum_over_ranks({slice(cotangent, 0, offset, in[input].count())})[0], in[input].shape());
  }

  template <typename Other>
  Value operator()(const Other& /*unused*/) const {
    throw std::logic_error("a primitive with float inputs has a derivative rule");
  }

  // Of several updates to one element, only the last counts.
  Value replaced_cotangent(int batch_rank) const {
    Builder& builder = y.builder();
    const Value indices = in[1];
    if (input == 0) return scatter(cotangent, indices, builder.zeros(in[2].type()), std::nullopt, batch_rank);
    const Value turn = reshape(builder.iota(indices.count()), indices.shape());
    const Value rows = builder.zeros({DType::I64, sizes_of(y, axes_between(0, batch_rank + 1))});
    const Value last_turn =
        gather(scatter(rows, indices, turn, std::nullopt, batch_rank), indices, batch_rank);
    return select(spread(equal(turn, last_turn), in[2].shape(), axes_between(0, indices.rank())),
                  gather(cotangent, indices, batch_rank), 0);
  }

  Value multiplied_cotangent(int batch_rank) const {
    const Value indices = in[1];
    if (input == 0) return scatter(cotangent, indices, in[2], ScalarOp::Mul, batch_rank);
    const Value is_zero = equal(in[2], 0);
    const Value factors = select(is_zero, 1, in[2]);
    const Value own_zeros = as_float(is_zero, y);
    const Value zeros = scatter(y.builder().zeros(y.type()), indices, own_zeros, ScalarOp::Add, batch_rank);
    const Value product = scale(cotangent, scatter(in[0], indices, factors, ScalarOp::Mul, batch_rank));
    return select(equal(gather(zeros, indices, batch_rank), own_zeros),
                  gather(product, indices, batch_rank) / factors, 0);
  }

  Value extreme_cotangent(int batch_rank) const {
    const Value indices = in[1];
    const Value kept = equal(in[0], y);
    const Value wins = equal(in[2], gather(y, indices, batch_rank));
    const Value share =
        cotangent / scatter(as_float(kept, y), indices, as_float(wins, y), ScalarOp::Add, batch_rank);
    return input == 0 ? select(kept, share, 0) : select(wins, gather(share, indices, batch_rank), 0);
  }
};

}  // namespace

Values input_cotangents(Value node, Value cotangent, const std::vector<bool>& wanted) {
  Builder& builder = node.builder();
  const Node forward = builder.graph().nodes[node.id()];
  Rule rule{.y = node, .cotangent = cotangent};
  for (const NodeId id : forward.inputs) rule.in.push_back(builder.value(id));
  Values cotangents(wanted.size());
  int64_t start = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    rule.input = i;
    if (const auto* joint = forward.as<primitive::Concat>()) {
      const int64_t size = rule.in[i].size(joint->axis);
      if (wanted[i]) cotangents[i] = slice(cotangent, joint->axis, start, size);
      start += size;
    } else if (wanted[i]) {
      cotangents[i] = std::visit(rule, forward.primitive);
    }
  }
  return cotangents;
}

}  // namespace toposc::lang
