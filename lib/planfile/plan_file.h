// A built plan on disk: "TOPOSCPL", a 64-bit format version, a safetensors file, and an XXH3 checksum of all
// that. The graph's text, its notes and its variables can be read whatever the version, so a plan can
// always be rebuilt. The schedule and the code can be read only by the version that wrote them.
#pragma once

#include "io/file.h"
#include "io/tensor_file.h"
#include "runtime/plan.h"

namespace toposc {

inline constexpr uint64_t kPlanFormatVersion = 1;

class PlanFile {
 public:
  // By its first bytes. A pipe is never read here.
  static bool is_plan(const std::filesystem::path& path);
  // Verifies the checksum.
  explicit PlanFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  std::shared_ptr<const SourceFile> source() const;
  const Metadata& notes() const { return notes_; }
  std::string note(const std::string& name) const;
  // Parameters, state and default inputs, under their own names and in row-major order.
  TensorFile variables() const;

  Plan plan() const;
  std::vector<KernelCode> code() const;
  // Reads the file piece by piece, so that only the destination is ever resident.
  void read_weight(const Plan::Weight& weight, std::byte* destination) const;

 private:
  Tensor section(const std::string& name) const;

  MappedFile file_;
  uint64_t version_ = 0;
  std::map<std::string, std::function<Tensor()>> sections_;
  Metadata notes_;
};

class PlanWriter {
 public:
  PlanWriter(const SourceFile& source, Metadata notes);

  void add_plan(const Plan& plan, const std::vector<KernelCode>& code, const WeightFiller& fill);
  void add_variable(const std::string& name, const Tensor& value);
  // One whose elements are those of a weight's buffer, and so need not be stored again.
  void add_packed_variable(const std::string& name, const Type& type, int buffer, const Layout& layout);
  void save(const std::filesystem::path& path) const;

 private:
  std::vector<NamedTensor> sections_;
  Metadata notes_;
};

}  // namespace toposc
