// The algebra of index maps.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/shape.h"
#include "expr/algebra.h"

namespace toposc::expr {

Index Algebra::atom(Atom atom) {
  if (atom.min == atom.max) return constant(atom.min);
  const size_t hash = Hasher().add(atom.kind, atom.source, atom.size).value();
  return canonical_sum({Term{atoms_.intern(atom, hash, storage_, [] {}), 1}}, 0);
}

Index Algebra::variable(int number, int64_t extent) {
  return atom({Atom::Kind::Variable, number, extent, 0, std::max<int64_t>(extent - 1, 0), only(number)});
}

Index Algebra::lookup(Expr value, int64_t extent) {
  const Node& known = (*this)[value];
  if (known.kind == Node::Kind::Literal) return constant(known.literal().as_integer());
  if (known.kind == Node::Kind::Position) return known.indices[0];
  return atom(
      {Atom::Kind::Lookup, static_cast<int32_t>(value), extent, 0, extent - 1, known.variables, true});
}

Index Algebra::sum(std::span<Term> terms, int64_t constant) {
  std::ranges::sort(terms, {}, &Term::atom);
  size_t count = 0;
  for (const Term term : terms) {
    if (count > 0 && terms[count - 1].atom == term.atom) {
      terms[count - 1].scale += term.scale;
    } else {
      terms[count++] = term;
    }
    if (terms[count - 1].scale == 0) --count;
  }
  if (const auto simpler = rejoin_digits(terms.first(count), constant)) return *simpler;
  return canonical_sum(terms.first(count), constant);
}

Index Algebra::canonical_sum(ListView<Term> terms, int64_t constant) {
  Hasher hash;
  hash.add(constant);
  for (const Term& term : terms) hash.add(term.atom, term.scale);
  Sum result = {.terms = terms, .constant = constant, .min = constant, .max = constant};
  return sums_.intern(result, hash.value(), storage_, [&] {
    result.terms = storage_.keep(terms);
    for (const Term& term : terms) {
      const Atom& part = (*this)[term.atom];
      result.min += term.scale * (term.scale > 0 ? part.min : part.max);
      result.max += term.scale * (term.scale > 0 ? part.max : part.min);
      result.variables |= part.variables;
      result.has_lookup |= part.has_lookup;
      if (part.kind == Atom::Kind::Div || part.kind == Atom::Kind::Mod)
        result.nesting = std::max(result.nesting, (*this)[part.dividend()].nesting + 1);
    }
  });
}

// x / c * c + x % c is x: what is left of a reshape that a later one undoes.
std::optional<Index> Algebra::rejoin_digits(ListView<Term> terms, int64_t constant) {
  if (terms.size() < 2) return std::nullopt;
  for (const Term& low : terms) {
    const Atom& remainder = (*this)[low.atom];
    if (remainder.kind != Atom::Kind::Mod) continue;
    const Sum& quotient = (*this)[div(remainder.dividend(), remainder.size)];
    const int64_t high_scale = low.scale * remainder.size;
    const auto is_present = [&](const Term& term) {
      return std::ranges::count(terms, Term{term.atom, term.scale * high_scale}) != 0;
    };
    if (quotient.terms.empty() || !std::ranges::all_of(quotient.terms, is_present)) continue;
    std::vector<Term> rest = terms;
    rest.push_back({low.atom, -low.scale});
    for (const Term& term : quotient.terms) rest.push_back({term.atom, -term.scale * high_scale});
    return add(sum(rest, constant - (quotient.constant * high_scale)), remainder.dividend(), low.scale);
  }
  return std::nullopt;
}

Index Algebra::add(Index a, Index b, int64_t b_scale) {
  ShortList<Term> terms;
  for (const Term& term : (*this)[a].terms) terms.push_back(term);
  for (const Term& term : (*this)[b].terms) terms.push_back({term.atom, term.scale * b_scale});
  return sum(terms.items(), (*this)[a].constant + ((*this)[b].constant * b_scale));
}

namespace {

// Splits `index` into factor * high + low, where high takes the terms that the factor divides.
std::pair<Index, Index> split_multiples(Algebra& algebra, Index index, int64_t factor) {
  const Sum& whole = algebra[index];
  ShortList<Term> high;
  ShortList<Term> low;
  for (const Term& term : whole.terms) {
    if (term.scale % factor == 0) {
      high.push_back({term.atom, term.scale / factor});
    } else {
      low.push_back(term);
    }
  }
  const Index rest = algebra.sum(low.items(), whole.constant);
  const int64_t carried = floor_div(algebra[rest].min, factor);
  return {algebra.sum(high.items(), carried), algebra.shift(rest, -carried * factor)};
}

}  // namespace

Index Algebra::divide(Index index, int64_t divisor, Atom::Kind kind) {
  const bool is_div = kind == Atom::Kind::Div;
  if (const Sum& whole = (*this)[index]; whole.min >= 0 && whole.max < divisor)
    return is_div ? constant(0) : index;
  if (divisor == 1) return is_div ? index : constant(0);
  const auto [high, low] = split_multiples(*this, index, divisor);
  const Sum& rest = (*this)[low];
  if (rest.max < divisor) return is_div ? high : low;
  const Index part = divide_in_steps(low, divisor, kind).value_or(Index{-1});
  if (part != Index{-1}) return is_div ? add(high, part) : part;
  const Index plain = atom({kind, static_cast<int32_t>(low), divisor, 0,
                            is_div ? rest.max / divisor : divisor - 1, rest.variables, rest.has_lookup});
  return is_div ? add(high, plain) : plain;
}

// Divides an index that is itself a quotient or a remainder, or whose small terms cannot carry.
std::optional<Index> Algebra::divide_in_steps(Index index, int64_t divisor, Atom::Kind kind) {
  const bool is_div = kind == Atom::Kind::Div;
  const Sum& whole = (*this)[index];
  if (whole.terms.size() == 1 && whole.terms[0].scale == 1) {
    const Atom& inner = (*this)[whole.terms[0].atom];
    if (is_div && inner.kind == Atom::Kind::Div) {
      return div(shift(inner.dividend(), whole.constant * inner.size), inner.size * divisor);
    }
    if (inner.kind == Atom::Kind::Mod && inner.size % divisor == 0 && whole.constant == 0) {
      return is_div ? mod(div(inner.dividend(), divisor), inner.size / divisor)
                    : mod(inner.dividend(), divisor);
    }
  }
  for (const Term& term : whole.terms) {
    const int64_t factor = std::gcd(term.scale, divisor);
    if (factor == 1) continue;
    const auto [high, low] = split_multiples(*this, index, factor);
    if ((*this)[low].max >= factor) continue;
    return is_div ? div(high, divisor / factor) : add(low, mod(high, divisor / factor), factor);
  }
  return std::nullopt;
}

Index Algebra::flatten(std::span<const Index> indices, std::span<const int64_t> shape) {
  Index flat = constant(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = add(indices[axis], flat, shape[axis]);
  return flat;
}

std::vector<Index> Algebra::unflatten(Index flat, std::span<const int64_t> shape) {
  std::vector<Index> indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    indices[axis] = axis == 0 ? flat : mod(flat, extent);
    flat = div(flat, extent);
  }
  return indices;
}

std::vector<Index> Algebra::variables(std::span<const int64_t> extents, int first) {
  std::vector<Index> indices;
  indices.reserve(extents.size());
  for (const int64_t extent : extents) indices.push_back(variable(first++, extent));
  return indices;
}

std::optional<int64_t> Algebra::stride(Index index, int variable) const {
  int64_t total = 0;
  for (const Term& term : (*this)[index].terms) {
    const Atom& part = (*this)[term.atom];
    if ((part.variables & only(variable)) == 0) continue;
    if (part.kind != Atom::Kind::Variable) return std::nullopt;
    total += term.scale;
  }
  return total;
}

bool Algebra::always_differ(Index a, Index b) {
  const Sum& difference = (*this)[add(a, b, -1)];
  int64_t step = 0;
  for (const Term& term : difference.terms) step = std::gcd(step, term.scale);
  return step == 0 ? difference.constant != 0 : difference.constant % step != 0;
}

std::string Algebra::to_string(Index index) const {
  std::string text;
  for (const Term& term : (*this)[index].terms) {
    const Atom& part = (*this)[term.atom];
    if (!text.empty()) text += "+";
    if (term.scale != 1) text += cat(term.scale, "*");
    if (part.kind == Atom::Kind::Variable) {
      text += part.source < kFirstCounter ? "i" + std::to_string(part.source)
                                          : "c" + std::to_string(part.source - kFirstCounter);
    } else if (part.kind == Atom::Kind::Lookup) {
      text += name_of(Expr{part.source});
    } else {
      text +=
          cat("((", to_string(part.dividend()), part.kind == Atom::Kind::Div ? ")/" : ")%", part.size, ")");
    }
  }
  const int64_t constant = (*this)[index].constant;
  return text.empty() || constant != 0 ? cat(text, text.empty() ? "" : "+", constant) : text;
}

}  // namespace toposc::expr
