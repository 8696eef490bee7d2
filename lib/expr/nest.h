// A loop nest: what one kernel computes, with no word on how. At each point of its parallel axes it folds
// the reductions over the reduced axes, then evaluates every store's value, then stores them all.
//
// y = relu(x * w) is: axes i0, i1 parallel and i2 reduced; r0 = the Add of x[i0][i2] * w[i2][i1];
// y[i0][i1] = max(r0, 0). A map has no reduction, and a scatter has serial axes and a lookup in its store.
#pragma once

#include <optional>

#include "expr/algebra.h"
#include "expr/rewriter.h"

namespace toposc::expr {

inline constexpr int64_t kLimitStep = 64;

struct Axis {
  enum class Kind : uint8_t {
    Parallel,
    Reduced,
    Serial,  // Taken in order, the first outermost: points along it may store to one place.
  };
  int64_t extent = 1;
  Kind kind = Kind::Parallel;
  // In terms of the loop counters: the points from here on do not matter. A generator that skips them skips
  // from the next multiple of kLimitStep, in every kernel, since what one skips another must not read.
  std::optional<Index> limit;
  bool operator==(const Axis&) const = default;
};

struct Reduction {
  ScalarOp op = ScalarOp::Add;
  Expr body{};  // Never f16 or bf16.
};

struct Store {
  int target = 0;
  std::vector<Index> indices;
  Expr value{};
  std::optional<Expr> condition;
};

// The results within a nest that weighs values by the softmax of scores along its one reduced axis.
enum SoftmaxPart : uint8_t {
  kProducts,  // At each point, the sum of query * key over kDepthVariable. Only the score may use it.
  kPeak,      // The Max of the scores.
  kMixture,   // The sum of weight * value.
  kTotal,     // The sum of the weights.
  kWeight,    // Not a reduction: at each point, exp(score - peak), or 0 if the peak is -inf.
};
inline constexpr int kDepthVariable = kLane - 1;

struct Nest {
  std::vector<Axis> axes;  // Axis i is variable i.
  std::vector<Reduction> reductions;
  std::vector<Store> stores;
  // If not 0, the extent of kDepthVariable. The reductions are then the SoftmaxParts, and cannot be cut.
  int64_t softmax_depth = 0;

  int rank() const { return static_cast<int>(axes.size()); }
  VariableSet variables_of(Axis::Kind kind) const;
  int64_t points(VariableSet variables = ~VariableSet{0}) const;  // The product of those axes' extents.
  std::vector<Expr> walk_reductions(const Algebra& algebra) const;
  std::vector<Expr> walk_stores(const Algebra& algebra) const;
  std::vector<Expr> loads(const Algebra& algebra) const;
  void rewrite(Rewriter& rewriter);
  std::string to_string(const Algebra& algebra) const;
};

// The two factors of a nest whose one reduction is a sum of products, with the parallel axes that only
// one of them varies along: those along which the other is reused.
struct Factors {
  Expr left{};
  Expr right{};
  VariableSet left_only = 0;
  VariableSet right_only = 0;
  bool skips_zeros = false;  // The product is a Scale.

  // For an axis that only one factor varies along: that factor, and then the other.
  std::pair<Expr, Expr> split_by(int axis) const {
    return (left_only & only(axis)) != 0 ? std::pair(left, right) : std::pair(right, left);
  }
};
std::optional<Factors> factors_of(const Algebra& algebra, const Nest& nest);

// In the two products of a nest with a softmax, which are nearly all of its work.
int64_t softmax_multiply_adds(const Algebra& algebra, const Nest& nest);

// At most how many elements the access reaches in one run of the nest. A window's taps mostly reach the same
// ones.
int64_t elements_reached(const Algebra& algebra, const Nest& nest, ListView<Index> indices);

// How many points of the nest one vector holds.
int lanes_for(const Algebra& algebra, const Nest& nest, int vector_bytes);

// The distance between the elements that a vector along `axis` finds at `address`, if it is even.
std::optional<int64_t> lane_stride(Algebra& algebra, const Nest& nest, Index address, int axis, int lanes);

// Up to this stride, loading all that lies between the lanes and shuffling beats a gather.
inline constexpr int64_t kShuffledStride = 4;

// Roughly how many vector instructions the node takes, loads aside.
int cost_of(const Node& node);

}  // namespace toposc::expr
