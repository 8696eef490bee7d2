#include "loaded_plan.h"

#include "gpu/gpu.h"
#include "runtime/cpu_session.h"

namespace toposc::api {

LoadedPlan::LoadedPlan(const std::filesystem::path& path) : file_(path), plan_(file_.plan()) {
  for (TensorFile::Entry& entry : file_.variables().entries) variables_[entry.name] = std::move(entry.load);
  if (plan_.device == Device::Cpu) image_ = std::make_shared<CpuImage>(plan_, file_.code(), weight_reader());
}

WeightFiller LoadedPlan::weight_reader() const {
  return
      [this](const Plan::Weight& weight, std::byte* destination) { file_.read_weight(weight, destination); };
}

std::unique_ptr<Session> LoadedPlan::open(int device) const {
  if (device < 0 || (image_ && device != 0)) {
    throw Error(cat("expected device 0", image_ ? " for a CPU plan" : " or above", ", found ", device), {},
                ExitStatus::BadUsage);
  }
  // A library writes no cache of its own accord.
  return image_ ? open_on_cpu(image_)
                : gpu::open_session(plan_, file_.code(), weight_reader(),
                                    {.device = device, .use_cache = false});
}

std::optional<Tensor> LoadedPlan::stored_value(const std::string& name) const {
  const auto found = variables_.find(name);
  return found != variables_.end() ? std::optional(found->second()) : std::nullopt;
}

}  // namespace toposc::api
