#include "onnx/triangle.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "onnx/terms.h"

namespace toposc::onnx {
namespace {

// Bounds the search of one formula.
constexpr int kMaxMaskNodes = 64;
// A smaller matrix could be a weight that is triangular by chance.
constexpr int64_t kLeastMaskSize = 8;

bool is_matrix(const Shape& shape) { return shape.size() >= 2 && shape.back() > 1 && shape.rbegin()[1] > 1; }

std::optional<Triangle> stored_triangle(const Tensor& tensor) {
  if (tensor.count() == 0) return std::nullopt;
  if (!is_matrix(tensor.shape())) {
    const std::optional<Scalar> value = uniform_value(tensor);
    return value ? std::optional(Triangle{*value, *value}) : std::nullopt;
  }
  const int64_t columns = tensor.shape().back();
  const int64_t rows = tensor.shape().rbegin()[1];
  const int64_t size = size_of(tensor.dtype());
  const auto is_run = [&](int64_t first, int64_t count, Scalar value) {
    const std::byte* start = tensor.data() + (first * size);
    return count == 0 ||
           (tensor.at(first) == value && std::memcmp(start, start + size, (count - 1) * size) == 0);
  };
  const Triangle triangle{tensor.at(0), tensor.at(1)};
  for (int64_t row = 0, end = tensor.count() / columns; row < end; ++row) {
    const int64_t lower = std::min((row % rows) + 1, columns);
    if (!is_run(row * columns, lower, triangle.lower)) return std::nullopt;
    if (!is_run((row * columns) + lower, columns - lower, triangle.upper)) return std::nullopt;
  }
  return triangle;
}

bool is_mask_arithmetic(Term term) {
  constexpr std::array kOps = {"where", "cast", "equal", "not_equal",   "greater",     "less",      "add",
                               "sub",   "mul",  "neg",   "logical_not", "logical_and", "logical_or"};
  return std::ranges::any_of(kOps, [&](const char* name) { return term.is(name); });
}

// Whether element (i, j) of each of its matrices is element (i, j) of one of its operand's.
bool keeps_diagonal(Term term) {
  if (!is_matrix(term.shape())) return false;
  if (term.is("slice")) {
    return term.node().attribute("start", Ints{}) == Ints{0} &&
           term.node().attribute("step", Ints{}) == Ints{1};
  }
  if (term.is("broadcast_to")) return true;
  return (term.is("reshape") || term.is("expand_dims")) && is_matrix(term[0].shape()) &&
         term.size(-1) == term[0].size(-1) && term.size(-2) == term[0].size(-2);
}

// Positions that count along the rows, or else along the columns, from 0.
bool counts_along(Term term, bool rows) {
  const int64_t count = term.count();
  if (term.rank() < (rows ? 2 : 1) || term.size(rows ? -2 : -1) != count) return false;
  const std::optional<Tensor> positions = term.draft().evaluate(term);
  for (int64_t i = 0; positions && i < count; ++i) {
    if (positions->at(i).as_real() != static_cast<double>(i)) return false;
  }
  return positions.has_value();
}

// `column <= row`, or its opposite, in any spelling.
std::optional<Triangle> compared_positions(Term term) {
  const bool holds_below = term.is("less_equal") || term.is("greater_equal");
  const bool row_first = term.is("greater_equal") || term.is("less");
  if (!holds_below && !row_first && !term.is("greater")) return std::nullopt;
  if (!counts_along(term[0], row_first) || !counts_along(term[1], !row_first)) return std::nullopt;
  const auto truth = [](bool holds) { return Scalar::integer(DType::Bool, holds ? 1 : 0); };
  return Triangle{truth(holds_below), truth(!holds_below)};
}

class TriangleFinder {
 public:
  std::optional<Triangle> find(Term term) {
    if (++visited_ > kMaxMaskNodes || term.count() == 0) return std::nullopt;
    if (const std::optional<Triangle> found = from_formula(term)) return found;
    const std::optional<Tensor> value = term.draft().evaluate(term);
    return value ? stored_triangle(*value) : std::nullopt;
  }

 private:
  std::optional<Triangle> from_formula(Term term) {
    if (literal_number(term)) {
      const Scalar value = term.node().attribute("value", Tensor()).at(0);
      return Triangle{value, value};
    }
    if (keeps_diagonal(term)) return find(term[0]);
    if (!is_matrix(term.shape())) return std::nullopt;
    if (const std::optional<Triangle> found = compared_positions(term)) return found;
    if (is_mask_arithmetic(term)) return from_operands(term);
    const bool keeps_lower = term.is("tril");
    if (!keeps_lower && !term.is("triu")) return std::nullopt;
    if (term.node().attribute("k", int64_t{0}) != (keeps_lower ? 0 : 1)) return std::nullopt;
    std::optional<Triangle> triangle = find(term[0]);
    if (triangle) (keeps_lower ? triangle->upper : triangle->lower) = Scalar::integer(term.dtype(), 0);
    return triangle;
  }

  std::optional<Triangle> from_operands(Term term) {
    Draft& draft = term.draft();
    Terms lower;
    Terms upper;
    for (const Term operand : term.node().operands) {
      const std::optional<Triangle> triangle = find(operand);
      if (!triangle) return std::nullopt;
      lower.push_back(draft.full({}, triangle->lower));
      upper.push_back(draft.full({}, triangle->upper));
    }
    const auto apply = [&](const Terms& operands) {
      return draft.call(term.node().op->name, operands, term.node().attributes)
          .node()
          .attribute("value", Tensor())
          .at(0);
    };
    return Triangle{apply(lower), apply(upper)};
  }

  int visited_ = 0;
};

}  // namespace

std::optional<Triangle> triangle_of(Term term) {
  if (term.node().dependence != Dependence::Literals) return std::nullopt;
  return TriangleFinder().find(term);
}

Term unstored_mask(Draft& draft, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (!is_matrix(shape) || std::min(shape.back(), shape.rbegin()[1]) < kLeastMaskSize) return {};
  const std::optional<Triangle> triangle =
      tensor.count() > 0 && tensor.at(0) != tensor.at(1) ? stored_triangle(tensor) : std::nullopt;
  if (!triangle) return {};
  const Term seen = op("tril", {draft.full(shape, Scalar::integer(DType::Bool, 1))});
  return where(seen, draft.full({}, triangle->lower), draft.full({}, triangle->upper));
}

}  // namespace toposc::onnx
