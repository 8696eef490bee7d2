// What a plan costs, in the user's own names. Every format in render.h draws on this and on nothing else.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/plan.h"

namespace toposc::report {

inline constexpr int kFormatVersion = 1;
inline constexpr int kNone = -1;

// What the figures leave out.
inline constexpr std::string_view kNotCounted =
    "Not counted: machine code, thread stacks, and the memory of the program and of a GPU's driver.";

// Indexed by Space, and by Buffer::Kind.
inline constexpr std::array<std::string_view, kSpaceCount> kSpaceNames = {"weight", "state", "input",
                                                                          "output", "arena"};
inline constexpr std::array<std::string_view, kSpaceCount> kSpaceTitles = {"Weights", "State", "Inputs",
                                                                           "Outputs", "Arena"};
inline constexpr std::array<std::string_view, 4> kKindNames = {"activation", "gradient", "scratch",
                                                               "variable"};

// A node as the user wrote it, or its gradient or update.
struct Node {
  std::string name;
  std::string label;  // The name, or "grad:name" or "update:name".
  std::string op;
  std::string source;           // "model.json:14:22", or empty.
  std::string excerpt;          // The text there.
  std::optional<Type> type;     // A gradient or an update is several values, and has none.
  std::optional<Role> role;     // Of a variable.
  std::optional<Scalar> value;  // Of a scalar constant.
  std::vector<Scalar> numbers;  // Operands that were written as bare numbers.
  std::vector<int> inputs;      // In Report::nodes, as is `next`.
  int next = kNone;             // A variable's value in the following step.
  int consumers = 0;
  bool output = false;
  bool in_graph = false;  // Not so for a node in a scan's body.
};

// One of the plan's buffers, in any space.
struct Block : Buffer {
  std::vector<int> writers;  // Steps, ascending.
  std::vector<int> readers;
  bool is_flag = false;  // Set when a check fails.

  int64_t all_bytes() const { return bytes * copies; }
  bool live_at(int step) const { return space == Space::Arena && first <= step && step <= last; }
};

struct Step {
  struct Value {
    int node = 0;
    int block = kNone;  // kNone: it is fused, and never stored.
    bool in_place = false;
  };
  struct Input {
    int node = 0;  // The value that the block holds at the time.
    int block = 0;
    int producer = kNone;  // The last step before this one that wrote it.
  };
  int node = 0;               // By which it is known: its largest result.
  std::vector<Value> values;  // The fused ones first.
  std::vector<Input> inputs;
  bool recomputed = false;
  int depth = 0;        // How many loops are around it.
  int64_t repeats = 1;  // The product of their counts.
  int64_t live_bytes = 0;
  int64_t flops = 0;
  int64_t bytes_moved = 0;
  double estimated_seconds = 0;
  std::optional<double> measured_seconds;
};

// All nodes whose names share a prefix, such as a function call's. Listed parents first.
struct Scope {
  std::string name;  // What it adds to its parent's.
  int parent = kNone;
  int64_t resident_bytes = 0;  // Outside the arena.
  int64_t peak_bytes = 0;      // In the arena, at the peak.
  double estimated_seconds = 0;
};

struct CurvePoint {
  int64_t total_bytes = 0;
  int64_t arena_bytes = 0;
  double estimated_seconds = 0;
  int64_t budget_bytes = 0;  // That gives this plan.
};

struct Report {
  std::string name;
  std::string device;
  std::string target;
  int threads = 1;
  bool training = false;

  std::vector<int64_t> space_bytes;
  int64_t total_bytes = 0;
  int64_t lower_bound_bytes = 0;
  int64_t unplanned_bytes = 0;
  int64_t budget_bytes = 0;
  int peak_step = kNone;  // kNone if there are no steps.
  double estimated_seconds = 0;
  double unconstrained_seconds = 0;
  std::vector<std::string> concessions;

  std::vector<Node> nodes;
  std::vector<Block> blocks;  // Their `node` is in `nodes`.
  std::vector<Step> steps;
  std::vector<Loop> loops;
  std::vector<Exchange> exchanges;  // Their `buffer` is in `blocks`.
  std::vector<Scope> scopes;

  // For the caller to add.
  std::map<std::string, std::string> dims;      // As the command line set them.
  std::map<std::string, std::string> settings;  // The same, for training and the choice of nodes.
  std::vector<CurvePoint> curve;

  int64_t arena_bytes() const { return space_bytes[static_cast<size_t>(Space::Arena)]; }
  const std::string& label_of(const Step& step) const { return nodes[step.node].label; }
  // The blocks of the arena that are live at the peak, largest first; with `everywhere`, all others too.
  std::vector<int> largest_at_peak(bool everywhere) const;
};

// `measured` is empty, or holds the seconds that each launch took.
Report make_report(const Plan& plan, const Graph& graph, std::span<const double> measured = {});

}  // namespace toposc::report
