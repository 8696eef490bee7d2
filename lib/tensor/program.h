// The tensor level: loop nests over whole tensors, in the order that they run. Fusion, tiling and layout
// rewrite a program, and it means the same after each of them.
#pragma once

#include <functional>
#include <unordered_map>
#include <variant>

#include "expr/nest.h"
#include "graph/graph.h"
#include "runtime/plan.h"

namespace toposc::tensor {

using expr::Algebra;
using expr::Axis;
using expr::Expr;
using expr::Index;
using expr::Nest;
using expr::only;
using expr::Rewriter;
using expr::VariableSet;

using ValueId = int;

struct Value {
  Type type;  // Of one tile, once a loop has made the value its own.
  Space space = Space::Arena;
  int node = 0;  // In Program::nodes.
  // A weight holds the value of this graph node, if it has one, after `prepare`, if it has that.
  NodeId recipe = kNoNode;
  std::function<Tensor(const Tensor&)> prepare;
  bool is_gradient = false;
  std::optional<Layout> layout;
  int64_t whole_bytes = 0;  // Before tiling.
};

struct Stage {
  // An axis that is shorter in the last iteration of the loop at `depth`.
  struct ShortTile {
    int axis = 0;
    int depth = 0;
    int64_t extent = 0;
  };

  Nest nest;  // Loads and stores name values, with an index for each axis of the value.
  std::vector<int> nodes;
  bool is_update = false;  // Overwrites a state or a scan's carry with its next value.
  bool recomputed = false;
  std::vector<ShortTile> short_tiles;
  // It was cut from its epilogue, and should lay its results out as that wanted.
  bool keeps_order = false;
  int vector_axis = -1;
  std::vector<int> loop_order;  // The axes, outermost first, as the layouts suggest.
};

struct Statement;
using Block = std::vector<Statement>;

// Values that are summed over the ranks together, laid end to end in one.
struct Bucket {
  ValueId value = 0;
  std::vector<ValueId> parts;
};

// A scan, or the tiles of several stages. See toposc::Loop for the fields.
struct Repeat {
  int64_t count = 1;
  int workers = 1;
  int64_t chunk = 0;
  bool is_scan = false;
  Block body;
  std::optional<Bucket> bucket;  // If set, it stands for an exchange: see exchange.h.
};

struct Statement {
  std::variant<Stage, Repeat> content;

  Stage* stage() { return std::get_if<Stage>(&content); }
  const Stage* stage() const { return std::get_if<Stage>(&content); }
  Repeat* repeat() { return std::get_if<Repeat>(&content); }
  const Repeat* repeat() const { return std::get_if<Repeat>(&content); }
};

// The values that a statement reads and writes, each sorted.
struct Effects {
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
};

struct Program {
  Algebra algebra;
  std::vector<Value> values;
  Block body;
  std::vector<Provenance> nodes;
  std::vector<Plan::BoundPort> ports;  // `buffer` is a ValueId, here and in `faults`.
  std::vector<Fault> faults;
  std::vector<ValueId> buckets;  // In the order that every rank sums them.

  ValueId add_value(Value value);
  // A new value in the arena, named after `model`.
  ValueId add_temporary(Type type, ValueId model);
  Expr load(ValueId value, ListView<Index> indices);
  // `target = body`, at every element. The body's variables are the target's axes.
  Nest map_to(ValueId target, Expr body);
  Effects effects(const Statement& statement) const;
  Effects effects(const Nest& nest) const;

 private:
  void add_sources(Expr root, std::vector<ValueId>& sources) const;

  // Every pass asks what each stage reads, many times over. So one thread may use a program at a time.
  mutable std::vector<std::pair<int, int>>
      source_ranges_;  // By expression, in `sources_`; negative until asked.
  mutable std::vector<ValueId> sources_;
};

void for_each_stage(Block& block, const std::function<void(Stage&)>& visit);
// Inner blocks first.
void for_each_block(Block& block, const std::function<void(Block&)>& visit);

// Drops the stores to the arena that nothing reads, and what only they needed.
void remove_dead_stores(Program& program);

std::string to_string(const Program& program);

}  // namespace toposc::tensor
