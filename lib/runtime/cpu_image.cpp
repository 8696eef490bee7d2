#include "runtime/cpu_image.h"

#include <cstring>

#include "base/cpu_target.h"

namespace toposc {
namespace {

Plan runnable(Plan plan) {
  if (const CpuTarget& target = find_cpu_target(plan.target); !runs_here(target)) {
    fail("the plan is for ", target.name, ", which needs ", target.features, ", and this processor is ",
         find_cpu_target("").name);
  }
  return plan;
}

int64_t code_bytes(const std::vector<KernelCode>& code) {
  int64_t bytes = 0;
  for (const KernelCode& kernel : code) bytes += round_up(std::ssize(kernel.bytes), kCacheLineBytes);
  return bytes;
}

int64_t weight_lines(const Plan& plan) { return round_up(plan.bytes_in(Space::Weight), kCacheLineBytes); }

}  // namespace

CpuImage::CpuImage(Plan plan, const std::vector<KernelCode>& code, const WeightFiller& fill_weight,
                   int64_t room_bytes)
    : plan_(runnable(std::move(plan))),
      memory_(weight_lines(plan_) + room_bytes, kReadMarginBytes),
      code_(code_bytes(code)) {
  std::byte* next = code_.data();
  for (const KernelCode& kernel : code) {
    std::memcpy(next, kernel.bytes.data(), kernel.bytes.size());
    kernels_.push_back(reinterpret_cast<KernelFunction>(next + kernel.entry));
    next += round_up(std::ssize(kernel.bytes), kCacheLineBytes);
  }
  code_.make_executable();
  for (const Plan::Weight& weight : plan_.weights)
    fill_weight(weight, weights() + plan_.buffers[weight.buffer].offset);
}

std::byte* CpuImage::room() const { return weights() + weight_lines(plan_); }

}  // namespace toposc
