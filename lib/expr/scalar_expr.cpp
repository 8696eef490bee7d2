// The algebra of scalar expressions. No rule here changes a result, be it NaN or a signed zero.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "expr/algebra.h"

namespace toposc::expr {

std::string name_of(Expr expr) { return "e" + std::to_string(static_cast<int>(expr)); }

Expr Algebra::node(Node node) {
  Hasher hash;
  hash.add(node.kind, node.dtype, node.op, node.source, node.bits);
  for (const Index index : node.indices) hash.add(index);
  for (const Expr operand : node.operands) hash.add(operand);
  return nodes_.intern(node, hash.value(), storage_, [&] {
    node.indices = storage_.keep(node.indices);
    node.operands = storage_.keep(node.operands);
    for (const Index index : node.indices) node.variables |= (*this)[index].variables;
    for (const Expr operand : node.operands) node.variables |= (*this)[operand].variables;
  });
}

Expr Algebra::literal(Scalar value) { return node({.dtype = value.dtype(), .bits = value.bits()}); }

Expr Algebra::position(Index index, DType dtype) {
  const Sum& range = (*this)[index];
  if (range.terms.empty()) return literal(Scalar::integer(dtype, range.constant));
  // A Position never wraps, which lets comparisons and sums of them be index arithmetic.
  const bool fits =
      dtype == DType::I64 || (dtype == DType::I32 && range.min >= INT32_MIN && range.max <= INT32_MAX);
  if (fits) return node({.kind = Node::Kind::Position, .dtype = dtype, .indices = {index}});
  const bool is_small = range.min >= INT32_MIN && range.max <= INT32_MAX;
  return node({.kind = Node::Kind::Apply,
               .dtype = dtype,
               .operands = {position(index, is_small ? DType::I32 : DType::I64)}});
}

Expr Algebra::non_negative(Index index) {
  const Sum& range = (*this)[index];
  if (range.min >= 0 || range.max < 0) return truth(range.min >= 0);
  return node({.kind = Node::Kind::NonNegative, .dtype = DType::Bool, .indices = {index}});
}

Expr Algebra::within(Index index, int64_t extent) {
  return apply(ScalarOp::And, non_negative(index), non_negative(add(constant(extent - 1), index, -1)));
}

Expr Algebra::load(int source, DType dtype, ListView<Index> indices) {
  return node({.kind = Node::Kind::Load, .dtype = dtype, .source = source, .indices = indices});
}

Expr Algebra::reduced(int reduction, DType dtype) {
  return node({.kind = Node::Kind::Reduced, .dtype = dtype, .source = reduction});
}

Expr Algebra::apply(ScalarOp op, Expr a, Expr b) {
  return apply(op, is_comparison(op) ? DType::Bool : (*this)[a].dtype, {a, b});
}

Expr Algebra::apply(ScalarOp op, DType result, ListView<Expr> operands) {
  if (const auto simpler = simplify(op, result, operands)) return *simpler;
  return node({.kind = Node::Kind::Apply, .dtype = result, .op = op, .operands = operands});
}

std::optional<Expr> Algebra::simplify(ScalarOp op, DType result, std::span<const Expr> operands) {
  ShortList<Scalar> known;
  for (const Expr operand : operands) {
    if ((*this)[operand].kind == Node::Kind::Literal) known.push_back((*this)[operand].literal());
  }
  const std::span<const Scalar> literals = known.items();
  if (literals.size() == operands.size()) return literal(evaluate(op, result, literals));
  const Node& first = (*this)[operands[0]];
  const bool first_is_literal = first.kind == Node::Kind::Literal;
  if (op == ScalarOp::Select) {
    if (first_is_literal) return operands[first.bits != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
    return std::nullopt;
  }
  if (op == ScalarOp::Cast || op == ScalarOp::Bitcast) {
    if (first.dtype == result) return operands[0];
    const bool undoes_widening = op == ScalarOp::Cast && first.is(op) && first.dtype == widened(result) &&
                                 (*this)[first.operands[0]].dtype == result;
    if (undoes_widening) return first.operands[0];
  }
  if (op == ScalarOp::Not && first.kind == Node::Kind::NonNegative)
    return non_negative(add(constant(-1), first.indices[0], -1));
  if (const auto index = simplify_positions(op, result, operands)) return index;
  if (operands.size() != 2 || literals.empty()) return std::nullopt;
  return simplify_with_literal(op, operands[first_is_literal ? 1 : 0], literals[0], first_is_literal);
}

// Arithmetic on positions stays index arithmetic, where ranges are known.
std::optional<Expr> Algebra::simplify_positions(ScalarOp op, DType result, std::span<const Expr> operands) {
  constexpr int64_t kSafe = int64_t{1} << 31;  // Products of two such numbers cannot overflow.
  std::vector<Index> indices;
  for (const Expr operand : operands) {
    const Node& known = (*this)[operand];
    if (known.dtype != DType::I32 && known.dtype != DType::I64) return std::nullopt;
    if (known.kind != Node::Kind::Position && known.kind != Node::Kind::Literal) return std::nullopt;
    indices.push_back(known.kind == Node::Kind::Position ? known.indices[0]
                                                         : constant(known.literal().as_integer()));
    if ((*this)[indices.back()].min < -kSafe || (*this)[indices.back()].max > kSafe) return std::nullopt;
  }
  const Index a = indices.front();
  const Index b = indices.back();
  const Index excess = add(a, b, -1);
  const Sum& right = (*this)[b];
  const bool divides_plainly = right.terms.empty() && right.constant > 0 && (*this)[a].min >= 0;
  switch (op) {
    case ScalarOp::Cast:
      return position(a, result);
    case ScalarOp::Neg:
      return position(scale(a, -1), result);
    case ScalarOp::Add:
      return position(add(a, b), result);
    case ScalarOp::Sub:
      return position(excess, result);
    case ScalarOp::Less:
      return non_negative(add(constant(-1), excess, -1));
    case ScalarOp::LessEqual:
      return non_negative(scale(excess, -1));
    case ScalarOp::Equal:
      return within(excess, 1);
    case ScalarOp::Mul:
      if (right.terms.empty()) return position(scale(a, right.constant), result);
      if ((*this)[a].terms.empty()) return position(scale(b, (*this)[a].constant), result);
      break;
    case ScalarOp::Div:
    case ScalarOp::Rem:
      if (divides_plainly)
        return position(op == ScalarOp::Div ? div(a, right.constant) : mod(a, right.constant), result);
      break;
    case ScalarOp::Min:
    case ScalarOp::Max:
      if ((*this)[excess].min >= 0) return operands[op == ScalarOp::Max ? 0 : 1];
      if ((*this)[excess].max <= 0) return operands[op == ScalarOp::Max ? 1 : 0];
      break;
    default:
      break;
  }
  return std::nullopt;
}

std::optional<Expr> Algebra::simplify_with_literal(ScalarOp op, Expr other, Scalar known,
                                                   bool literal_is_first) {
  const DType dtype = known.dtype();
  const double number = known.as_real();
  switch (op) {
    case ScalarOp::Add:
      if (number == 0 && (!is_float(dtype) || std::signbit(number))) return other;
      break;
    case ScalarOp::Mul:
      if (number == 1) return other;
      break;
    case ScalarOp::And:
    case ScalarOp::Or:
      if (dtype == DType::Bool) return known == identity_of(op, dtype) ? other : literal(known);
      break;
    case ScalarOp::Scale:
      if (literal_is_first && number == 0) return literal(Scalar::integer(dtype, 0));
      if (literal_is_first || std::isfinite(number)) return apply(ScalarOp::Mul, other, literal(known));
      break;
    case ScalarOp::Div: {
      int exponent = 0;
      const bool is_power_of_two = std::frexp(std::abs(number), &exponent) == 0.5 && std::abs(exponent) < 100;
      if (literal_is_first || !is_float(dtype) || !is_power_of_two) break;
      return apply(ScalarOp::Mul, other, literal(Scalar::real(dtype, 1 / number)));
    }
    case ScalarOp::Pow:
      if (literal_is_first) break;
      if (number == 1) return other;
      if (number == -1) return apply(ScalarOp::Div, literal(Scalar::real(dtype, 1)), other);
      if (number == 2 || number == 3 || number == 4) {
        return apply(ScalarOp::Mul, other,
                     apply(ScalarOp::Pow, other, literal(Scalar::real(dtype, number - 1))));
      }
      break;
    default:
      break;
  }
  return std::nullopt;
}

namespace {

struct Walker {
  void visit(Index index) {
    if (!algebra[index].has_lookup) return;
    for (const Term& term : algebra[index].terms) {
      const Atom& atom = algebra[term.atom];
      if (atom.kind == Atom::Kind::Lookup) {
        visit(Expr{atom.source});
      } else if (atom.has_lookup) {
        visit(atom.dividend());
      }
    }
  }

  void visit(Expr expr) {
    if (std::exchange(last_walk[static_cast<size_t>(expr)], walk) == walk) return;
    for (const Index index : algebra[expr].indices) visit(index);
    for (const Expr operand : algebra[expr].operands) visit(operand);
    order.push_back(expr);
  }

  const Algebra& algebra;
  std::vector<uint64_t>& last_walk;  // By expression: the last walk to reach it.
  uint64_t walk;
  std::vector<Expr> order;
};

}  // namespace

std::vector<Expr> Algebra::walk(std::span<const Expr> roots, std::span<const Index> root_indices) const {
  // Every pass walks all the time, and a set would take most of that time.
  thread_local std::vector<uint64_t> last_walk;
  thread_local uint64_t walks = 0;
  last_walk.resize(std::max(last_walk.size(), nodes_.items.size()));
  Walker walker = {*this, last_walk, ++walks};
  walker.order.reserve(roots.empty() ? 0 : 64);
  for (const Expr root : roots) walker.visit(root);
  for (const Index index : root_indices) walker.visit(index);
  return std::move(walker.order);
}

std::string Algebra::listing(std::span<const Expr> roots, std::span<const Index> root_indices) const {
  std::ostringstream out;
  for (const Expr expr : walk(roots, root_indices)) {
    const Node& part = (*this)[expr];
    out << "  " << name_of(expr) << ':' << part.dtype << " =";
    switch (part.kind) {
      case Node::Kind::Literal:
        out << ' ' << part.literal() << " #" << part.bits;
        break;
      case Node::Kind::Position:
        break;
      case Node::Kind::NonNegative:
        out << " 0 <=";
        break;
      case Node::Kind::Load:
        out << " load t" << part.source;
        break;
      case Node::Kind::Reduced:
        out << " r" << part.source;
        break;
      case Node::Kind::Apply:
        out << ' ' << toposc::name_of(part.op);
        break;
    }
    for (const Index index : part.indices) out << " [" << to_string(index) << ']';
    for (const Expr operand : part.operands) out << ' ' << name_of(operand);
    out << '\n';
  }
  return std::move(out).str();
}

}  // namespace toposc::expr
