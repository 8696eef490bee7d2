#include "onnx/translator.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "onnx/node.h"
#include "onnx/triangle.h"

namespace toposc::onnx {
namespace {

constexpr int kMaxNesting = 64;
constexpr int64_t kMaxTranslatedNodes = 1'000'000;
constexpr size_t kNamesPerProblem = 3;

// Ends the whole translation, where an Error ends only that of one node.
struct LimitReached : std::runtime_error {
  using std::runtime_error::runtime_error;
};

const Converters& all_converters() {
  static const Converters kConverters = [] {
    Converters all;
    for (const auto family :
         {elementwise_converters, shape_converters, index_converters, reduce_converters, window_converters,
          layer_converters, attention_converters, recurrent_converters, sample_converters,
          quantize_converters, signal_converters, control_converters, loop_converters}) {
      all.merge(family());
    }
    return all;
  }();
  return kConverters;
}

// Exporters store the numbers in a formula as initializers too, under names such as "val_7" or
// "onnx::Mul_7". A module's parameter has a name such as "block.scale".
bool is_literal(const std::string& name, const Tensor& tensor) {
  const bool names_parameter =
      name.find('.') != std::string::npos && name.find_first_of("/:") == std::string::npos;
  return !is_float(tensor.dtype()) || tensor.count() == 0 || (tensor.count() == 1 && !names_parameter);
}

struct Problem {
  std::string kind;  // Of the thing that has it.
  std::string name;
  std::string reason;
};

// A line for each kind and reason, in the order that they were met.
std::string describe(const std::vector<Problem>& problems) {
  std::map<std::pair<std::string, std::string>, Strings> names_by_cause;
  for (const Problem& problem : problems)
    names_by_cause[{problem.kind, problem.reason}].push_back("'" + problem.name + "'");
  std::string message = "cannot import the model:";
  for (const Problem& problem : problems) {
    const Strings names = std::exchange(names_by_cause[{problem.kind, problem.reason}], {});
    if (names.empty()) continue;
    const size_t shown = std::min(names.size(), kNamesPerProblem);
    const std::string more = shown < names.size() ? cat(" and ", names.size() - shown, " more") : "";
    message += "\n  " + printable(cat(problem.kind, " ", join(std::span(names).first(shown)), more, ": ",
                                      problem.reason));
  }
  return message;
}

struct Scope {
  const Scope* outer = nullptr;           // Of a subgraph. A function's body sees no other names.
  const Properties* arguments = nullptr;  // The attributes of the call whose function this is in.
  int64_t opset = 0;
  int depth = 0;
  std::string prefix;  // For the names of its values.
  std::unordered_map<std::string, Binding> values;

  const Binding& find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    fail("nothing before it defines '", name, "'");
  }
};

class Translator {
 public:
  Translator(const Model& model, Loops loops, Draft& draft) : model_(model), loops_(loops), draft_(draft) {}

  std::vector<NamedTerm> run(const Sizes& dims) {
    check_dims(dims);
    Bindings inputs;
    for (const InputDef& input : model_.graph.inputs) inputs.push_back(declare(input, dims));
    const Bindings results = run_graph(model_.graph, {.opset = model_.opset}, inputs);
    std::vector<NamedTerm> outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& name = model_.graph.outputs[i];
      if (const Term* term = std::get_if<Term>(&results[i]); term != nullptr && *term) {
        outputs.push_back({name, *term});
      } else if (!std::holds_alternative<Missing>(results[i])) {
        report("output", name, "only tensors can be outputs");
      }
    }
    if (outputs.size() < results.size()) throw Error(describe(problems_));
    if (outputs.empty()) fail("the model has no outputs");
    return outputs;
  }

 private:
  void check_dims(const Sizes& dims) const {
    std::set<std::string> symbols;
    for (const InputDef& input : model_.graph.inputs) {
      for (const auto& size : input.shape) {
        if (const auto* symbol = std::get_if<std::string>(&size)) symbols.insert(*symbol);
      }
    }
    for (const auto& [name, size] : dims) {
      if (symbols.contains(name)) continue;
      fail("unknown dim '", name, "': the model has ", symbols.empty() ? "no symbolic sizes" : join(symbols));
    }
    std::erase_if(symbols, [&](const std::string& symbol) { return dims.contains(symbol); });
    if (!symbols.empty()) fail("the model has symbolic sizes: give --dim ", join(symbols, "=N --dim "), "=N");
  }

  Binding declare(const InputDef& input, const Sizes& dims) {
    if (const auto* unsupported = std::get_if<Unsupported>(&input.dtype)) {
      return report("input", input.name, unsupported->reason);
    }
    Type type{std::get<DType>(input.dtype)};
    for (const auto& size : input.shape) {
      const auto* symbol = std::get_if<std::string>(&size);
      type.shape.push_back(symbol != nullptr ? dims.at(*symbol) : std::get<int64_t>(size));
    }
    return draft_.input(input.name, type);
  }

  // Once, however often a loop's body is translated.
  Binding load(const Initializer& initializer) {
    if (const auto found = initializers_.find(&initializer); found != initializers_.end())
      return found->second;
    const auto* tensor = std::get_if<Tensor>(&initializer.value);
    if (tensor == nullptr) {
      return report("initializer", initializer.name, std::get<Unsupported>(initializer.value).reason);
    }
    const Draft::Inside top_level(draft_, 0);
    Term term = initializer.name.ends_with("weight") ? Term() : unstored_mask(draft_, *tensor);
    if (!term) {
      term = is_literal(initializer.name, *tensor) ? draft_.constant(*tensor)
                                                   : draft_.weight(DraftNode::Kind::Parameter, "", *tensor);
      term.node().is_initializer = true;
    }
    term.node().name = initializer.name;
    return initializers_[&initializer] = term;
  }

  void count_work() {
    if (++translated_ <= kMaxTranslatedNodes && draft_.size() <= 2 * kMaxTranslatedNodes) return;
    throw LimitReached(cat("with its functions and loops expanded, the model is over the limit of ",
                           kMaxTranslatedNodes, " nodes"));
  }

  Bindings run_graph(const GraphDef& graph, Scope scope, const Bindings& inputs) {
    count_work();
    if (scope.depth > kMaxNesting) {
      throw LimitReached(cat("functions and subgraphs are nested more than ", kMaxNesting, " deep"));
    }
    if (inputs.size() > graph.inputs.size()) {
      fail("its body takes ", graph.inputs.size(), " inputs, but is given ", inputs.size());
    }
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      scope.values[graph.inputs[i].name] = i < inputs.size() ? inputs[i] : Term();
    }
    for (const Initializer& initializer : graph.initializers)
      scope.values[initializer.name] = load(initializer);
    for (const NodeDef& node : graph.nodes) run_node(node, scope);
    Bindings outputs;
    for (const std::string& name : graph.outputs) outputs.push_back(scope.find(name));
    return outputs;
  }

  void run_node(const NodeDef& node, Scope& scope) {
    count_work();
    const std::string label =
        scope.prefix + (node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
    const int first_new = draft_.size();
    Bindings outputs(node.outputs.size(), Missing{});
    try {
      outputs = convert(node, scope, label);
    } catch (const Error& error) {
      report(qualified_name(node), label, error.what());
    } catch (const MissingInput&) {  // NOLINT(bugprone-empty-catch): its cause is in the list.
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      const Term* term = std::get_if<Term>(&outputs[i]);
      if (term != nullptr && term->id() >= first_new && !term->node().is_initializer) {
        term->node().name = scope.prefix + node.outputs[i];
      }
      scope.values[node.outputs[i]] = outputs[i];
    }
  }

  // Gives one binding for each of the node's outputs.
  Bindings convert(const NodeDef& node, const Scope& scope, const std::string& label) {
    Bindings inputs;
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Term() : scope.find(name));
    const std::string name = qualified_name(node);
    Bindings outputs;
    if (const auto function = model_.functions.find(name); function != model_.functions.end()) {
      outputs = call(function->second, inputs, attributes_of(node, scope), scope, label);
    } else if (const auto converter = all_converters().find(name); converter != all_converters().end()) {
      const auto run_subgraph = [&](const GraphDef& graph, const Bindings& arguments) {
        return run_graph(graph, {&scope, scope.arguments, scope.opset, scope.depth + 1, scope.prefix},
                         arguments);
      };
      Node context(draft_, node, scope.opset, std::move(inputs), attributes_of(node, scope), run_subgraph,
                   [this](const std::function<void()>& action) { return attempt(action); });
      if (const Term first = converter->second(context)) context.give(0, first);
      context.check_all_read();
      outputs = std::move(context.outputs);
    } else {
      fail("this op is not supported");
    }
    outputs.resize(node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Term* term = std::get_if<Term>(&outputs[i]);
      if (term != nullptr && !*term && !node.outputs[i].empty()) {
        outputs[i] = report(name, label, cat("its output number ", i + 1, " is not supported"));
      }
    }
    return outputs;
  }

  bool attempt(const std::function<void()>& action) {
    const size_t known = problems_.size();
    bool succeeded = loops_ == Loops::Kept;
    try {
      if (succeeded) action();
    } catch (const Error&) {
      succeeded = false;
    } catch (const MissingInput&) {
      succeeded = false;
    }
    problems_.resize(known);
    return succeeded;
  }

  Bindings call(const FunctionDef& function, const Bindings& inputs, Properties arguments,
                const Scope& caller, const std::string& label) {
    arguments.insert(function.defaults.begin(), function.defaults.end());
    const int64_t opset = function.opset.value_or(caller.opset);
    return run_graph(function.body, {nullptr, &arguments, opset, caller.depth + 1, label + "/"}, inputs);
  }

  static Properties attributes_of(const NodeDef& node, const Scope& scope) {
    Properties attributes;
    for (const auto& [name, value] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&value);
      if (reference == nullptr) {
        attributes[name] = value;
      } else if (scope.arguments != nullptr && scope.arguments->contains(reference->name)) {
        attributes[name] = scope.arguments->at(reference->name);
      }
    }
    return attributes;
  }

  Missing report(const std::string& kind, const std::string& name, const std::string& reason) {
    problems_.push_back({kind, name, reason});
    return {};
  }

  const Model& model_;
  Loops loops_;
  Draft& draft_;
  int64_t translated_ = 0;
  std::unordered_map<const Initializer*, Term> initializers_;
  std::vector<Problem> problems_;
};

}  // namespace

std::vector<NamedTerm> translate(const Model& model, const Sizes& dims, Loops loops, Draft& draft) {
  try {
    return Translator(model, loops, draft).run(dims);
  } catch (const LimitReached& limit) {
    throw Error(limit.what());
  }
}

}  // namespace toposc::onnx
