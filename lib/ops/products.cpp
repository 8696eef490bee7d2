#include <algorithm>
#include <cctype>

#include "ops/family.h"

namespace toposc::lang {
namespace {

struct Labelled {
  Value value;
  Axes labels;

  int axis_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  bool has(int label) const { return axis_of(label) < std::ssize(labels); }
};

// Drops each axis of size 1 whose label has another size in `other`.
void drop_repeated_axes(Labelled& own, const Labelled& other) {
  for (int axis = own.value.rank(); axis-- > 0;) {
    if (!other.has(own.labels[axis])) continue;
    const int64_t size = other.value.size(other.axis_of(own.labels[axis]));
    if (own.value.size(axis) != 1 || size == 1) continue;
    own.value = regroup(own.value, axis, axis + 1, {});
    own.labels.erase(own.labels.begin() + axis);
  }
}

Value expand_matmul(Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  expect_rank_at_least(a, "a", 1);
  expect_rank_at_least(b, "b", 1);
  const int64_t depth = b.size(b.rank() == 1 ? -1 : -2);
  if (a.size(-1) != depth) {
    fail("cannot multiply ", to_string(a.shape()), " by ", to_string(b.shape()),
         ": expected equal inner sizes, found ", a.size(-1), " and ", depth);
  }
  const int batch = std::max({a.rank() - 2, b.rank() - 2, 0});
  const int inner = batch + 2;
  Axes result = axes_between(0, batch);
  const auto labels_of = [&](Value operand, int outer, const Axes& matrix) {
    if (operand.rank() == 1) return Axes{inner};
    result.push_back(outer);
    return joined(axes_between(batch + 2 - operand.rank(), batch), matrix);
  };
  const Axes left = labels_of(a, batch, {batch, inner});
  const Axes right = labels_of(b, batch + 1, {inner, batch + 1});
  return contract_broadcasting(a, left, b, right, result);
}

Value expand_linear(Call& call) {
  const Value x = call[0];
  const Value weight = call[1];
  if (x.rank() < 1 || weight.rank() != 2 || weight.size(1) != x.size(-1)) {
    fail("expected 'x' to be [..., in] and 'weight' to be [out, in], found ", to_string(x.shape()), " and ",
         to_string(weight.shape()));
  }
  expect_shape(call[2], "bias", {weight.size(0)});
  const int rank = x.rank();
  const Value y =
      contract(x, joined(axes_between(0, rank - 1), {rank}), weight, {rank - 1, rank}, axes_between(0, rank));
  return call[2] ? y + call[2] : y;
}

// Letters are their own labels. The axes that "..." stands for count up to -1, so that they align at the end.
Axes term_labels(std::string_view term, int ellipsis_rank) {
  Axes labels;
  bool has_ellipsis = false;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i, 3) == "..." && !has_ellipsis) {
      labels = joined(labels, axes_between(-ellipsis_rank, 0));
      has_ellipsis = true;
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("expected letters and at most one '...' in each term of the equation, found '", term, "'");
    }
  }
  return labels;
}

// Takes diagonals until no label is repeated.
Labelled labelled_operand(Value x, std::string_view term) {
  const auto letters = static_cast<int>(term_labels(term, 0).size());
  Labelled operand{x, term_labels(term, x.rank() - letters)};
  if (std::ssize(operand.labels) != x.rank())
    fail("the term '", term, "' does not fit the shape ", to_string(x.shape()));
  for (int axis = 0; axis < operand.value.rank();) {
    const int label = operand.labels[axis];
    const int first = operand.axis_of(label);
    if (first == axis) {
      ++axis;
      continue;
    }
    if (operand.value.size(first) != operand.value.size(axis)) {
      fail("expected a repeated letter of '", term, "' to have one size, found ", to_string(x.shape()));
    }
    operand.value = move_axis(diagonal(operand.value, first, axis, 0), operand.value.rank() - 2, first);
    operand.labels.erase(operand.labels.begin() + axis);
  }
  return operand;
}

struct Equation {
  std::vector<Labelled> operands;
  Axes result;
};

Equation parse_equation(std::string text, const Values& operands) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow);
  const auto terms = std::ranges::count(inputs, ',') + 1;
  if (terms != std::ssize(operands))
    fail("the equation has ", terms, " terms, for ", operands.size(), " operands");
  Equation equation;
  int first_ellipsis_label = 0;
  size_t start = 0;
  for (const Value operand : operands) {
    const size_t comma = inputs.find(',', start);
    equation.operands.push_back(labelled_operand(operand, inputs.substr(start, comma - start)));
    for (const int label : equation.operands.back().labels)
      first_ellipsis_label = std::min(first_ellipsis_label, label);
    start = comma + 1;
  }
  // Without "->", the result has the letters that appear once, in alphabetical order.
  std::string output = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(inputs, letter) == 1) output += letter;
  }
  if (arrow != std::string::npos) output = text.substr(arrow + 2);
  equation.result = term_labels(output, -first_ellipsis_label);
  for (const int label : equation.result) {
    if (label < 0 ||
        (std::ranges::count(equation.result, label) == 1 && std::ranges::count(inputs, label) > 0))
      continue;
    fail("expected '", static_cast<char>(label),
         "' to be in an operand's term, and only once in the result's");
  }
  return equation;
}

Value expand_einsum(Call& call) {
  const auto [operands, result] = parse_equation(call.text("equation"), call.operands());
  std::map<int, size_t> last_use;
  for (size_t i = 0; i < operands.size(); ++i) {
    for (const int label : operands[i].labels) last_use[label] = i;
  }
  Labelled product = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    Axes kept;
    for (const int label : joined(result, joined(product.labels, operands[i].labels))) {
      const bool is_needed = last_use[label] > i || std::ranges::count(result, label) > 0;
      if (is_needed && (product.has(label) || operands[i].has(label)) && std::ranges::count(kept, label) == 0)
        kept.push_back(label);
    }
    product = {
        contract_broadcasting(product.value, product.labels, operands[i].value, operands[i].labels, kept),
        kept};
  }
  Axes order;
  for (const int label : result) order.push_back(product.axis_of(label));
  const int rank = product.value.rank();
  return sum(transpose(product.value, joined(order, other_axes(order, rank))),
             axes_between(static_cast<int>(order.size()), rank));
}

}  // namespace

Value contract_broadcasting(Value left, Axes left_labels, Value right, Axes right_labels, const Axes& result,
                            bool skips_zeros) {
  Labelled a{left, std::move(left_labels)};
  Labelled b{right, std::move(right_labels)};
  drop_repeated_axes(a, b);
  drop_repeated_axes(b, a);
  for (const int label : a.labels) {
    if (!b.has(label) || a.value.size(a.axis_of(label)) == b.value.size(b.axis_of(label))) continue;
    fail("cannot multiply ", to_string(left.shape()), " by ", to_string(right.shape()), ": sizes ",
         a.value.size(a.axis_of(label)), " and ", b.value.size(b.axis_of(label)), " meet, and neither is 1");
  }
  return contract(a.value, a.labels, b.value, b.labels, result, skips_zeros);
}

OpFamily product_ops() {
  using enum Domain;
  return {
      "Products",
      {
          binary("matmul", "NumPy's `matmul`: the product of the last two axes, with the others broadcast.",
                 Numbers, expand_matmul),
          {"linear",
           "`x` `[..., in]` times the transpose of `weight` `[out, in]`, plus `bias` `[out]`.",
           {{"x"}, {"weight"}, optional_operand("bias")},
           {},
           Numbers,
           expand_linear},
          {"einsum",
           "NumPy's `einsum`, such as `\"bij,bjk->bik\"`. Operands are multiplied from left to right.",
           {many_operands("operands")},
           {required("equation", AttributeKind::String)},
           Numbers,
           expand_einsum},
      }};
}

}  // namespace toposc::lang
