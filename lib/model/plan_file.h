// A built plan on disk: "TOPOSCPL", a 64-bit format version, a safetensors file, and an XXH3 checksum of all
// that. The graph's text, its options and its variables can be read whatever the version, so a plan can
// always be rebuilt. The schedule and the code can be read only by the version that wrote them.
#pragma once

#include "io/file.h"
#include "io/tensor_file.h"
#include "model/options.h"

namespace toposc {

inline constexpr uint64_t kPlanFormatVersion = 1;

class PlanFile {
 public:
  // By its first bytes. A pipe is never read here.
  static bool is_plan(const std::filesystem::path& path);
  // Verifies the checksum.
  explicit PlanFile(const std::filesystem::path& path);

  std::shared_ptr<const SourceFile> source() const;
  ModelOptions options() const;
  // Parameters, state and default inputs, under their own names and in row-major order.
  TensorFile variables() const;

  Plan plan() const;
  std::vector<KernelCode> code() const;
  // Reads the file piece by piece, so that only the destination is ever resident.
  void read_weight(const Plan::Weight& weight, std::byte* destination) const;

 private:
  Tensor section(const std::string& name) const;
  std::string note(const std::string& name) const;

  MappedFile file_;
  uint64_t version_ = 0;
  std::map<std::string, std::function<Tensor()>> sections_;
  Metadata notes_;
};

struct PlanContents {
  const SourceFile& source;
  const ModelOptions& options;
  const Graph& graph;
  const Plan& plan;
  const std::vector<KernelCode>& code;
  VariableValues values;
};

void save_plan_file(const std::filesystem::path& path, const PlanContents& contents);

}  // namespace toposc
