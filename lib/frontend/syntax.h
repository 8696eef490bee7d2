// A graph file with its structure checked and its names resolved. Sizes and types come later, at each call.
#pragma once

#include <unordered_map>

#include "graph/op.h"
#include "io/json.h"

namespace toposc::frontend {

inline constexpr int64_t kGraphFormatVersion = 1;
inline constexpr size_t kMaxNameBytes = 1024;
inline constexpr int64_t kMaxExpandedNodes = 2'000'000;

struct Block;

// An operand: a node, a name or a number.
struct Expression {
  enum class Kind : uint8_t {
    Local,  // One of the block's definitions.
    Inner,  // A name inside the call that `definition` makes, such as "fc1.weight".
    Other,  // A number, a dim, or null for an optional operand that is left out.
    Op,
    Call,
    Scan,
  };
  Kind kind = Kind::Other;
  const Json* json = nullptr;
  int definition = -1;
  const lang::Op* op = nullptr;
  const Block* function = nullptr;
  std::vector<Expression> operands;
};

struct Definition {
  enum class Kind : uint8_t { Argument, Input, Parameter, State, Node };
  Kind kind = Kind::Node;
  std::string_view name;
  TextPosition position;
  const Json* json = nullptr;
  std::optional<Expression> expression;  // A node's, or a state's next value.
};

// A function, or the file's top level.
struct Block {
  std::string_view name;
  const Json* json = nullptr;
  std::vector<std::string> dims;
  size_t argument_count = 0;
  std::vector<Definition> definitions;  // Arguments first.
  std::unordered_map<std::string_view, int> index;
  std::vector<int> order;  // Each definition after those that it reads.
  std::vector<Expression> results;
};

// Points into the document, which must outlive it.
struct Syntax {
  explicit Syntax(const JsonDocument& document);
  Syntax(const Syntax&) = delete;
  Syntax& operator=(const Syntax&) = delete;

  Block top;
  std::unordered_map<std::string_view, Block> functions;
};

void check_expanded_size(const JsonDocument& document, int64_t nodes, TextPosition position);

}  // namespace toposc::frontend
