#include "kernels/expr_emitter.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/lists.h"
#include "kernels/math.h"

namespace toposc::kernels {

using expr::Atom;
using expr::Expr;
using expr::Index;
using expr::kLane;
using expr::kShuffledStride;
using loop::Value;

namespace {

// Each round interleaves row i with row i + n / 2; after log2(n) rounds the rows are the columns.
std::vector<Value> transposed(loop::Builder& builder, std::vector<Value> rows) {
  const int size = static_cast<int>(rows.size());
  for (int round = 1; round < size; round *= 2) {
    std::vector<Value> next;
    for (int row = 0; row < size; ++row) {
      std::vector<int> pattern(size);
      for (int lane = 0; lane < size; ++lane)
        pattern[lane] = (lane % 2 * size) + (row % 2 * size / 2) + (lane / 2);
      next.push_back(builder.shuffle(rows[row / 2], rows[(row / 2) + (size / 2)], std::move(pattern)));
    }
    rows = std::move(next);
  }
  return rows;
}

// One long vector with lane 0 of each of up to four vectors, then lane 1 of each, and so on.
Value interleaved(loop::Builder& builder, const std::vector<Value>& vectors) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = builder.type_of(vectors[0]).lanes;
  std::vector<int> pattern(static_cast<size_t>(count) * lanes);
  for (int i = 0; i < pattern.size(); ++i) pattern[i] = (i % count * lanes) + (i / count);
  if (count == 2) return builder.shuffle(vectors[0], vectors[1], pattern);
  const std::vector<int> both = first_integers(2 * static_cast<size_t>(lanes));
  return builder.shuffle(builder.shuffle(vectors[0], vectors[1], both),
                         builder.shuffle(vectors[2], vectors.back(), both), pattern);
}

}  // namespace

ExprEmitter::ExprEmitter(loop::Builder& builder, expr::Algebra& algebra, int lanes, int64_t margin_bytes)
    : builder_(builder), algebra_(algebra), lanes_(lanes), margin_bytes_(margin_bytes) {
  variables_.fill(loop::kNoValue);
}

Index ExprEmitter::bind(int variable, Value value, int64_t extent) {
  variables_[variable] = value;
  return algebra_.variable(variable, extent);
}

void ExprEmitter::prepare(std::span<const Expr> exprs, std::span<const Value> reduced) {
  reduced_ = reduced;
  values_.clear();
  if (lanes_ > 1 && exprs.size() >= lanes_) transpose_squares(exprs);
}

std::vector<Value> ExprEmitter::emit(std::span<const Expr> exprs, std::span<const Value> reduced) {
  prepare(exprs, reduced);
  std::vector<Value> results;
  for (const Expr expr : exprs) results.push_back(value_of(expr));
  return results;
}

Value ExprEmitter::emit(Index index) {
  values_.clear();
  return index_as(index, builder_.index_dtype());
}

Value ExprEmitter::value_of(Expr expr) {
  if (const auto known = values_.find(expr); known != values_.end()) return known->second;
  const Value value = compute(algebra_[expr]);
  return values_[expr] = value;
}

Value ExprEmitter::compute(const expr::Node& node) {
  using Kind = expr::Node::Kind;
  switch (node.kind) {
    case Kind::Literal:
      return builder_.constant(node.literal());
    case Kind::Position:
      return builder_.cast(index_as(node.indices[0], narrowest_dtype(node.indices[0])), node.dtype);
    case Kind::NonNegative: {
      // Compared with the constant, the rest of the sum is shared between unrolled points.
      const expr::Sum& sum = algebra_[node.indices[0]];
      const Index varying = algebra_.shift(node.indices[0], -sum.constant);
      const bool is_narrow = narrowest_dtype(node.indices[0]) == narrowest_dtype(varying);
      const DType dtype = is_narrow ? narrowest_dtype(varying) : builder_.index_dtype();
      return builder_.apply(ScalarOp::LessEqual, {builder_.constant(Scalar::integer(dtype, -sum.constant)),
                                                  index_as(varying, dtype)});
    }
    case Kind::Load:
      return load(node.source, node.indices[0]);
    case Kind::Reduced:
      return reduced_[node.source];
    case Kind::Apply:
      break;
  }
  return compute_apply(node);
}

Value ExprEmitter::compute_apply(const expr::Node& node) {
  if (node.is(ScalarOp::Add) && is_float(node.dtype)) {
    for (size_t side = 0; side < 2; ++side) {
      const expr::Node& product = algebra_[node.operands[side]];
      if (!product.is(ScalarOp::Mul)) continue;
      return builder_.apply(ScalarOp::MulAdd, {value_of(product.operands[0]), value_of(product.operands[1]),
                                               value_of(node.operands[1 - side])});
    }
  }
  std::vector<Value> operands;
  for (const Expr operand : node.operands) operands.push_back(value_of(operand));
  return math::apply(builder_, node.op, node.dtype, operands);
}

DType ExprEmitter::narrowest_dtype(Index index) const {
  const expr::Sum& sum = algebra_[index];
  const bool is_vector = (sum.variables & expr::only(kLane)) != 0;
  return is_vector && sum.min > INT32_MIN / 2 && sum.max < INT32_MAX / 2 ? DType::I32
                                                                         : builder_.index_dtype();
}

Value ExprEmitter::index_as(Index index, DType dtype) {
  const expr::Sum& sum = algebra_[index];
  std::vector<Value> parts;
  for (const expr::Term& term : sum.terms) {
    parts.push_back(builder_.apply(ScalarOp::Mul, atom_as(algebra_[term.atom], dtype), term.scale));
  }
  // Values are numbered as they are made, so this order adds the outer loops' terms first, to be hoisted.
  std::vector<size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](size_t part) {
    const Atom& atom = algebra_[sum.terms[part].atom];
    const bool is_plain = atom.kind == Atom::Kind::Variable && atom.source < kLane;
    return std::pair(builder_.type_of(parts[part]).lanes, is_plain ? variables_[atom.source] : parts[part]);
  };
  std::ranges::sort(order, {}, rank);
  Value total = builder_.constant(Scalar::integer(dtype, 0));
  for (const size_t part : order) total = builder_.add(total, parts[part]);
  return builder_.apply(ScalarOp::Add, total, sum.constant);
}

Value ExprEmitter::atom_as(const Atom& atom, DType dtype) {
  if (atom.kind == Atom::Kind::Lookup) return builder_.cast(value_of(Expr{atom.source}), dtype);
  if (atom.kind == Atom::Kind::Variable) {
    if (atom.source == kLane) return builder_.lane_numbers(dtype, lanes_);
    if (atom.source >= expr::kFirstCounter && variables_[atom.source] == loop::kNoValue)
      return builder_.cast(builder_.counter(atom.source - expr::kFirstCounter), dtype);
    ensure(variables_[atom.source] != loop::kNoValue, "every variable is bound");
    return builder_.cast(variables_[atom.source], dtype);
  }
  // The algebra keeps dividends non-negative, and unsigned division is the cheaper kind.
  const DType wide = narrowest_dtype(atom.dividend());
  const Value dividend =
      builder_.bitcast(index_as(atom.dividend(), wide), wide == DType::I32 ? DType::U32 : DType::U64);
  const ScalarOp op = atom.kind == Atom::Kind::Div ? ScalarOp::Div : ScalarOp::Rem;
  return builder_.cast(builder_.bitcast(builder_.apply(op, dividend, atom.size), wide), dtype);
}

Index ExprEmitter::at_lane(Index index, int64_t lane) {
  return algebra_.add(index, algebra_.shift(algebra_.variable(kLane, lanes_), -lane),
                      -algebra_.stride(index, kLane).value_or(0));
}

// An address that could leave the margins is clamped. That moves no run that holds a real element.
Value ExprEmitter::load_run(int memory, Index first, int lanes) {
  const loop::Memory& source = builder_.memory(memory);
  const int64_t margin = margin_bytes_ / size_of(source.dtype);
  const int64_t highest = source.count + margin - lanes;
  const expr::Sum& range = algebra_[first];
  const bool strays =
      -std::max(range.min, -margin) * size_of(source.dtype) > source.margins.before ||
      (std::min(range.max, highest) + lanes - source.count) * size_of(source.dtype) > source.margins.after;
  if (range.min >= -margin && range.max <= highest) {
    return builder_.load(memory, index_as(algebra_.shift(first, -range.constant), narrowest_dtype(first)),
                         range.constant, lanes, strays);
  }
  Value index = index_as(first, narrowest_dtype(first));
  if (range.min < -margin) index = builder_.apply(ScalarOp::Max, index, -margin);
  if (range.max > highest) index = builder_.apply(ScalarOp::Min, index, highest);
  return builder_.load(memory, index, 0, lanes, strays);
}

Value ExprEmitter::load(int memory, Index address) {
  const std::optional<int64_t> stride = algebra_.stride(address, kLane);
  if (stride == 0) return load_run(memory, address, 1);
  if (stride == 1) return load_run(memory, at_lane(address, 0), lanes_);
  if (!stride || std::abs(*stride) > kShuffledStride) return load_run(memory, address, 1);
  const int step = static_cast<int>(*stride);
  const int first_lane = step < 0 ? lanes_ - 1 : 0;
  const Value run = load_run(memory, at_lane(address, first_lane), std::abs(step) * lanes_);
  std::vector<int> pattern(lanes_);
  for (int lane = 0; lane < lanes_; ++lane) pattern[lane] = (lane - first_lane) * step;
  return builder_.shuffle(run, run, std::move(pattern));
}

void ExprEmitter::transpose_squares(std::span<const Expr> exprs) {
  std::vector<Expr> loads;
  std::vector<Write> places;
  for (const Expr expr : algebra_.walk(exprs)) {
    const expr::Node& node = algebra_[expr];
    if (node.kind != expr::Node::Kind::Load) continue;
    if (std::abs(algebra_.stride(node.indices[0], kLane).value_or(0)) <= kShuffledStride) continue;
    loads.push_back(expr);
    places.push_back({node.source, node.indices[0]});
  }
  for (const std::vector<size_t>& run : neighbouring_runs(places)) {
    const Write& first = places[run[0]];
    std::vector<Value> rows(lanes_);
    for (int lane = 0; lane < lanes_; ++lane)
      rows[lane] = load_run(first.memory, at_lane(first.address, lane), lanes_);
    const std::vector<Value> columns = transposed(builder_, std::move(rows));
    for (int i = 0; i < lanes_; ++i) values_[loads[run[i]]] = columns[i];
  }
}

// Sets of strided vectors, each one element after the last, that make a square or leave no gaps.
std::vector<std::vector<size_t>> ExprEmitter::neighbouring_runs(std::span<const Write> places) {
  std::map<std::pair<int, Index>, std::map<int64_t, size_t>> families;
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t constant = algebra_[places[i].address].constant;
    families[{places[i].memory, algebra_.shift(places[i].address, -constant)}][constant] = i;
  }
  std::vector<std::vector<size_t>> runs;
  for (const auto& [family, members] : families) {
    const int64_t stride = std::abs(algebra_.stride(family.second, kLane).value_or(0));
    std::vector<size_t> run;
    for (const auto& [constant, member] : members) {
      if (!members.contains(constant - 1)) run.clear();
      run.push_back(member);
      if (stride > 1 && run.size() == (stride <= kShuffledStride ? stride : lanes_))
        runs.push_back(std::exchange(run, {}));
    }
  }
  return runs;
}

void ExprEmitter::store(std::span<const Write> writes) {
  std::vector<bool> is_stored(writes.size());
  for (const std::vector<size_t>& run : neighbouring_runs(writes)) {
    const Write& first = writes[run[0]];
    const int64_t stride = algebra_.stride(first.address, kLane).value_or(0);
    const bool is_masked =
        std::ranges::any_of(run, [&](size_t member) { return writes[member].mask != loop::kNoValue; });
    if (stride < 0 || (is_masked && stride > kShuffledStride)) continue;
    std::vector<Value> vectors;
    std::vector<Value> masks;
    for (const size_t member : run) {
      const Write& write = writes[member];
      vectors.push_back(builder_.splat(write.value, lanes_));
      masks.push_back(
          builder_.splat(write.mask != loop::kNoValue ? write.mask : emit(algebra_.truth(true)), lanes_));
      is_stored[member] = true;
    }
    vectors = stride <= kShuffledStride ? std::vector{interleaved(builder_, vectors)}
                                        : transposed(builder_, vectors);
    const Value mask = is_masked ? interleaved(builder_, masks) : loop::kNoValue;
    for (int lane = 0; lane < vectors.size(); ++lane)
      store_run(first.memory, at_lane(first.address, lane), vectors[lane], mask);
  }
  for (size_t i = 0; i < writes.size(); ++i) {
    if (!is_stored[i]) store(writes[i].memory, writes[i].address, writes[i].value, writes[i].mask);
  }
}

void ExprEmitter::store(int memory, Index address, Value value, Value mask) {
  values_.clear();
  const std::optional<int64_t> stride = algebra_.stride(address, kLane);
  if (stride != 0) value = builder_.splat(value, lanes_);
  store_run(memory, stride == 1 ? at_lane(address, 0) : address, value, mask);
}

void ExprEmitter::store_run(int memory, Index first, Value value, Value mask) {
  const int64_t constant = algebra_[first].constant;
  const Index varying = algebra_.shift(first, -constant);
  builder_.store(memory, index_as(varying, narrowest_dtype(varying)), constant, value, mask);
}

std::vector<Expr> ExprEmitter::terms_of(const expr::Reduction& reduction) const {
  const expr::Node& node = algebra_[reduction.body];
  if (reduction.op == ScalarOp::Add && node.is_product()) return node.operands;
  return {reduction.body};
}

Value ExprEmitter::accumulate(const expr::Reduction& reduction, Value total, std::span<const Value> terms,
                              bool is_hopeful) {
  if (terms.size() == 1) return builder_.apply(reduction.op, {total, terms[0]});
  if (!is_float(builder_.type_of(total).dtype))
    return builder_.add(total, builder_.apply(ScalarOp::Mul, {terms[0], terms[1]}));
  const Value sum = builder_.apply(ScalarOp::MulAdd, {terms[0], terms[1], total});
  if (is_hopeful || !algebra_[reduction.body].is(ScalarOp::Scale)) return sum;
  return builder_.select(
      builder_.apply(ScalarOp::Equal, builder_.splat(terms[0], builder_.type_of(sum).lanes), 0), total, sum);
}

}  // namespace toposc::kernels
