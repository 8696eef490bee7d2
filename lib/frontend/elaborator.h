// Turns syntax into nodes: sizes are evaluated, function calls are expanded, and ops infer their types.
#pragma once

#include "frontend/graph_file.h"
#include "frontend/syntax.h"
#include "graph/builder.h"

namespace toposc::frontend {

inline constexpr int64_t kMaxExpandedNodes = 2'000'000;
inline constexpr int kMaxExpansionDepth = 600;  // Of nested nodes and calls together.

class Elaborator {
 public:
  Elaborator(const JsonDocument& document, const GraphOptions& options, BuiltGraph& built);

  // Gives the values of the file's outputs.
  lang::Values expand(const Block& top);

  lang::Builder& builder() { return builder_; }
  // By its whole name, such as "h.0.attn.scores". Absent if there is none.
  lang::Value find(const std::string& name);
  lang::Value named(const std::string& name, TextPosition position);

  // Runs `action` on behalf of a new origin, and gives its errors that origin's name and place.
  lang::Value within(Origin origin, const std::function<lang::Value()>& action);

 private:
  using Operands = std::vector<lang::Operand>;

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
  lang::Value declare(const Frame& frame, const Definition& definition);
  Type declared_type(const Frame& frame, const Definition& definition) const;
  void bind(const std::string& name, lang::Value value, TextPosition position);

  lang::Operand operand(Frame& frame, const Expression& expression, Owner& owner);
  lang::Value node(Frame& frame, const Expression& expression, const std::string& name,
                   const std::string& shown_name, Owner& owner);
  lang::Value apply_op(const Frame& frame, const Expression& expression, const Operands& operands);
  lang::Value call(const Frame& frame, const Expression& expression, const std::string& name,
                   const std::string& shown_name, Operands operands);
  lang::Value scan(const Frame& frame, const Expression& expression, const std::string& name,
                   const Operands& operands);
  Operands invoke(const Frame& caller, const Expression& expression, const std::string& name,
                  const std::string& shown_name, Operands arguments);
  lang::Value tensor_of(const lang::Operand& operand);
  void count_nodes(int64_t count, TextPosition position);

  const JsonDocument& document_;
  const GraphOptions& options_;
  BuiltGraph& built_;
  lang::Builder builder_;
  Sizes file_sizes_;
  std::unordered_map<std::string, NodeId> names_;
  std::vector<const std::string*> bound_;  // The keys of `names_`, oldest first.
  std::vector<const Block*> calls_;
  int depth_ = 0;
  int64_t expanded_ = 0;
};

}  // namespace toposc::frontend
