// The table of op cases, cases.json. A row is a call: "op", "in" and the attributes. An operand is a tensor
// in the notation of `tensor_of`, a number, null, another call, or "x", the tensor that the row gives under
// that key. The row then has one of:
//
//   "expect": "f32[2] = 1 2"     the result
//   "expect": "f32[3,5] ~ 1.25"  its type, and its elements' sum weighted by tensor_of("f64[3,5] -1 1", 0)
//   "expect": "f32[3,5]"         only its type
//   "error": "out of range"      part of the message that building or running it fails with
//
// and perhaps "gradient", that of the result's sum with respect to the first tensor. Expected values are
// PyTorch's, computed in f64, where it has the op. Rows that list a float operand's elements are there for
// the edges, where finite differences mean nothing; all others are checked against them.
#pragma once

#include "io/json.h"
#include "model.h"

namespace toposc::testing {

const JsonDocument& case_table();

// A call as a row spells it, ready to be made or changed.
struct TableCall {
  std::string op;
  std::vector<lang::Operand> operands;
  lang::Attributes attributes;
};

class Row {
 public:
  explicit Row(const Json& json) : json_(json) {}

  // "cases.json:12: add".
  std::string place() const;
  // Empty if the key is absent.
  std::string text(std::string_view key) const;
  bool is_on_an_edge() const { return is_on_an_edge_; }

  // Declares the row's tensors as inputs, and makes all but its outermost call.
  TableCall prepare(Model& model);
  lang::Value build(Model& model);

 private:
  TableCall call_of(const Json& call, Model& model);
  lang::Operand operand_of(const Json& operand, Model& model);
  lang::Value input_of(const std::string& text, Model& model);

  const Json& json_;
  lang::Value x_;
  bool is_on_an_edge_ = false;
};

std::vector<Row> table_rows();

}  // namespace toposc::testing
