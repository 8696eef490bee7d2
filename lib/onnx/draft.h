// The graph file being written: calls of the language's ops. Each is made on a scratch graph too, which gives
// its type and, if no input reaches it, its value.
#pragma once

#include <deque>
#include <utility>

#include "graph/builder.h"
#include "onnx/model.h"

namespace toposc::onnx {

using lang::Attributes;
class Draft;
struct DraftNode;

// A node of a draft. A default Term is absent, and tests false.
class Term {
 public:
  Term() = default;
  Term(Draft& draft, int id) : draft_(&draft), id_(id) {}

  explicit operator bool() const { return draft_ != nullptr; }
  bool operator==(const Term&) const = default;
  Draft& draft() const { return *draft_; }
  int id() const { return id_; }
  DraftNode& node() const;

  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int rank() const { return type().rank(); }
  int64_t count() const { return type().count(); }
  // Both count a negative axis from the end, and fail on one that is out of range.
  int axis(int64_t axis) const;
  int64_t size(int64_t axis) const { return shape()[this->axis(axis)]; }

  bool is(std::string_view op) const;
  Term operator[](size_t operand) const;  // Absent if there is no such operand.

 private:
  Draft* draft_ = nullptr;
  int id_ = -1;
};

using Terms = std::vector<Term>;

// The most that a value depends on.
enum class Dependence : uint8_t { Literals, Weights, Inputs };

struct DraftNode {
  enum class Kind : uint8_t {
    Call,
    Input,
    Parameter,
    Frozen,
    State,
    Argument,  // Of a scan's body.
    Scan,      // Of body `index`. Its operands are the carries, the sequences and the body's results.
    Result,    // Number `index` of its operand, a Scan.
  };

  Kind kind = Kind::Call;
  std::string name;  // What the model calls it, if anything.
  Type type;
  const lang::Op* op = nullptr;
  Terms operands;
  Attributes attributes;
  std::optional<Tensor> value;  // Of a weight, a constant, or a call that has been evaluated.
  bool is_initializer = false;
  Dependence dependence = Dependence::Literals;
  int64_t largest = 0;  // The most elements in anything that evaluating it would compute.
  lang::Value scratch;
  int body = 0;  // The scan's body that it is in; 0 for the top level.
  int index = 0;

  bool is_variable() const { return kind >= Kind::Input && kind <= Kind::State; }

  template <typename T>
  T attribute(std::string_view key, const T& otherwise) const {
    const auto found = attributes.find(key);
    return found != attributes.end() ? std::get<T>(found->second) : otherwise;
  }
};

struct NamedTerm {
  std::string name;
  Term term;
};

struct Body {
  int outer = 0;
  size_t carries = 0;
  Terms arguments;
};

class Draft {
 public:
  // While it lasts, new nodes but for variables go into the given body.
  class Inside {
   public:
    Inside(Draft& draft, int body) : draft_(draft), before_(std::exchange(draft.current_body_, body)) {}
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() { draft_.current_body_ = before_; }

   private:
    Draft& draft_;
    int before_;
  };

  int body_count() const { return static_cast<int>(bodies_.size()); }
  Body& body(int index) { return bodies_[index]; }
  int add_body(size_t carries);

  int size() const { return static_cast<int>(nodes_.size()); }
  DraftNode& node(int id) { return nodes_[id]; }

  Term input(const std::string& name, const Type& type);
  Term weight(DraftNode::Kind kind, const std::string& name, const Tensor& tensor);
  // Written in the graph if it is small or uniform, and otherwise kept with the weights, frozen.
  Term constant(const Tensor& tensor);
  Term full(const Shape& shape, Scalar value);
  Term scalar(DType dtype, double value) { return full({}, Scalar::real(dtype, value)); }
  // A result of one element that only literals reach is folded to a constant.
  Term call(std::string_view op, Terms operands, Attributes attributes = {});
  // An `identity` that is never folded.
  Term named_copy(Term term) { return call_unfolded("identity", {term}, {}); }
  // A part of a scan, of which only the type is known.
  Term opaque(DraftNode::Kind kind, const Type& type);

  // Makes a parameter of an initializer that was taken for a literal.
  void make_parameter(Term term);
  // Empty if an input reaches it, or if it would take too much memory.
  std::optional<Tensor> evaluate(Term term);
  // For each node, how many of the outputs and of the nodes that they need read it.
  std::vector<int> count_uses(const std::vector<NamedTerm>& outputs);

 private:
  Term add(DraftNode node);
  void declare(DraftNode& node);
  Term call_unfolded(std::string_view op, Terms operands, Attributes attributes);

  std::deque<DraftNode> nodes_;
  std::vector<Body> bodies_ = {Body()};
  int current_body_ = 0;
  Graph graph_;
  lang::Builder builder_{graph_};
  std::vector<Tensor> variables_;  // In the scratch graph's order.
};

// The one value of all its elements, if it has any.
std::optional<Scalar> uniform_value(const Tensor& tensor);

}  // namespace toposc::onnx
