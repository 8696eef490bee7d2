#include "expr/rewriter.h"

namespace toposc::expr {

Rewriter& Rewriter::bind(int variable, Index replacement) {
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
  exprs_.add(static_cast<uint32_t>(from), to);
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
  if (whole.terms.size() == 1 && whole.terms[0].scale == 1 && whole.nesting == 0 && !whole.has_lookup)
    return to_.shift(rewrite(from_[whole.terms[0].atom]), whole.constant);
  const auto key = static_cast<uint32_t>(index);
  if (const Index known = indices_.find(key); known != IdMap<Index>::kNone) return known;
  ShortList<Term> terms;
  int64_t constant = whole.constant;
  for (const Term& term : whole.terms) {
    const Sum& part = to_[rewrite(from_[term.atom])];
    for (const Term& inner : part.terms) terms.push_back({inner.atom, inner.scale * term.scale});
    constant += part.constant * term.scale;
  }
  return indices_.add(key, to_.sum(terms.items(), constant));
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
  return (bound_ & only(atom.source)) != 0 ? bindings_[atom.source] : to_.variable(atom.source, atom.size);
}

Expr Rewriter::operator()(Expr expr) {
  if (&from_ == &to_ && !leaf_rule_ && !replaces_ && (from_[expr].variables & bound_) == 0) return expr;
  const auto key = static_cast<uint32_t>(expr);
  const Expr known = exprs_.find(key);
  return known != IdMap<Expr>::kNone ? known : exprs_.add(key, rewrite(from_[expr]));
}

Expr Rewriter::rewrite(const Node& node) {
  ShortList<Index> rewritten;
  for (const Index index : node.indices) rewritten.push_back((*this)(index));
  const ListView<Index> indices = rewritten.items();
  switch (node.kind) {
    case Node::Kind::Literal:
      return to_.literal(node.literal());
    case Node::Kind::Position:
      return to_.position(indices[0], node.dtype);
    case Node::Kind::NonNegative:
      return to_.non_negative(indices[0]);
    case Node::Kind::Apply: {
      ShortList<Expr> operands;
      for (const Expr operand : node.operands) operands.push_back((*this)(operand));
      return to_.apply(node.op, node.dtype, operands.items());
    }
    case Node::Kind::Load:
    case Node::Kind::Reduced:
      break;
  }
  if (const auto replaced = leaf_rule_ ? leaf_rule_(node, indices) : std::nullopt) return *replaced;
  if (node.kind == Node::Kind::Reduced) return to_.reduced(node.source, node.dtype);
  return to_.load(node.source, node.dtype, indices);
}

}  // namespace toposc::expr
