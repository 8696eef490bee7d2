#include "expr/rewriter.h"

namespace toposc::expr {

Rewriter& Rewriter::bind(int variable, Index replacement) {
  if (bindings_.size() <= variable) bindings_.resize(variable + 1);
  bindings_[variable] = replacement;
  bound_ |= only(variable);
  return *this;
}

Rewriter& Rewriter::bind(std::span<const Index> replacements) {
  for (int variable = static_cast<int>(replacements.size()); variable-- > 0;)
    bind(variable, replacements[variable]);
  return *this;
}

Rewriter& Rewriter::replace(Expr from, Expr to) {
  exprs_[from] = to;
  replaces_ = true;
  return *this;
}

Rewriter& Rewriter::on_leaf(LeafRule rule) {
  leaf_rule_ = std::move(rule);
  return *this;
}

Index Rewriter::operator()(Index index) {
  const Sum& whole = from_[index];
  if (&from_ == &to_ && (whole.variables & bound_) == 0 && !whole.has_lookup) return index;
  if (const auto known = indices_.find(index); known != indices_.end()) return known->second;
  std::vector<Term> terms;
  int64_t constant = whole.constant;
  for (const Term& term : whole.terms) {
    const Sum& part = to_[rewrite(from_[term.atom])];
    for (const Term& inner : part.terms) terms.push_back({inner.atom, inner.scale * term.scale});
    constant += part.constant * term.scale;
  }
  return indices_[index] = to_.sum(std::move(terms), constant);
}

std::vector<Index> Rewriter::operator()(std::span<const Index> indices) {
  std::vector<Index> rewritten;
  rewritten.reserve(indices.size());
  for (const Index index : indices) rewritten.push_back((*this)(index));
  return rewritten;
}

Index Rewriter::rewrite(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Div:
      return to_.div((*this)(atom.dividend()), atom.size);
    case Atom::Kind::Mod:
      return to_.mod((*this)(atom.dividend()), atom.size);
    case Atom::Kind::Lookup:
      return to_.lookup((*this)(Expr{atom.source}), atom.size);
    case Atom::Kind::Variable:
      break;
  }
  const std::optional<Index> bound = atom.source < bindings_.size() ? bindings_[atom.source] : std::nullopt;
  return bound ? *bound : to_.variable(atom.source, atom.size);
}

Expr Rewriter::operator()(Expr expr) {
  if (&from_ == &to_ && !leaf_rule_ && !replaces_ && (from_[expr].variables & bound_) == 0) return expr;
  if (const auto known = exprs_.find(expr); known != exprs_.end()) return known->second;
  const Expr rewritten = rewrite(from_[expr]);
  return exprs_[expr] = rewritten;
}

Expr Rewriter::rewrite(const Node& node) {
  std::vector<Index> indices = (*this)(node.indices);
  switch (node.kind) {
    case Node::Kind::Literal:
      return to_.literal(node.literal());
    case Node::Kind::Position:
      return to_.position(indices[0], node.dtype);
    case Node::Kind::NonNegative:
      return to_.non_negative(indices[0]);
    case Node::Kind::Apply: {
      std::vector<Expr> operands;
      operands.reserve(node.operands.size());
      for (const Expr operand : node.operands) operands.push_back((*this)(operand));
      return to_.apply(node.op, node.dtype, std::move(operands));
    }
    case Node::Kind::Load:
    case Node::Kind::Reduced:
      break;
  }
  if (const auto replaced = leaf_rule_ ? leaf_rule_(node, indices) : std::nullopt) return *replaced;
  if (node.kind == Node::Kind::Reduced) return to_.reduced(node.source, node.dtype);
  return to_.load(node.source, node.dtype, std::move(indices));
}

}  // namespace toposc::expr
