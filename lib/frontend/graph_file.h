// The front end: from a graph file's text to a Graph.
#pragma once

#include <set>

#include "frontend/rebatch.h"
#include "frontend/sizes.h"
#include "frontend/train_config.h"
#include "graph/graph.h"

namespace toposc {

namespace frontend {
struct Syntax;
}

enum class Purpose : uint8_t {
  Inference,   // The file's outputs.
  Training,    // A whole training step. It outputs the loss, the metrics, and "lr" if that changes.
  Validation,  // The loss and the metrics, with dropout and batch norm as at inference.
};

// Which of the graphs that a file stands for is wanted.
struct GraphOptions {
  Purpose purpose = Purpose::Inference;
  Dims dims;
  std::optional<DType> precision;  // By default f32.
  std::vector<std::string> nodes;  // For inference: outputs instead of the file's.
  TrainOverrides train;
  int64_t planned_steps = 0;  // The run's length, where it is known: a schedule ends there by default.
  std::optional<Rebatch> rebatch;
  bool distributed = false;  // For training: one rank's part of a step.
};

struct BuiltGraph {
  Graph graph;
  // Variables that a weights file need not have: those with a "value", and state with a "next".
  std::set<std::string> self_sufficient;
  std::vector<Shape> shaped;  // The operand's shape, in each call that spells out its result's.
};

class GraphFile {
 public:
  // Checks all that does not depend on the options.
  explicit GraphFile(std::shared_ptr<const SourceFile> source);
  GraphFile(const GraphFile&) = delete;
  GraphFile& operator=(const GraphFile&) = delete;
  ~GraphFile();

  const SourceFile& source() const { return *document_.source(); }
  std::vector<std::string> weights() const;  // As written: relative to the file.
  TrainConfig train_config(const TrainOverrides& overrides) const;
  std::optional<int64_t> dim(const std::string& name, const Dims& overrides) const;
  // How the first size of an input is spelled: empty for a plain number, and nothing if the file lacks it.
  std::optional<std::string> batch_spelling(const std::string& input) const;

  BuiltGraph build(const GraphOptions& options) const;

 private:
  BuiltGraph elaborate(const GraphOptions& options) const;

  JsonDocument document_;
  std::unique_ptr<const frontend::Syntax> syntax_;
};

}  // namespace toposc
