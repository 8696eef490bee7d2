// One ONNX node, as the converter of its op sees it. A converter fails, with the reason alone, on whatever
// it cannot express; so does a node with an attribute that its converter never asked for.
#pragma once

#include <functional>
#include <set>

#include "onnx/terms.h"

namespace toposc::onnx {

// What a name stands for: nothing, a tensor, a sequence of them, or the result of something unsupported.
struct Missing {};
using Binding = std::variant<Term, Terms, Missing>;
using Bindings = std::vector<Binding>;

// Thrown on reading a Missing value, whose cause has been reported already.
struct MissingInput : std::exception {};

// Translates a subgraph of the node, given its inputs.
using SubgraphRunner = std::function<Bindings(const GraphDef&, const Bindings&)>;

// Tries a way to keep a loop from being unrolled, and tells whether it worked. It reports no problems.
using Attempt = std::function<bool(const std::function<void()>&)>;

Term tensor_of(const Binding& binding);
Ints integers_of(const Tensor& tensor);

class Node {
 public:
  Node(Draft& draft, const NodeDef& definition, int64_t opset, Bindings inputs, Properties attributes,
       SubgraphRunner run, Attempt attempt)
      : draft(draft),
        definition(definition),
        opset(opset),
        inputs(std::move(inputs)),
        run(std::move(run)),
        attempt(std::move(attempt)),
        attributes_(std::move(attributes)) {}

  Term operator[](size_t index) const;  // Fails if it is absent.
  Term optional(size_t index) const;
  Terms all() const;
  const Terms& sequence(size_t index) const;
  // An input that is a layer's weight, and so a parameter even if it has one element. It may be absent.
  Term weight(size_t index) const;

  // Inputs that decide a shape, and so must not depend on the model's inputs.
  Tensor known(size_t index) const;
  Scalar known_scalar(size_t index) const;
  Ints known_integers(size_t index) const { return integers_of(known(index)); }
  Floats known_reals(size_t index) const;
  // An input that older opsets have as an attribute.
  std::optional<Ints> integers_from(size_t index, std::string_view attribute);

  bool has(std::string_view name) const { return attributes_.contains(name); }
  void ignore(std::string_view name) { read_.emplace(name); }
  template <typename T>
  T get(std::string_view name) {
    const T* value = std::get_if<T>(&attribute(name));
    if (value == nullptr) fail("the attribute '", name, "' is of the wrong kind");
    return *value;
  }
  int64_t integer(std::string_view name, int64_t otherwise) {
    return has(name) ? get<int64_t>(name) : otherwise;
  }
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise) { return has(name) ? get<double>(name) : otherwise; }
  Ints integers(std::string_view name, const Ints& otherwise = {}) {
    return has(name) ? get<Ints>(name) : otherwise;
  }
  std::string text(std::string_view name, const std::string& otherwise);
  // The position of a string among the choices, of which the first is the default.
  size_t choice(std::string_view name, const Strings& choices);
  DType dtype(std::string_view name, std::optional<DType> otherwise = {});
  const GraphDef& graph(std::string_view name) { return *get<std::shared_ptr<const GraphDef>>(name); }
  void check_all_read() const;

  bool wants(size_t output) const {
    return output < definition.outputs.size() && !definition.outputs[output].empty();
  }
  // A converter returns its first output, and gives the others here.
  void give(size_t output, Binding value);

  Draft& draft;
  const NodeDef& definition;
  const int64_t opset;
  const Bindings inputs;
  const SubgraphRunner run;
  const Attempt attempt;
  Bindings outputs;

 private:
  const Property& attribute(std::string_view name);

  Properties attributes_;
  std::set<std::string, std::less<>> read_;
};

// Fails unless the number lies between `least` and the largest size that a tensor can have.
int64_t checked_size(int64_t value, std::string_view what, int64_t least = 0);

// Gives the first output, or an absent term if it has given that too with `give`.
using Converter = std::function<Term(Node&)>;
using Converters = std::map<std::string, Converter, std::less<>>;

// Each is in the file of its name.
Converters elementwise_converters();
Converters shape_converters();
Converters index_converters();
Converters reduce_converters();
Converters window_converters();
Converters layer_converters();
Converters attention_converters();
Converters recurrent_converters();
Converters sample_converters();
Converters quantize_converters();
Converters signal_converters();
Converters control_converters();
Converters loop_converters();

}  // namespace toposc::onnx
