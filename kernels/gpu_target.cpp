#include "kernels/gpu_target.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace toposc::kernels {
namespace {

constexpr std::string_view kPortableTarget = "vulkan1.3";

struct TargetSetting {
  std::string_view key;
  int GpuTarget::* field;
  int least;
  int most;
  bool is_power_of_two;
};
constexpr std::array<TargetSetting, 4> kTargetSettings = {
    {{"cores", &GpuTarget::cores, 1, 4096, false},
     {"threads", &GpuTarget::threads, 128, 1024, true},
     {"shared", &GpuTarget::shared_bytes, 16384, 1 << 20, false},
     {"subgroup", &GpuTarget::subgroup_size, 4, 128, true}}};

[[noreturn]] void refuse_target(const std::string& expected, const std::string& found) {
  throw Error(cat("expected ", expected, " in the --target of a Vulkan device, found '", found,
                  "'; `toposc devices` gives each device's"),
              {}, ExitStatus::BadUsage);
}

// Whatever is read must also print as it was written.
void read_target_setting(const std::string& text, GpuTarget& target) {
  const std::string key = text.substr(0, text.find('='));
  std::istringstream value(text.substr(std::min(key.size() + 1, text.size())));
  if (const auto* setting = std::ranges::find(kTargetSettings, key, &TargetSetting::key);
      setting != kTargetSettings.end()) {
    int& number = target.*setting->field;
    value >> number;
    if (text != cat(key, '=', number) || number < setting->least || number > setting->most ||
        (setting->is_power_of_two && !std::has_single_bit<unsigned>(number))) {
      refuse_target(cat(key, '=', setting->least, " to ", setting->most,
                        setting->is_power_of_two ? ", a power of two," : ""),
                    text);
    }
    return;
  }
  MatrixShape shape = {parse_dtype(key).value_or(DType::F32)};
  if (!is_narrow_float(shape.dtype)) refuse_target("cores, threads, shared, subgroup, f16 or bf16", text);
  char times = 0;
  value >> shape.rows >> times >> shape.columns >> times >> shape.depth;
  if (text != cat(shape) || !is_usable(shape) || target.matrices_of(shape.dtype))
    refuse_target(cat("one ", key, "=MxNxK, with sizes of 8, 16 or 32,"), text);
  target.matrices.push_back(shape);
}

}  // namespace

std::optional<MatrixShape> GpuTarget::matrices_of(DType dtype) const {
  const auto found = std::ranges::find(matrices, dtype, &MatrixShape::dtype);
  return found != matrices.end() ? std::optional(*found) : std::nullopt;
}

bool is_usable(const MatrixShape& shape) {
  return std::ranges::all_of(std::array{shape.rows, shape.columns, shape.depth},
                             [](int size) { return size == 8 || size == 16 || size == 32; });
}

std::string name_of(const GpuTarget& target) {
  std::string name(kPortableTarget);
  for (const TargetSetting& setting : kTargetSettings) {
    if (target.*setting.field != GpuTarget().*setting.field)
      name += cat(',', setting.key, '=', target.*setting.field);
  }
  for (const MatrixShape& shape : target.matrices) name += cat(',', shape);
  return name;
}

GpuTarget parse_gpu_target(const std::string& name) {
  std::istringstream parts(name);
  std::string part;
  std::getline(parts, part, ',');
  if (part != kPortableTarget) refuse_target(cat(kPortableTarget, " first"), part);
  GpuTarget target;
  while (std::getline(parts, part, ',')) read_target_setting(part, target);
  if (!target.matrices.empty() && target.subgroup_size == 0)
    refuse_target("subgroup=N beside matrices", name);
  return target;
}

}  // namespace toposc::kernels
