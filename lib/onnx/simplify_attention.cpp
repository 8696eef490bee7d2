// matmul(softmax(masked(matmul(q, k') * scale)), v), with the scale in any place.
#include <algorithm>
#include <cmath>

#include "onnx/simplify.h"
#include "onnx/terms.h"
#include "onnx/triangle.h"

namespace toposc::onnx {
namespace {

constexpr int kMaxScoreSteps = 6;

// Whether a key with this score has a weight of exactly 0 beside any key with a plausible one.
bool hides_key(double score, DType dtype) { return score <= (dtype == DType::F16 ? -65504 : -1e9); }

// Some exporters transpose through three axes: reshape(transpose(reshape(k))).
Term untransposed_keys(Term keys) {
  const Term swapped = keys[0];
  if (keys.is("reshape") && swapped.is("transpose") && swapped[0].is("reshape") &&
      swapped.node().attribute("axes", Ints{}) == Ints{0, 2, 1}) {
    const Term original = swapped[0][0];
    Shape shape = keys.shape();
    std::swap(shape.rbegin()[0], shape.rbegin()[1]);
    if (original.shape() == shape && swapped.size(1) == keys.size(-2) && swapped.size(2) == keys.size(-1)) {
      return original;
    }
  }
  return swap_last_axes(keys);
}

// Whether no element can be -inf: an integer mask, or a choice between numbers, after some arithmetic.
bool is_plainly_finite(Term term, int depth = kMaxScoreSteps) {
  if (const std::optional<double> number = literal_number(term)) return std::isfinite(*number);
  if (!is_float(term.dtype())) return true;
  constexpr std::array kOps = {"cast",    "where",       "sub",          "mul",
                               "reshape", "expand_dims", "broadcast_to", "slice"};
  return depth > 0 && std::ranges::any_of(kOps, [&](const char* name) { return term.is(name); }) &&
         std::ranges::all_of(term.node().operands, [&](Term x) { return is_plainly_finite(x, depth - 1); });
}

// The steps from the product of queries and keys to the softmax, read backward.
class Scores {
 public:
  Scores(Term scores, const Uses& uses) : uses_(uses) {
    for (int step = 0; step < kMaxScoreSteps && scores && uses.at_most(scores, 1); ++step) {
      if (scores.is("matmul")) {
        product = scores;
        return;
      }
      scores = peel(scores);
    }
  }

  Term product;  // Absent if the scores are made in some other way.
  double scale = 1;
  bool causal = false;
  Terms biases;  // Added to the scaled product.
  Terms seen;    // Bools, false where the score is -inf.

 private:
  bool leads_to_product(Term term, int depth = kMaxScoreSteps) const {
    if (term.is("matmul")) return true;
    if (depth == 0 || !(term.is("mul") || term.is("div") || term.is("add") || term.is("where"))) return false;
    return std::ranges::any_of(term.node().operands, [&](Term x) {
      return x.shape() == term.shape() && uses_.at_most(x, 1) && leads_to_product(x, depth - 1);
    });
  }

  Term peel(Term scores) {
    if (const auto [x, factor] = without_factor(scores); x != scores) {
      scale *= factor;
      return scale > 0 && std::isfinite(scale) ? x : Term();
    }
    if (!scores.is("add") && !scores.is("where")) return {};
    const size_t first = scores.is("add") ? 0 : 1;
    for (const size_t i : {first, first + 1}) {
      if (scores[i].shape() != scores.shape() || !leads_to_product(scores[i])) continue;
      const Term other = scores[(2 * first) + 1 - i];
      if (scores.is("where")) return take_condition(scores[0], i == first, other) ? scores[i] : Term();
      take_bias(other);
      return scores[i];
    }
    return {};
  }

  void take_bias(Term bias) {
    if (const std::optional<Triangle> triangle = triangle_of(bias);
        triangle && triangle->lower.as_real() == 0) {
      const double upper = triangle->upper.as_real() * scale;
      if (upper == 0) return;
      if (hides_key(upper, bias.dtype())) return take_causal(upper, bias);
    }
    biases.push_back(scale == 1 ? bias : bias * scale);
  }

  void take_causal(double upper, Term mask) {
    causal = true;
    if (std::isfinite(upper)) finite_causal_ = mask;
  }

  bool take_condition(Term condition, bool keeps_where_true, Term filler) {
    const std::optional<double> fill = literal_number(filler);
    if (!fill || !hides_key(*fill * scale, filler.dtype())) return false;
    if (const std::optional<Triangle> triangle = triangle_of(condition);
        triangle && (triangle->lower.bits() != 0) == keeps_where_true) {
      if (triangle->upper != triangle->lower) take_causal(*fill, condition);
      return true;
    }
    const Term kept = keeps_where_true ? condition : op("logical_not", {condition});
    // A finite filler weighs all keys alike in a row that hides them all, and so does such a bias.
    if (std::isfinite(*fill)) {
      if (*fill * scale > -1e30) return false;
      biases.push_back(where(kept, 0, scale == 1 ? filler : filler * scale));
    } else {
      seen.push_back(kept);
    }
    return true;
  }

 public:
  // Another mask may hide the first keys as deeply as a finite causal one hides the last.
  bool is_ambiguous() const { return finite_causal_ && !(biases.empty() && seen.empty()); }

  // Absent, bool or additive.
  Term mask() const {
    Term condition;
    for (const Term term : seen) condition = condition ? op("logical_and", {condition, term}) : term;
    Term bias;
    for (const Term term : biases) bias = bias ? bias + term : term;
    if (!bias || !condition) return bias ? bias : condition;
    return where(condition, bias, -kInfinity);
  }

 private:
  const Uses& uses_;
  Term finite_causal_;
};

// `attention` gives zeros for a query that sees no key, where a softmax gives NaN.
Term with_nan_rows(Term result, Term mask, bool causal, const Shape& scores) {
  Term seen = mask.dtype() == DType::Bool ? mask : op("not_equal", {mask, -kInfinity});
  if (seen.rank() == 0) seen = reshape(seen, {1});
  if (causal)
    seen = op("tril", {broadcast_to(seen, broadcast_shapes(seen.shape(), {scores.end() - 2, scores.end()}))});
  return where(reduce("any", seen, {-1}, true), result, std::nan(""));
}

}  // namespace

Term as_attention(Term root, const Uses& uses) {
  if (!root.is("matmul") || !uses.at_most(root[0], 1)) return {};
  Term weights = root[0];
  // Dropout that is off in inference is on in training, as attention's own is.
  const bool drops = weights.is("dropout") && !weights.node().attributes.contains("training");
  const double dropout = drops ? weights.node().attribute("p", 0.0) : 0;
  if (drops) weights = weights[0];
  const bool cleans = weights.is("where") && weights[0].is("isnan") && weights[0][0] == weights[2] &&
                      number_beside(weights[1], weights[2]) == 0.0;
  if (cleans) weights = weights[2];
  if (!weights.is("softmax") || !uses.at_most(weights, cleans ? 2 : 1) || weights.rank() < 2) return {};
  const Ints axes = weights.node().attribute("axis", Ints{-1});
  if (axes.size() != 1 || weights.axis(axes[0]) != weights.rank() - 1) return {};

  const Scores scores(weights[0], uses);
  if (!scores.product || scores.is_ambiguous()) return {};
  const Scaled q = without_factor(scores.product[0]);
  const Scaled k = without_factor(scores.product[1]);
  const double scale = scores.scale * q.factor * k.factor;
  if (std::min({q.x.rank(), k.x.rank(), root[1].rank()}) < 2 || !std::isfinite(scale)) return {};

  Attributes attributes{{"causal", scores.causal}, {"dropout_p", dropout}};
  const bool is_usual = std::abs((scale * std::sqrt(static_cast<double>(q.x.size(-1)))) - 1) < 3e-7;
  if (!is_usual || root.dtype() == DType::F64) attributes["scale"] = scale;
  const Term mask = scores.mask();
  const Term result = op("attention", {q.x, untransposed_keys(k.x), root[1], mask}, attributes);
  const bool is_exact = !mask || cleans || (mask.dtype() != DType::Bool && is_plainly_finite(mask));
  return is_exact ? result : with_nan_rows(result, mask, scores.causal, weights.shape());
}

}  // namespace toposc::onnx
