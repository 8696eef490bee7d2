// The record of a named op. A call of one becomes a Composite node over its expansion into primitives, so
// the op's type rule is its expansion, and its derivative is the expansion's unless the record has its own.
// Every op has one result: `topk` and `topk_indices` are two ops, and `split` takes an `index`.
#pragma once

#include <map>
#include <string_view>
#include <variant>

#include "graph/value.h"

namespace toposc::lang {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

// In the order of Attribute's alternatives. One number may stand for a list, and an integer for a float.
// A Tensor is written in the dtype that the same call's "dtype" attribute names.
enum class AttributeKind : uint8_t { Bool, Int, Float, String, Ints, Floats, DType, Tensor };
using Attribute = std::variant<bool, int64_t, double, std::string, Ints, Floats, DType, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// "an integer", "a list of numbers".
std::string_view describe(AttributeKind kind);

struct AttributeSpec {
  std::string_view name;
  AttributeKind kind = AttributeKind::Int;
  bool required = false;
  std::optional<Attribute> fallback;      // With neither this nor `required`, the attribute may be absent.
  std::vector<std::string_view> choices;  // If there are any, a String must be one of them.
};

struct OperandSpec {
  enum class Kind : uint8_t {
    Data,   // All of a call's Data operands have one dtype, which bare numbers take (f32 if all are bare).
    Index,  // Of any integer dtype; a bare number is an i64.
    Condition,  // A bool.
    Free,       // The op checks it; a bare number takes the Data operands' dtype.
  };
  enum class Count : uint8_t { One, Optional, Many };  // Many is one or more, and comes last.

  std::string_view name;
  Kind kind = Kind::Data;
  Count count = Count::One;
};

// The dtypes that an op's Data operands may have. Ops on Numbers and Floats compute f16 and bf16 in f32,
// and round only their result.
enum class Domain : uint8_t { Any, Numbers, Floats, Integers, Bits };

// "floats", "integers or bools".
std::string_view describe(Domain domain);

class Call;

struct Op {
  std::string_view name;
  std::string_view doc;  // Markdown.
  std::vector<OperandSpec> operands;
  std::vector<AttributeSpec> attributes;
  Domain domain = Domain::Any;
  // Throws an Error, without the node's name or location, if the call makes no sense.
  Value (*expand)(Call& call) = nullptr;
  // The operands' cotangents, given the result's. Those that are absent or left off the end are zero.
  Values (*derivative)(const Call& call, Value cotangent) = nullptr;

  const AttributeSpec* find_attribute(std::string_view attribute) const;
};

}  // namespace toposc::lang

namespace toposc {

struct OpCall {
  const lang::Op* op = nullptr;
  lang::Attributes attributes;  // With defaults filled in, each of its spec's kind.
  std::vector<bool> given;      // For each operand, whether it is among the node's inputs.
  std::vector<NodeId> saved;    // Nodes of the expansion that the derivative reads.
};

}  // namespace toposc

namespace toposc::lang {

// Calls `visit` on each id of another node that `node` holds, which it may change.
void for_each_reference(Node& node, const std::function<void(NodeId&)>& visit);

// One call of an op, as its expansion and its derivative see it.
class Call {
 public:
  // Checks operands and attributes against the record, and gives bare numbers their dtype.
  Call(Builder& builder, const Op& op, const std::vector<Operand>& operands, Attributes attributes);
  // The call that made a Composite.
  explicit Call(Value composite);

  Builder& builder() const { return *builder_; }
  const Values& operands() const { return operands_; }
  Value operator[](size_t index) const { return index < operands_.size() ? operands_[index] : Value(); }

  const Attributes& attributes() const { return record_.attributes; }
  bool has(std::string_view name) const { return attributes().contains(name); }
  bool flag(std::string_view name) const { return std::get<bool>(attribute(name)); }
  int64_t integer(std::string_view name) const { return std::get<int64_t>(attribute(name)); }
  double real(std::string_view name) const { return std::get<double>(attribute(name)); }
  const std::string& text(std::string_view name) const { return std::get<std::string>(attribute(name)); }
  const Ints& integers(std::string_view name) const { return std::get<Ints>(attribute(name)); }
  const Floats& reals(std::string_view name) const { return std::get<Floats>(attribute(name)); }
  DType dtype(std::string_view name = "dtype") const { return std::get<DType>(attribute(name)); }
  const Tensor& tensor(std::string_view name) const { return std::get<Tensor>(attribute(name)); }

  // The expansion saves values, which the derivative then reads, along with the result.
  void save(const Values& values);
  Value saved(size_t index) const { return {*builder_, record_.saved[index]}; }
  Value result() const { return result_; }

  // Adds the expansion and the Composite over it.
  Value expand() &&;

 private:
  const Attribute& attribute(std::string_view name) const;
  DType widen_operands();

  Builder* builder_;
  OpCall record_;
  Values operands_;
  Value result_;
};

}  // namespace toposc::lang
