#pragma once

#include <functional>
#include <optional>

#include "expr/algebra.h"

namespace toposc::expr {

// Rebuilds expressions with their variables, loads and reductions replaced, simplifying as it goes.
// It remembers what it has rebuilt, so set all replacements before the first use.
class Rewriter {
 public:
  // Given a load or a Reduced, and its rewritten indices; nothing keeps it.
  using LeafRule = std::function<std::optional<Expr>(const Node& leaf, ListView<Index> indices)>;

  Rewriter(const Algebra& from, Algebra& to) : from_(from), to_(to) {}
  explicit Rewriter(Algebra& algebra) : Rewriter(algebra, algebra) {}

  Rewriter& bind(int variable, Index replacement);
  Rewriter& bind(std::span<const Index> replacements);  // Of variables 0, 1, ...
  Rewriter& replace(Expr from, Expr to);
  Rewriter& on_leaf(LeafRule rule);

  Index operator()(Index index);
  Expr operator()(Expr expr);
  std::vector<Index> operator()(std::span<const Index> indices);

 private:
  Index rewrite(const Atom& atom);
  Expr rewrite(const Node& node);

  const Algebra& from_;
  Algebra& to_;
  std::array<Index, kVariableCount> bindings_;  // Of the variables in `bound_`.
  VariableSet bound_ = 0;
  bool replaces_ = false;
  LeafRule leaf_rule_;
  IdMap<Index> indices_;
  IdMap<Expr> exprs_;
};

}  // namespace toposc::expr
