#include "onnx/simplify.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/terms.h"

namespace toposc::onnx {
namespace {

constexpr int kMaxFactors = 8;

// As near as the dtype's rounding and an author's seven digits allow.
bool is_near(std::optional<double> value, double wanted, DType dtype) {
  const double tolerance = dtype == DType::F64 ? 1e-15 : (is_narrow_float(dtype) ? 4e-3 : 1e-6);
  return value && std::abs(*value - wanted) <= tolerance * std::abs(wanted);
}

// The operand that a sum or a product combines with the one that `accepts` picks out.
template <typename Predicate>
Term other_operand(Term term, std::string_view name, const Predicate& accepts) {
  if (!term.is(name)) return {};
  if (accepts(term[1], term[0])) return term[0];
  return accepts(term[0], term[1]) ? term[1] : Term();
}

// `factor` times the product of `terms`.
struct Product {
  Terms terms;
  double factor = 1;
};

Product product_of(Term root) {
  Product product;
  for (Terms pending{root}; !pending.empty();) {
    const auto [x, factor] = without_factor(pending.back());
    pending.pop_back();
    product.factor *= factor;
    const bool has_room = product.terms.size() + pending.size() < kMaxFactors;
    if (has_room && x.is("mul")) {
      pending.insert(pending.end(), {x[0], x[1]});
    } else if (has_room && x.is("square")) {
      pending.insert(pending.end(), {x[0], x[0]});
    } else {
      product.terms.push_back(x);
    }
  }
  return product;
}

// The inner sum of GELU's approximation: x + 0.044715 x^3.
bool is_gelu_cubic(Term sum, Term x) {
  const Term cubic = other_operand(sum, "add", [&](Term a, Term) { return a == x; });
  if (!cubic) return false;
  const Product product = product_of(cubic);
  return product.terms == Terms{x, x, x} && is_near(product.factor, 0.044715, x.dtype());
}

// x * (1 + erf(x / sqrt(2))) / 2, or its approximation, with the factors in any order.
Term as_gelu(Term root, const Uses& /*uses*/) {
  const Product product = product_of(root);
  if (product.terms.size() != 2 || product.factor != 0.5) return {};
  for (const int first : {0, 1}) {
    const Term x = product.terms[first];
    const Term gate = other_operand(product.terms[1 - first], "add",
                                    [](Term a, Term b) { return number_beside(a, b) == 1.0; });
    if (!gate.is("erf") && !gate.is("tanh")) continue;
    const auto [inner, factor] = without_factor(gate[0]);
    if (gate.is("erf") && inner == x && is_near(factor, 1 / std::numbers::sqrt2, x.dtype()))
      return op("gelu", {x});
    if (gate.is("tanh") && is_gelu_cubic(inner, x) &&
        is_near(factor, std::sqrt(2 / std::numbers::pi), x.dtype())) {
      return op("gelu", {x}, {{"approximate", "tanh"}});
    }
  }
  return {};
}

Term as_silu(Term root, const Uses& /*uses*/) {
  const Term x = other_operand(root, "mul", [](Term a, Term b) { return a.is("sigmoid") && a[0] == b; });
  return x ? op("silu", {x}) : Term();
}

// The first axis, counted from the end, of a mean over the last axes that keeps them.
std::optional<int64_t> trailing_mean(Term mean) {
  if (!mean.is("mean") || !mean.node().attribute("keepdims", false)) return std::nullopt;
  Ints axes = mean.node().attribute("axis", Ints{});
  for (int64_t& axis : axes) axis = mean.axis(axis) - mean.rank();
  std::ranges::sort(axes);
  return !axes.empty() && axes == ints_between(axes[0], 0) ? std::optional(axes[0]) : std::nullopt;
}

// The root of which the term is the reciprocal.
Term inverted_root(Term term) {
  if (term.is("div") && number_beside(term[0], term[1]) == 1.0 && term[1].is("sqrt")) return term[1];
  if (term.is("reciprocal") && term[0].is("sqrt")) return term[0];
  return term.is("rsqrt") ? term : Term();
}

bool is_same_value(Term a, Term b) {
  return a == b || (a.is("sub") && b.is("sub") && a[0] == b[0] && a[1] == b[1]);
}

// x / sqrt(mean(x^2) + eps), which is a layer norm if x has been centred.
Term as_norm(Term root, const Uses& /*uses*/) {
  Term x = other_operand(root, "mul", [](Term a, Term) { return static_cast<bool>(inverted_root(a)); });
  Term deviation = x ? inverted_root(root[root[0] == x ? 1 : 0]) : Term();
  if (root.is("div") && root[1].is("sqrt")) std::tie(x, deviation) = std::pair(root[0], root[1]);
  const Term shifted = deviation[0];
  const Term mean = other_operand(shifted, "add", [](Term a, Term b) { return number_beside(a, b) >= 0.0; });
  const std::optional<int64_t> axis = trailing_mean(mean);
  if (!axis) return {};
  const Term squares = mean[0];
  if (!squares.is("square") && !(squares.is("mul") && squares[0] == squares[1])) return {};
  if (!is_same_value(squares[0], x)) return {};
  const Attributes attributes{{"eps", literal_number(shifted[shifted[0] == mean ? 1 : 0]).value_or(0)},
                              {"axis", *axis}};
  const bool is_centred = x.is("sub") && trailing_mean(x[1]) == axis && x[1][0] == x[0];
  return is_centred ? op("layer_norm", {x[0]}, attributes) : op("rms_norm", {x}, attributes);
}

// Moves the weight or the bias that follows a norm or a linear layer into it.
Term as_layer_with_operand(Term root, const Uses& uses) {
  const bool adds = root.is("add");
  if (!adds && !root.is("mul")) return {};
  const size_t slot = adds ? 2 : 1;
  for (const int first : {0, 1}) {
    const Term layer = root[first];
    const Term extra = root[1 - first];
    const bool has_slot = layer.is("layer_norm") || layer.is(adds ? "linear" : "rms_norm");
    if (!has_slot || layer.node().operands.size() > slot || !uses.at_most(layer, 1)) continue;
    const int axis = layer.axis(layer.node().attribute("axis", int64_t{-1}));
    if (extra.shape() != sizes_between(layer, axis, layer.rank())) continue;
    Terms operands = layer.node().operands;
    operands.resize(slot);
    operands.push_back(extra);
    return root.draft().call(layer.node().op->name, operands, layer.node().attributes);
  }
  return {};
}

Term as_linear(Term root, const Uses& /*uses*/) {
  const bool matches = root.is("matmul") && root[1].is("transpose") && root[1].rank() == 2;
  return matches ? op("linear", {root[0], root[1][0]}) : Term();
}

// Absent also where the named op takes fewer shapes than the nodes that spell it.
Term rewritten(Term root, const Uses& uses) {
  for (const auto rule : {as_attention, as_linear, as_gelu, as_silu, as_norm, as_layer_with_operand}) {
    try {
      const Term replacement = rule(root, uses);
      if (replacement && replacement.type() == root.type()) return replacement;
    } catch (const Error&) {
      return {};
    }
  }
  return {};
}

// In place, so that the root keeps its name and its readers.
void replace(Term root, Term replacement) {
  DraftNode& node = root.node();
  node.op = replacement.node().op;
  node.operands = replacement.node().operands;
  node.attributes = replacement.node().attributes;
}

}  // namespace

std::optional<double> number_beside(Term literal, Term beside) {
  return literal.count() == 1 && literal.rank() <= beside.rank() ? literal_number(literal) : std::nullopt;
}

Scaled without_factor(Term term) {
  Scaled scaled{term};
  for (int i = 0; i < kMaxFactors && (scaled.x.is("mul") || scaled.x.is("div")); ++i) {
    const Term x = scaled.x;
    if (const std::optional<double> right = number_beside(x[1], x[0])) {
      scaled = {x[0], x.is("mul") ? scaled.factor * *right : scaled.factor / *right};
    } else if (const std::optional<double> left = number_beside(x[0], x[1]); left && x.is("mul")) {
      scaled = {x[1], scaled.factor * *left};
    } else {
      break;
    }
  }
  return scaled;
}

void simplify(Draft& draft, const std::vector<NamedTerm>& outputs) {
  const Uses uses(draft.count_uses(outputs));
  for (int id = 0, end = draft.size(); id < end; ++id) {
    const Term root(draft, id);
    if (uses.at_most(root, 0) || !is_float(root.dtype()) || root.node().dependence == Dependence::Literals)
      continue;
    const Draft::Inside inside(draft, root.node().body);
    if (const Term replacement = rewritten(root, uses)) replace(root, replacement);
  }
}

}  // namespace toposc::onnx
