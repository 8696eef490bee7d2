// Writes StableHLO ops as MLIR text, in the generic form that the specification uses.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace toposc::stablehlo {

struct Value {
  std::string name;
  Type type;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
};
using Values = std::vector<Value>;

// Given its arguments, writes a region's ops and gives what it returns.
struct Region {
  std::vector<Type> arguments;
  std::function<Values(const Values&)> body;
};

std::string spelling_of(const Type& type);
std::string string_literal(std::string_view text);
// "[1, 2]" and "array<i64: 1, 2>".
std::string list_of(const Shape& numbers);
std::string array_of(const Shape& numbers);
// first, first + 1, ... up to but not including `end`.
Shape counting(int64_t first, int64_t end);
std::vector<Type> types_of(const Values& values);

class Writer {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Writer(Sink sink) : sink_(std::move(sink)) {}

  void text(std::string_view text);
  void flush();
  // Ops from now on have this name as their location.
  void locate(const std::string& name) {
    location_ = name.empty() ? "" : " loc(" + string_literal(name) + ")";
  }

  Value fresh(Type type) { return {"%" + std::to_string(count_++), std::move(type)}; }
  Values op(std::string_view name, const Values& operands, const std::vector<Type>& results,
            const std::string& attributes, const std::vector<Region>& regions);
  Value op(std::string_view name, const Values& operands, const Type& result,
           const std::string& attributes = "") {
    return op(name, operands, {result}, attributes, {}).front();
  }
  // The result has the first operand's type.
  Value op(std::string_view name, const Values& operands) { return op(name, operands, operands[0].type); }
  void end_block(std::string_view terminator, const Values& results);

  Value constant(const Tensor& tensor);
  Value full(const Shape& shape, Scalar value);
  Value like(const Value& model, double value) {
    return full(model.shape(), Scalar::real(model.dtype(), value));
  }
  Value iota(const Type& type, int64_t axis);
  // "EQ", "NE", "LT", "LE", "GT" or "GE".
  Value compare(const Value& a, std::string_view direction, const Value& b);
  Value select(const Value& condition, const Value& a, const Value& b) {
    return op("select", {condition, a, b}, a.type);
  }
  // Only for values that the new dtype holds, but for rounding.
  Value convert(const Value& x, DType dtype);
  Value reshape(const Value& x, const Shape& shape);
  // Axis i of x becomes axis `axes[i]` of `shape`, and x repeats along the rest.
  Value spread(const Value& x, const Shape& shape, const Shape& axes);

 private:
  void begin_line();
  void write_region(const Region& region);

  Sink sink_;
  std::string pending_;
  std::string location_;
  int64_t count_ = 0;
  int depth_ = 2;
};

}  // namespace toposc::stablehlo
