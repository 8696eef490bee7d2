// matmul(softmax(masked(matmul(q, k') * scale)), v), with the scale in any place.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/simplify.h"
#include "onnx/terms.h"
#include "onnx/triangle.h"

namespace toposc::onnx {
namespace {

constexpr int kMaxScoreSteps = 8;
constexpr int64_t kMaxInspectedElements = int64_t{1} << 18;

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

// Whether no element is -inf: it is made from integers and stored numbers by a little arithmetic.
bool is_plainly_finite(Term term, int depth = kMaxScoreSteps) {
  if (const std::optional<double> number = literal_number(term)) return std::isfinite(*number);
  if (!is_float(term.dtype())) return true;
  if (term.node().dependence != Dependence::Inputs && term.node().largest <= kMaxInspectedElements) {
    const std::optional<Tensor> finite = term.draft().evaluate(op("all", {op("isfinite", {term})}));
    return finite && finite->at(0).bits() != 0;
  }
  constexpr std::array kOps = {"cast",        "where",        "sub",   "mul",  "reshape",
                               "expand_dims", "broadcast_to", "slice", "tril", "triu"};
  return depth > 0 && std::ranges::any_of(kOps, [&](const char* name) { return term.is(name); }) &&
         std::ranges::all_of(term.node().operands, [&](Term x) { return is_plainly_finite(x, depth - 1); });
}

// One step that masks the scaled scores: `scores + value` or, with a condition, `where(seen, scores, value)`.
struct Masking {
  Term value;
  Term seen;

  // What a causal one does to the keys after the query.
  std::optional<double> causal_value() const {
    const std::optional<Triangle> triangle = triangle_of(seen ? seen : value);
    if (!triangle || triangle->lower == triangle->upper ||
        (triangle->lower.as_real() != 0) != static_cast<bool>(seen))
      return {};
    return seen ? literal_number(value) : triangle->upper.as_real();
  }
  bool removes_keys() const { return seen && literal_number(value) == -kInfinity; }
};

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

  // Removes a step that `causal` can stand for. A finite one must be alone, since another could hide the
  // earlier keys just as deeply.
  bool take_causal() {
    for (auto step = steps_.begin(); step != steps_.end(); ++step) {
      const double value = step->causal_value().value_or(0);
      if (value == -kInfinity || (steps_.size() == 1 && hides_key(value, product.dtype()))) {
        steps_.erase(step);
        return true;
      }
      if (step->seen && !step->removes_keys()) break;  // It may bring back keys that were removed before it.
    }
    return false;
  }

  // Whether each filler is so large that adding it to a score gives the filler itself.
  bool is_additive() const {
    return std::ranges::all_of(
        steps_, [&](const Masking& step) { return !step.seen || literal_number(step.value) <= -1e30; });
  }

  // All the steps as one mask: absent, bool or additive.
  Term mask() const {
    const bool is_bool = std::ranges::all_of(steps_, &Masking::removes_keys);
    Term mask;
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (is_bool) {
        mask = mask ? op("logical_and", {mask, step->seen}) : step->seen;
      } else if (step->seen) {
        mask = where(step->seen, mask ? Argument(mask) : Argument(0), step->value);
      } else {
        mask = mask ? mask + step->value : step->value;
      }
    }
    return mask;
  }

  Term product;  // Absent if the scores are made in some other way.
  double scale = 1;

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
      const Term value = scale == 1 ? other : other * scale;
      if (scores.is("where")) {
        if (!literal_number(value)) return {};
        steps_.push_back({value, i == first ? scores[0] : op("logical_not", {scores[0]})});
      } else if (literal_number(value) != 0.0) {
        steps_.push_back({value});
      }
      return scores[i];
    }
    return {};
  }

  const Uses& uses_;
  std::vector<Masking> steps_;  // The last comes first.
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

  Scores scores(weights[0], uses);
  const bool causal = scores.product && scores.take_causal();
  if (!scores.product || !scores.is_additive()) return {};
  const Scaled q = without_factor(scores.product[0]);
  const Scaled k = without_factor(scores.product[1]);
  const double scale = scores.scale * q.factor * k.factor;
  if (std::min({q.x.rank(), k.x.rank(), root[1].rank()}) < 2 || !std::isfinite(scale)) return {};

  Attributes attributes{{"causal", causal}, {"dropout_p", dropout}};
  const bool is_usual = std::abs((scale * std::sqrt(static_cast<double>(q.x.size(-1)))) - 1) < 3e-7;
  if (!is_usual || root.dtype() == DType::F64) attributes["scale"] = scale;
  const Term mask = scores.mask();
  const Term result = op("attention", {q.x, untransposed_keys(k.x), root[1], mask}, attributes);
  const bool is_exact = !mask || cleans || (mask.dtype() != DType::Bool && is_plainly_finite(mask));
  return is_exact ? result : with_nan_rows(result, mask, causal, weights.shape());
}

}  // namespace toposc::onnx
