// Turns syntax into nodes: sizes are evaluated, function calls are expanded, and ops infer their types.
#pragma once

#include "frontend/graph_file.h"
#include "frontend/syntax.h"
#include "graph/builder.h"

namespace toposc::frontend {

using lang::Operand;
using lang::Value;
using lang::Values;

inline constexpr int kMaxExpansionDepth = 600;  // Of nested nodes and calls together.

class Elaborator {
 public:
  Elaborator(const JsonDocument& document, const GraphOptions& options, BuiltGraph& built);

  // Gives the values of the file's outputs.
  Values expand(const Block& top);

  lang::Builder& builder() { return builder_; }
  // By its whole name, such as "h.0.attn.scores". Absent if there is none.
  Value find(const std::string& name);
  Value named(const std::string& name, TextPosition position);

  // Runs `action` on behalf of a new origin, and gives its errors that origin's name and place.
  Value within(Origin origin, const std::function<Value()>& action);

 private:
  using Operands = std::vector<Operand>;

  // One expansion of a block.
  struct Frame {
    const Block& block;
    const Sizes& sizes;
    std::string prefix;       // "h.0."
    std::string result_name;  // What reports call its first result: the call's own name.
    Operands values;          // By definition.
  };

  // The named node that nested ones belong to. They are called "logits/relu", "logits/relu2" and so on.
  struct Owner {
    std::string name;
    std::map<std::string_view, int> nested;
  };

  Operands expand_block(Frame& frame);
  void expand_next(Frame& frame, int state);
  Value declare(const Frame& frame, const Definition& definition);
  Type declared_type(const Frame& frame, const Definition& definition) const;
  void bind(const std::string& name, Value value, TextPosition position);

  Operand operand(Frame& frame, const Expression& expression, Owner& owner);
  Value node(Frame& frame, const Expression& expression, const std::string& name,
             const std::string& shown_name, Owner& owner);
  Value apply_op(const Frame& frame, const Expression& expression, const Operands& operands);
  Value call(const Frame& frame, const Expression& expression, const std::string& name,
             const std::string& shown_name, Operands operands);
  Value scan(const Frame& frame, const Expression& expression, const std::string& name,
             const Operands& operands);
  Operands invoke(const Frame& caller, const Expression& expression, const std::string& name,
                  const std::string& shown_name, Operands arguments);
  void hide_names_from(size_t first);
  Value tensor_of(const Operand& operand);
  void count_nodes(int64_t count, TextPosition position);

  const JsonDocument& document_;
  const GraphOptions& options_;
  BuiltGraph& built_;
  lang::Builder builder_;
  Sizes file_sizes_;
  std::optional<Rebatcher> rebatcher_;
  std::unordered_map<std::string, NodeId> names_;
  std::vector<const std::string*> bound_;  // The keys of `names_`, oldest first.
  int depth_ = 0;
  int64_t expanded_ = 0;
};

}  // namespace toposc::frontend
