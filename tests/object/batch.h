#pragma once

#include <optional>

#include "io/tensor_file.h"
#include "object/object.h"
#include "process.h"

namespace toposc::testing {

// The C compiler's command for a target, and what its programs run under here.
struct Toolchain {
  std::string compiler;
  std::string emulator;
};
Toolchain toolchain_for(std::string_view target);

// Graphs that are built as objects for one processor family, and linked into one program with runner.c.
class ObjectBatch {
 public:
  // Its variables take their initial values.
  void add(const std::string& name, const Graph& graph, const CompileOptions& options);
  // Compares each graph's outputs and state after two steps, or its failed check, with the reference's.
  void check(double tolerance) const;

 private:
  struct Case {
    std::string name;
    std::vector<NamedTensor> results;
    std::vector<std::string> messages;   // By status, from 1.
    std::optional<std::string> failure;  // The reference's.
  };

  Workshop workshop_;
  Toolchain toolchain_;
  std::vector<Case> cases_;
  std::string definitions_;
  std::string table_;
  std::string inputs_;
};

}  // namespace toposc::testing
