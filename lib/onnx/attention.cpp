#include <cmath>

#include "onnx/node.h"

namespace toposc::onnx {
namespace {

enum AttentionInput : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyLengths };

// [batch, length, heads * depth] becomes [batch, length, heads, depth].
Term split_heads(Term x, int64_t heads) {
  return regroup(x, 2, 3, {heads, x.size(2) / checked_size(heads, "a number of heads", 1)});
}

Term merge_heads(Term x) { return regroup(x, 2, 4, {x.size(2) * x.size(3)}); }

Term heads_first(Node& node, size_t index, std::string_view heads) {
  node.ignore(heads);
  if (node[index].rank() == 4) return node[index];
  return move_axis(split_heads(node[index], node.get<int64_t>(heads)), 2, 1);
}

Term as_bias(Term mask, DType dtype) {
  if (mask.dtype() != DType::Bool) return cast(mask, dtype);
  return where(mask, mask.draft().scalar(dtype, 0), -kInfinity);
}

// Narrows a mask, which may be absent, to the keys that are `seen`.
Term restricted(Term mask, Term seen) {
  if (!mask) return seen;
  return mask.dtype() == DType::Bool ? op("logical_and", {mask, seen}) : where(seen, mask, -kInfinity);
}

Term key_mask(Node& node, Term k) {
  Term mask = node.optional(kMask);
  const int64_t keys = k.size(2);
  if (mask && mask.dtype() != DType::Bool) mask = cast(mask, k.dtype());
  if (mask && mask.size(-1) < keys && (node.opset >= 24 || mask.size(-1) != 1)) {
    mask =
        op("pad", {mask},
           {{"after", Ints{keys - mask.size(-1)}}, {"value", mask.dtype() == DType::Bool ? 0 : -kInfinity}});
  }
  if (!node.optional(kKeyLengths)) return mask;
  return restricted(mask, op("less", {arange(node.draft, keys), along(node[kKeyLengths], 0, 4)}));
}

Term convert_attention(Node& node) {
  node.ignore("softmax_precision");  // The ops never compute in less than f32.
  const Term q = heads_first(node, kQuery, "q_num_heads");
  Term k = heads_first(node, kKey, "kv_num_heads");
  Term v = heads_first(node, kValue, "kv_num_heads");
  if (node.optional(kPastKey)) k = concat({node[kPastKey], k}, 2);
  if (node.optional(kPastValue)) v = concat({node[kPastValue], v}, 2);
  node.give(1, k);
  node.give(2, v);
  v = cast(v, q.dtype());

  const int64_t past = node.optional(kPastKey) ? node[kPastKey].size(2) : 0;
  const bool causal = node.flag("is_causal");
  const Term mask = key_mask(node, k);
  const Term everything = node.draft.full({q.size(2), k.size(2)}, Scalar::integer(DType::Bool, 1));
  const Term whole_mask = causal ? restricted(mask, op("tril", {everything}, {{"k", past}})) : mask;

  // Spelled out for the soft cap and the fourth output. Without them this is dead code.
  const auto for_each_query_head = [&](Term x) {
    return op("repeat", {x},
              {{"repeats", q.size(1) / checked_size(x.size(1), "a number of heads", 1)}, {"axis", 1}});
  };
  const double scale = node.real("scale", 1 / std::sqrt(static_cast<double>(q.size(3))));
  const double cap = node.real("softcap", 0);
  Terms stages{op("matmul", {widen(q), swap_last_axes(for_each_query_head(widen(k)))}) * scale};
  stages.push_back(whole_mask ? stages.back() + as_bias(whole_mask, stages.back().dtype()) : stages.back());
  stages.push_back(cap > 0 ? op("tanh", {stages.back() / cap}) * cap : stages.back());
  stages.push_back(op("softmax", {stages.back()}));
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages))
    fail("expected 'qk_matmul_output_mode' from 0 to 3, found ", stage);
  node.give(3, cast(stages[stage], q.dtype()));

  Attributes attributes{{"causal", causal && past == 0}};
  if (node.has("scale")) attributes["scale"] = scale;
  const Term result = cap > 0 ? op("matmul", {cast(stages.back(), q.dtype()), for_each_query_head(v)})
                              : op("attention", {q, k, v, past == 0 ? mask : whole_mask}, attributes);
  return node[kQuery].rank() == 4 ? result : merge_heads(move_axis(result, 1, 2));
}

Term convert_rotary_embedding(Node& node) {
  node.ignore("num_heads");
  const bool has_heads = node[0].rank() == 4;
  const Term x = has_heads ? node[0] : split_heads(node[0], node.get<int64_t>("num_heads"));
  const int64_t given = checked_size(node.integer("rotary_embedding_dim", 0), "a rotary size");
  const int64_t turned = given == 0 ? x.size(3) : given;
  const int64_t pairs = turned / 2;
  const auto table = [&](size_t index) {
    const Term rows = node.optional(3) ? op("gather", {node[index], node[3]}) : node[index];
    return insert_axis(slice(rows, -1, 0, pairs), has_heads ? 1 : 2);
  };
  const Term cosines = table(1);
  const Term sines = table(2);
  const bool interleaved = node.flag("interleaved");
  const Term first = interleaved ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, pairs);
  const Term second = interleaved ? slice(x, 3, 1, turned, 2) : slice(x, 3, pairs, turned);
  const Terms halves{cosines * first - sines * second, sines * first + cosines * second};
  Term result = interleaved ? regroup(stack(halves, 4), 3, 5, {turned}) : concat(halves, 3);
  if (turned < x.size(3)) result = concat({result, slice(x, 3, turned, x.size(3))}, 3);
  return has_heads ? result : merge_heads(result);
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", convert_attention}, {"RotaryEmbedding", convert_rotary_embedding}};
}

}  // namespace toposc::onnx
