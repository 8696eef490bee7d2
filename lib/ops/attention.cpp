#include <algorithm>
#include <cmath>

#include "ops/family.h"

namespace toposc::lang {
namespace {

// The labels of attention's matrices. Those of the batch axes are their positions.
enum MatrixLabel : uint8_t { kQueries = kMaxRank, kKeys, kDepth, kValueDepth };

// Multiplies tensors of one rank whose batch axes broadcast, and sums over those that are 1 in `shape`.
Value matrix_product(Value a, const Axes& a_matrix, Value b, const Axes& b_matrix, const Axes& matrix,
                     const Shape& shape, bool skips_zeros = false) {
  const Axes batch = axes_between(0, a.rank() - 2);
  Axes kept = batch;
  std::erase_if(kept, [&](int axis) { return shape[axis] == 1 && (a.size(axis) != 1 || b.size(axis) != 1); });
  return reshape(contract_broadcasting(a, joined(batch, a_matrix), b, joined(batch, b_matrix),
                                       joined(kept, matrix), skips_zeros),
                 shape);
}

Shape with_last_size(Value x, int64_t size) {
  return joined(sizes_of(x, axes_between(0, x.rank() - 1)), {size});
}

// `hidden` where a query comes before its key, if the attention is causal.
Value causally(const Call& call, Value scores, double hidden) {
  if (!call.flag("causal")) return scores;
  const Value keys = positions(call.builder(), scores.shape(), scores.rank() - 1);
  return select(keys <= cast(positions(call.builder(), scores.shape(), scores.rank() - 2), keys.dtype()),
                scores, hidden);
}

Value masked_scores(const Call& call, Value q) {
  const Value k = call[1];
  const Value mask = call[3];
  const Shape shape = with_last_size(q, k.size(-2));
  Value scores = matrix_product(q, {kQueries, kDepth}, k, {kKeys, kDepth}, {kQueries, kKeys}, shape) *
                 call.real("scale");
  if (mask) scores = is_float(mask.dtype()) ? scores + mask : select(mask, scores, -kInfinity);
  return scores;
}

Value per_query(Value values, Value like) { return unreduce(values, like.shape(), {like.rank() - 1}); }

// Attention on operands of one rank, where q has every batch axis in full.
Value expand_attend(Call& call) {
  const Value scores = masked_scores(call, call[0]);
  const Axes row = {scores.rank() - 1};
  const Value peak = reduce(ScalarOp::Max, causally(call, scores, -kInfinity), row);
  const Value shift = detach(select(equal(peak, -kInfinity), 0, peak));
  Value weights = causally(call, exp(scores - per_query(shift, scores)), 0);
  const Value total = sum(weights, row);
  const Value share = select(equal(total, 0), 0, 1 / total);
  call.save({shift, share});
  if (call.real("dropout_p") > 0)
    weights = lang::call(call.builder(), "dropout", {weights}, {{"p", call.real("dropout_p")}});
  const Value mixed =
      matrix_product(weights, {kQueries, kKeys}, call[2], {kKeys, kValueDepth}, {kQueries, kValueDepth},
                     with_last_size(scores, call[2].size(-1)), call.flag("causal"));
  return mixed * per_query(share, mixed);
}

// Keeps two numbers for each query, and computes the scores again.
Values attend_derivative(const Call& call, Value cotangent) {
  const Value q = call[0];
  const Value k = call[1];
  const Value v = call[2];
  const Value scores = masked_scores(call, after(q, cotangent));
  const Value weights = causally(call, exp(scores - per_query(call.saved(0), scores)), 0);
  const Value shared = scale(cotangent, per_query(call.saved(1), cotangent));
  const Value expected = sum(scale(shared, call.result()), {q.rank() - 1});
  const Value of_weights = matrix_product(shared, {kQueries, kValueDepth}, v, {kKeys, kValueDepth},
                                          {kQueries, kKeys}, scores.shape(), true);
  const Value of_scores = scale(of_weights - per_query(expected, scores), weights);
  return {
      matrix_product(of_scores, {kQueries, kKeys}, k, {kKeys, kDepth}, {kQueries, kDepth}, q.shape(), true) *
          call.real("scale"),
      matrix_product(of_scores, {kQueries, kKeys}, q, {kQueries, kDepth}, {kKeys, kDepth}, k.shape(), true) *
          call.real("scale"),
      matrix_product(shared, {kQueries, kValueDepth}, weights, {kQueries, kKeys}, {kKeys, kValueDepth},
                     v.shape(), true),
      call[3] && is_float(call[3].dtype()) ? sum_to(of_scores, call[3].shape()) : Value()};
}

Value with_rank(Value x, int rank) { return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape())); }

// How many query heads share each head of the keys or values, if that takes more than broadcasting.
int64_t head_group_size(Value q, Value k) {
  if (q.rank() < 3 || k.size(-3) <= 1 || q.size(-3) <= k.size(-3) || q.size(-3) % k.size(-3) != 0) return 1;
  return q.size(-3) / k.size(-3);
}

// q, k, v and any mask, in one rank and with q broadcast to the batch.
Values aligned_attention_operands(const Call& call) {
  Values operands(call.operands().begin(), call.operands().begin() + 3);
  const int rank = std::max({call[0].rank(), call[1].rank(), call[2].rank()});
  if (std::min({call[0].rank(), call[1].rank(), call[2].rank()}) < 2 ||
      call[0].size(-1) != call[1].size(-1) || call[1].size(-2) != call[2].size(-2)) {
    fail("expected q [..., queries, depth], k [..., keys, depth] and v [..., keys, value depth], found ",
         to_string(call[0].shape()), ", ", to_string(call[1].shape()), " and ", to_string(call[2].shape()));
  }
  for (Value& operand : operands) operand = with_rank(operand, rank);
  const int64_t group = head_group_size(operands[0], operands[1]);
  Shape batch = sizes_of(operands[0], axes_between(0, rank - 2));
  for (const Value operand : {operands[1], operands[2]}) {
    Shape own = sizes_of(operand, axes_between(0, rank - 2));
    if (group > 1 && own.back() > 1) own.back() *= group;
    batch = broadcast_shapes(batch, own);
  }
  operands[0] = broadcast_to(operands[0], joined(batch, {call[0].size(-2), call[0].size(-1)}));
  if (const Value mask = call[3]) {
    if (is_integer(mask.dtype())) fail("expected 'mask' to be bool or floats, found ", mask.type());
    expect_broadcasts_to(mask, "mask", with_last_size(operands[0], call[1].size(-2)));
    operands.push_back(with_rank(is_float(mask.dtype()) ? cast(mask, call[0].dtype()) : mask, rank));
  }
  return operands;
}

std::vector<OperandSpec> attention_operands() {
  return {{"q"}, {"k"}, {"v"}, optional_operand("mask", OperandSpec::Kind::Free)};
}

std::vector<AttributeSpec> attention_attributes() {
  return {with_default("causal", false), optional("scale", AttributeKind::Float),
          with_default("dropout_p", 0.0)};
}

Value expand_attention(Call& call) {
  static const Op kAttend{
      "attend",         "", attention_operands(), attention_attributes(), Domain::Floats, expand_attend,
      attend_derivative};
  // Dropped weights are not recomputed: the expansion's own derivative keeps them.
  static const Op kAttendDropping{"attend",       "",           attention_operands(), attention_attributes(),
                                  Domain::Floats, expand_attend};
  Values operands = aligned_attention_operands(call);
  const Shape shape = with_last_size(operands[0], call[2].size(-1));
  const int64_t group = head_group_size(operands[0], operands[1]);
  for (Value& operand : operands) {
    if (group == 1) continue;
    const int heads = operand.rank() - 3;
    const int64_t members = operand.size(heads) == shape[heads] ? group : 1;
    operand = regroup(operand, heads, heads + 1, {operand.size(heads) / members, members});
  }
  const bool drops = fraction(call, "dropout_p") > 0 && call.builder().graph().training;
  Attributes attributes = call.attributes();
  attributes.try_emplace("scale", 1 / std::sqrt(static_cast<double>(std::max<int64_t>(call[0].size(-1), 1))));
  if (!drops) attributes.erase("dropout_p");
  return reshape(
      call.builder().call(drops ? kAttendDropping : kAttend, {operands.begin(), operands.end()}, attributes),
      shape);
}

// [..., length, pairs]
Value rotation_angles(const Call& call, int64_t pairs) {
  Builder& builder = call.builder();
  const Value x = call[0];
  Value places = call[1];
  if (!places || places.rank() == 0) {
    const Value steps = builder.iota(x.size(-2));
    places = places ? steps + cast(places, DType::I64) : steps;
  }
  expect_broadcasts_to(places, "positions", sizes_of(x, axes_between(0, x.rank() - 1)));
  expect_shape(call[2], "frequencies", {pairs});
  const Value frequencies = call[2] ? cast(call[2], x.dtype())
                                    : pow(call.real("base"), cast(builder.iota(pairs), x.dtype()) / -pairs);
  return insert_axis(cast(places, x.dtype()), places.rank()) * frequencies;
}

Value expand_rotary_embedding(Call& call) {
  const Value x = call[0];
  expect_rank_at_least(x, "x", 2);
  const int last = x.rank() - 1;
  const int64_t width = call.has("rotary_dim") ? bounded(call, "rotary_dim", 0) : x.size(last);
  if (width % 2 != 0 || width > x.size(last))
    fail("expected to rotate an even number of the ", x.size(last), " features, found ", width);
  // The two members of each pair lie along an axis of their own, after the pairs' axis or before it.
  const bool interleaved = call.flag("interleaved");
  const int member = interleaved ? 1 : 0;
  const Value paired = regroup(slice(x, last, 0, width), last, last + 1,
                               interleaved ? Shape{width / 2, 2} : Shape{2, width / 2});
  Value angles = rotation_angles(call, width / 2);
  angles = insert_axis(angles, angles.rank() - 1 + member);
  const Value signs = insert_axis(real_vector(call.builder(), {-1, 1}, x.dtype()), 1 - member);
  const Value rotated = paired * cos(angles) + flip(paired, last + member) * (sin(angles) * signs);
  return concat({regroup(rotated, last, last + 2, {width}), slice(x, last, width, x.size(last) - width)},
                last);
}

}  // namespace

OpFamily attention_ops() {
  return {
      "Attention",
      {
          {"attention",
           "`softmax(q k' * scale + mask) v` over the last two axes; `scale` defaults to `1 / sqrt(depth)`. "
           "The other axes broadcast, "
           "and the heads of `k` and `v`, third from last, may each serve a run of those of `q`. A bool "
           "`mask` is true where a key "
           "may be seen. With `causal`, query `i` sees keys 0 to `i`. A query that sees none gives zeros.",
           attention_operands(), attention_attributes(), Domain::Floats, expand_attention},
          {"rotary_embedding",
           "Rotates pairs of the first `rotary_dim` features of `x` `[..., length, features]` by position "
           "times frequency. A pair is "
           "half the features apart unless `interleaved`. `positions` is the first one, 0 by default, or all "
           "of them. "
           "`frequencies` default to `base ^ (-i / pairs)`.",
           {{"x"},
            optional_operand("positions", OperandSpec::Kind::Index),
            optional_operand("frequencies", OperandSpec::Kind::Free)},
           {with_default("base", 10000.0), with_default("interleaved", false),
            optional("rotary_dim", AttributeKind::Int)},
           Domain::Floats,
           expand_rotary_embedding},
      }};
}

}  // namespace toposc::lang
