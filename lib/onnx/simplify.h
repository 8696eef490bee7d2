// Rewrites what exporters spell out as the named ops, which have fast expansions and lean derivatives.
#pragma once

#include "onnx/draft.h"

namespace toposc::onnx {

void simplify(Draft& draft, const std::vector<NamedTerm>& outputs);

// What the rules share. Each gives a term with the root's value, or an absent one if it does not apply.

// How many nodes read each node.
class Uses {
 public:
  explicit Uses(std::vector<int> counts) : counts_(std::move(counts)) {}
  // A node that is read elsewhere too would be computed twice if a rule absorbed it.
  bool at_most(Term term, int count) const {
    return term.id() >= std::ssize(counts_) || counts_[term.id()] <= count;
  }

 private:
  std::vector<int> counts_;
};

// A literal that only scales or shifts `beside`: it has one element, and no more axes.
std::optional<double> number_beside(Term literal, Term beside);

// x * factor, where any number of multiplications and divisions by literals make the factor.
struct Scaled {
  Term x;
  double factor = 1;
};
Scaled without_factor(Term term);

Term as_attention(Term root, const Uses& uses);

}  // namespace toposc::onnx
