// Random bits are a hash of the seed, the step, the node's name and the element's position, so they are
// the same on every device, in any order, and when recomputed.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ranks.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

constexpr std::string_view kRandomState = "random.state";

// The seed's two halves, and the number of steps so far.
Value random_state(Builder& builder) {
  const std::vector<Variable>& variables = builder.graph().variables;
  const auto known = std::ranges::find_if(
      variables, [](const Variable& variable) { return variable.internal && variable.name == kRandomState; });
  if (known != variables.end()) return builder.value(known->node);
  const Type type{DType::U32, {3}};
  const auto initial = [type](uint64_t seed) {
    Tensor state(type);
    state.set(0, Scalar::from_bits(DType::U32, seed));
    state.set(1, Scalar::from_bits(DType::U32, seed >> 32));
    return state;
  };
  const Value state = builder.declare(
      {.name = std::string(kRandomState), .role = Role::State, .internal = true, .initial = initial}, type);
  builder.set_next(state, state + integer_vector(builder, {0, 0, 1}, DType::U32));
  return state;
}

// A bijection on u32 in which each bit of the input affects every bit of the result.
Value scrambled(Value bits) {
  bits = (bits ^ (bits >> 16)) * 0x7FEB352DU;
  bits = (bits ^ (bits >> 15)) * 0x846CA68BU;
  return bits ^ (bits >> 16);
}

// FNV-1a, since std::hash may differ between standard libraries.
uint64_t stream_of(std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325U;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3U;
  return hash;
}

Value random_bits(Builder& builder, const Shape& shape) {
  const int64_t count = element_count(shape);
  if (count > int64_t{1} << 32)
    fail("a random node may have at most 2^32 elements, found ", to_string(shape));
  const std::string name = builder.graph().origins[builder.origin()].name;
  const uint64_t stream = stream_of(cat(name, "#", builder.draws()[name]++));
  const Value state = random_state(builder);
  Value inner = builder.scalar(Scalar::from_bits(DType::U32, stream));
  Value outer = builder.scalar(Scalar::from_bits(DType::U32, stream >> 32));
  for (const Value word :
       joined({pick(state, 0, 0), pick(state, 0, 1), pick(state, 0, 2)}, builder.iterations())) {
    inner = scrambled(inner ^ cast(word, DType::U32));
    outer = scrambled(outer + inner);
  }
  Value places = reshape(builder.iota(count, DType::U32), shape);
  if (builder.graph().distributed) places = places + cast(rank_offset(builder, count), DType::U32);
  return scrambled(scrambled(places ^ inner) + outer);
}

// Multiples of 2 ^ -precision in [0, 1), each of which the dtype holds exactly.
Value unit_uniform(Builder& builder, const Shape& shape, DType dtype, int precision = 24) {
  return cast(bitcast(random_bits(builder, shape) >> (32 - precision), DType::I32), dtype) *
         std::ldexp(1.0, -precision);
}

// In (0, 1), so that its logarithm is finite and not 0.
Value open_uniform(Builder& builder, const Shape& shape, DType dtype) {
  return unit_uniform(builder, shape, dtype, 23) + std::ldexp(1.0, -24);
}

DType drawn_dtype(const Call& call) {
  if (!is_float(call.dtype())) fail("expected 'dtype' to be a float, found ", call.dtype());
  return widened(call.dtype());
}

Value expand_uniform(Call& call) {
  int precision = 24;
  if (is_narrow_float(call.dtype())) precision = call.dtype() == DType::F16 ? 11 : 8;
  const Value unit = unit_uniform(call.builder(), call.integers("shape"), drawn_dtype(call), precision);
  return cast(unit * (call.real("high") - call.real("low")) + call.real("low"), call.dtype());
}

// The Box-Muller transform.
Value expand_normal(Call& call) {
  const Value radius =
      sqrt(log(open_uniform(call.builder(), call.integers("shape"), drawn_dtype(call))) * -2);
  const Value angle = unit_uniform(call.builder(), radius.shape(), radius.dtype()) * (2 * std::numbers::pi);
  return cast(radius * cos(angle) * call.real("std") + call.real("mean"), call.dtype());
}

Value expand_bernoulli(Call& call) {
  const Value p = call[0];
  return cast(unit_uniform(call.builder(), p.shape(), p.dtype()) < p, p.dtype());
}

// The largest logit after adding Gumbel noise is distributed as the softmax.
Value expand_categorical(Call& call) {
  const Value logits = call[0];
  const Value noise = -log(-log(open_uniform(call.builder(), logits.shape(), logits.dtype())));
  return lang::call(call.builder(), "argmax", {logits + noise}, {{"axis", call.integer("axis")}});
}

Value expand_dropout(Call& call) {
  const double p = fraction(call, "p");
  if (p == 0 || !(call.has("training") ? call.flag("training") : call.builder().graph().training))
    return call[0];
  const Value kept =
      random_bits(call.builder(), call[0].shape()) >= Scalar::real(DType::U32, std::ldexp(p, 32));
  return select(kept, call[0] * (p == 1 ? 0 : 1 / (1 - p)), 0);
}

}  // namespace

OpFamily random_ops() {
  using enum Domain;
  const std::vector<AttributeSpec> type = {required("shape", AttributeKind::Ints),
                                           with_default("dtype", DType::F32)};
  return {
      "Random numbers",
      {
          {"uniform",
           "Uniform from `low` to `high`. Like every op here, it draws anew at each step and in each "
           "iteration of a scan.",
           {},
           joined(type, {with_default("low", 0.0), with_default("high", 1.0)}),
           Any,
           expand_uniform},
          {"normal",
           "Normal with the given mean and standard deviation.",
           {},
           joined(type, {with_default("mean", 0.0), with_default("std", 1.0)}),
           Any,
           expand_normal},
          {"bernoulli", "1 with probability `p`, and otherwise 0.", {{"p"}}, {}, Floats, expand_bernoulli},
          {"categorical",
           "An i64 position along the axis, drawn with the probabilities `softmax(logits)`.",
           {{"logits"}},
           {with_default("axis", -1)},
           Floats,
           expand_categorical},
          {"dropout",
           "In training, zeroes each element with probability `p` and divides the rest by `1 - p`. Otherwise "
           "`x`. `training` forces the choice.",
           {{"x"}},
           {with_default("p", 0.5), optional("training", AttributeKind::Bool)},
           Floats,
           expand_dropout},
      }};
}

}  // namespace toposc::lang
