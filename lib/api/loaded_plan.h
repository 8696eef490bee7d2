#pragma once

#include <optional>

#include "planfile/plan_file.h"
#include "runtime/cpu_image.h"

namespace toposc::api {

// What the instances of a plan share. Nothing in it changes, so threads need no lock.
class LoadedPlan {
 public:
  explicit LoadedPlan(const std::filesystem::path& path);
  LoadedPlan(const LoadedPlan&) = delete;
  LoadedPlan& operator=(const LoadedPlan&) = delete;

  const Plan& plan() const { return plan_; }
  std::unique_ptr<Session> open(int device) const;
  // A state's first value, or an input's default if it has one.
  std::optional<Tensor> stored_value(const std::string& name) const;

 private:
  WeightFiller weight_reader() const;

  PlanFile file_;
  Plan plan_;
  std::map<std::string, std::function<Tensor()>> variables_;
  std::shared_ptr<const CpuImage> image_;
};

}  // namespace toposc::api
