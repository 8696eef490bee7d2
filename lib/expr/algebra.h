// Index maps and scalar expressions, simplified as they are made and stored once, so that equal handles
// mean equal expressions. A view is an index map put into a load: a [6] tensor seen as [2, 3] and
// transposed is `load(x, 3 * j + i)`.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/id_map.h"
#include "base/scalar.h"
#include "base/short_list.h"

namespace toposc::expr {

enum class Index : int32_t {};
enum class AtomId : int32_t {};
enum class Expr : int32_t {};

// Variables are numbered below 64, so that a set of them is one word.
using VariableSet = uint64_t;
constexpr VariableSet only(int variable) { return VariableSet{1} << variable; }
// The counter of the plan loop at depth d is variable kFirstCounter + d; those below are a stage's axes.
inline constexpr int kFirstCounter = 56;
inline constexpr int kVariableCount = 64;
inline constexpr VariableSet kAxes = only(kFirstCounter) - 1;
// The variable that runs across a vector's lanes. Bind an axis to a sum with it to vectorise that axis.
inline constexpr int kLane = kFirstCounter - 1;

// What an index is a weighted sum of.
struct Atom {
  enum class Kind : uint8_t { Variable, Div, Mod, Lookup };
  Kind kind = Kind::Variable;
  int32_t source = 0;  // The variable's number, the Index that is divided, or the Expr that is looked up.
  int64_t size = 0;    // The extent of a variable or a lookup, or the divisor. Division rounds down.
  // Derived.
  int64_t min = 0;
  int64_t max = 0;
  VariableSet variables = 0;
  bool has_lookup = false;

  Index dividend() const { return Index{source}; }
  bool operator==(const Atom& other) const {
    return kind == other.kind && source == other.source && size == other.size;
  }
};

struct Term {
  AtomId atom{};
  int64_t scale = 1;
  bool operator==(const Term&) const = default;
};

struct Sum {
  ListView<Term> terms;
  int64_t constant = 0;
  // Derived.
  int64_t min = 0;
  int64_t max = 0;
  VariableSet variables = 0;
  bool has_lookup = false;
  int nesting = 0;  // How deep its divisions go.

  bool operator==(const Sum& other) const { return constant == other.constant && terms == other.terms; }
};

struct Node {
  enum class Kind : uint8_t {
    Literal,
    Position,     // indices[0], as a number.
    NonNegative,  // Whether indices[0] >= 0.
    Load,         // Of tensor `source`. Out of range it gives any value, and is harmless.
    Reduced,      // The result of the stage's reduction number `source`.
    Apply,
  };
  Kind kind = Kind::Literal;
  DType dtype = DType::F32;
  ScalarOp op = ScalarOp::Cast;
  int32_t source = 0;
  uint64_t bits = 0;
  ListView<Index> indices;
  ListView<Expr> operands;
  VariableSet variables = 0;  // Derived.

  Scalar literal() const { return Scalar::from_bits(dtype, bits); }
  bool is(ScalarOp wanted) const { return kind == Kind::Apply && op == wanted; }
  bool is_product() const { return is(ScalarOp::Mul) || is(ScalarOp::Scale); }
  bool operator==(const Node& other) const {
    return kind == other.kind && dtype == other.dtype && op == other.op && source == other.source &&
           bits == other.bits && indices == other.indices && operands == other.operands;
  }
};

class Algebra {
 public:
  const Sum& operator[](Index index) const { return *sums_.items[static_cast<size_t>(index)]; }
  const Atom& operator[](AtomId atom) const { return *atoms_.items[static_cast<size_t>(atom)]; }
  const Node& operator[](Expr expr) const { return *nodes_.items[static_cast<size_t>(expr)]; }

  Index constant(int64_t value) { return canonical_sum({}, value); }
  Index variable(int number, int64_t extent);          // Ranges over [0, extent).
  Index lookup(Expr value, int64_t extent);            // An integer that is known to lie in [0, extent).
  Index sum(std::span<Term> terms, int64_t constant);  // Reorders the terms.
  Index add(Index a, Index b, int64_t b_scale = 1);
  Index shift(Index index, int64_t offset) {
    return offset == 0 ? index : canonical_sum((*this)[index].terms, (*this)[index].constant + offset);
  }
  Index scale(Index index, int64_t factor) { return add(constant(0), index, factor); }
  Index div(Index index, int64_t divisor) { return divide(index, divisor, Atom::Kind::Div); }
  Index mod(Index index, int64_t divisor) { return divide(index, divisor, Atom::Kind::Mod); }
  // The row-major position of `indices` in `shape`, and its inverse.
  Index flatten(std::span<const Index> indices, std::span<const int64_t> shape);
  std::vector<Index> unflatten(Index flat, std::span<const int64_t> shape);
  // Variables first, first + 1, ... with the given extents.
  std::vector<Index> variables(std::span<const int64_t> extents, int first = 0);

  // How much `index` grows when the variable does by one; nothing if that is not always the same.
  std::optional<int64_t> stride(Index index, int variable) const;

  bool always_differ(Index a, Index b);  // False if that cannot be shown.

  Expr literal(Scalar value);
  Expr truth(bool value) { return literal(Scalar::integer(DType::Bool, value ? 1 : 0)); }
  Expr position(Index index, DType dtype);
  Expr non_negative(Index index);
  Expr within(Index index, int64_t extent);  // 0 <= index < extent.
  Expr load(int source, DType dtype, ListView<Index> indices);
  Expr reduced(int reduction, DType dtype);
  Expr apply(ScalarOp op, DType result, ListView<Expr> operands);
  Expr apply(ScalarOp op, Expr a, Expr b);
  Expr cast(Expr value, DType dtype) { return apply(ScalarOp::Cast, dtype, {value}); }
  Expr select(Expr condition, Expr a, Expr b) {
    return apply(ScalarOp::Select, (*this)[a].dtype, {condition, a, b});
  }

  // Every expression that the roots are made of, those in lookups too, once each and operands first.
  std::vector<Expr> walk(std::span<const Expr> roots, std::span<const Index> root_indices = {}) const;
  std::string to_string(Index index) const;
  // A line for each expression under the roots; `name_of(expr)` is how the lines refer to one.
  std::string listing(std::span<const Expr> roots, std::span<const Index> root_indices = {}) const;

 private:
  // Items never move or change, so references to them last, and a copy of an algebra shares those so far.
  class Storage {
   public:
    Storage() = default;
    Storage(const Storage& other) : pools_(other.pools_) {}
    Storage(Storage&&) = default;
    Storage& operator=(const Storage& other) { return *this = Storage(other); }
    Storage& operator=(Storage&&) = default;
    ~Storage() = default;

    template <typename T>
    ListView<T> keep(ListView<T> items) {
      if (items.empty()) return {};
      if (own_ == nullptr)
        own_ = pools_.emplace_back(std::make_shared<std::pmr::monotonic_buffer_resource>()).get();
      auto* kept = static_cast<T*>(own_->allocate(items.size_bytes(), alignof(T)));
      return std::span<const T>(kept, std::uninitialized_copy(items.begin(), items.end(), kept));
    }

   private:
    std::vector<std::shared_ptr<std::pmr::memory_resource>> pools_;
    std::pmr::memory_resource* own_ = nullptr;
  };

  template <typename Item, typename Id>
  struct Table {
    // `complete` is called on a new item, which has only what tells it from the others.
    Id intern(Item& item, size_t hash, Storage& storage, const auto& complete) {
      const Id known = ids.find(hash, [&](Id id) { return *items[static_cast<size_t>(id)] == item; });
      if (known != IdMap<Id>::kNone) return known;
      complete();
      items.push_back(storage.keep<Item>(std::span(&item, 1)).data());
      return ids.add(hash, static_cast<Id>(items.size() - 1));
    }

    std::vector<const Item*> items;
    IdMap<Id> ids;
  };

  Index canonical_sum(ListView<Term> terms, int64_t constant);
  Index atom(Atom atom);
  Index divide(Index index, int64_t divisor, Atom::Kind kind);
  std::optional<Index> divide_in_steps(Index index, int64_t divisor, Atom::Kind kind);
  std::optional<Index> rejoin_digits(ListView<Term> terms, int64_t constant);
  Expr node(Node node);
  std::optional<Expr> simplify(ScalarOp op, DType result, std::span<const Expr> operands);
  std::optional<Expr> simplify_positions(ScalarOp op, DType result, std::span<const Expr> operands);
  std::optional<Expr> simplify_with_literal(ScalarOp op, Expr other, Scalar known, bool literal_is_first);

  Storage storage_;
  Table<Atom, AtomId> atoms_;
  Table<Sum, Index> sums_;
  Table<Node, Expr> nodes_;
};

std::string name_of(Expr expr);

}  // namespace toposc::expr
