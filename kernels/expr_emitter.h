// Turns expressions into loop IR, for every generator. Tensor t of a load or a store is the builder's memory
// t.
#pragma once

#include <array>

#include "expr/nest.h"
#include "loop/builder.h"

namespace toposc::kernels {

class ExprEmitter {
 public:
  // Each memory can be read, to no purpose, for `margin_bytes` before its start and after its end.
  ExprEmitter(loop::Builder& builder, expr::Algebra& algebra, int lanes = 1, int64_t margin_bytes = 0);

  // Gives a variable its value from here on, and returns it as an index in [0, extent).
  expr::Index bind(int variable, loop::Value value, int64_t extent);

  // Expressions of one call share their loads, and loads that form a square are transposed in registers.
  // An expression that does not vary across lanes gives a scalar. `reduced[i]` stands for Reduced number i.
  std::vector<loop::Value> emit(std::span<const expr::Expr> exprs, std::span<const loop::Value> reduced = {});
  loop::Value emit(expr::Expr expr) { return emit({&expr, 1}).front(); }
  loop::Value emit(expr::Index index);
  // `emit` in two halves, for a caller that uses each value as it comes, to hold fewer in registers.
  void prepare(std::span<const expr::Expr> exprs, std::span<const loop::Value> reduced = {});
  loop::Value value_of(expr::Expr expr);

  // Stores the lanes for which `mask`, a scalar or a vector, holds. A lookup in the address must be of
  // memory that this kernel does not write.
  void store(int memory, expr::Index address, loop::Value value, loop::Value mask = loop::kNoValue);

  struct Write {
    int memory = 0;
    expr::Index address{};
    loop::Value value = loop::kNoValue;
    loop::Value mask = loop::kNoValue;
  };
  // Strided vectors that fill each other's gaps are shuffled into consecutive stores.
  void store(std::span<const Write> writes);

  // One step of a reduction; a sum of products is one MulAdd. `terms` is what `terms_of` gave, emitted.
  std::vector<expr::Expr> terms_of(const expr::Reduction& reduction) const;
  // `is_hopeful` takes a Scale for a Mul, which is right wherever the sum does not come out NaN.
  loop::Value accumulate(const expr::Reduction& reduction, loop::Value total,
                         std::span<const loop::Value> terms, bool is_hopeful = false);

 private:
  loop::Value compute(const expr::Node& node);
  loop::Value compute_apply(const expr::Node& node);
  loop::Value index_as(expr::Index index, DType dtype);
  loop::Value atom_as(const expr::Atom& atom, DType dtype);
  DType narrowest_dtype(expr::Index index) const;
  expr::Index at_lane(expr::Index index, int64_t lane);
  loop::Value load(int memory, expr::Index address);
  loop::Value load_run(int memory, expr::Index first, int lanes);
  void store_run(int memory, expr::Index first, loop::Value value, loop::Value mask);
  std::vector<std::vector<size_t>> neighbouring_runs(std::span<const Write> places);
  void transpose_squares(std::span<const expr::Expr> exprs);

  loop::Builder& builder_;
  expr::Algebra& algebra_;
  int lanes_;
  int64_t margin_bytes_;
  std::array<loop::Value, expr::kVariableCount> variables_{};
  // For one call of `emit`.
  std::span<const loop::Value> reduced_;
  std::unordered_map<expr::Expr, loop::Value> values_;
};

}  // namespace toposc::kernels
