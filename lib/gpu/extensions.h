// The parts of VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16 that are used. Debian 12's headers
// predate both.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

namespace toposc::gpu {

inline constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char* kBFloat16Extension = "VK_KHR_shader_bfloat16";

struct MatrixFeatures {
  VkStructureType type = static_cast<VkStructureType>(1000506000);
  void* next = nullptr;
  VkBool32 matrices = VK_FALSE;
  VkBool32 robust_access = VK_FALSE;
};

struct BFloat16Features {
  VkStructureType type = static_cast<VkStructureType>(1000141000);
  void* next = nullptr;
  VkBool32 scalars = VK_FALSE;
  VkBool32 dot_products = VK_FALSE;
  VkBool32 matrices = VK_FALSE;
};

struct MatrixProperties {
  // Of VkComponentTypeKHR and VkScopeKHR.
  static constexpr uint32_t kF16 = 0;
  static constexpr uint32_t kF32 = 1;
  static constexpr uint32_t kBF16 = 1000141000;
  static constexpr uint32_t kSubgroup = 3;

  VkStructureType type = static_cast<VkStructureType>(1000506001);
  void* next = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t depth = 0;
  uint32_t left = 0;
  uint32_t right = 0;
  uint32_t addend = 0;
  uint32_t result = 0;
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};
using ListMatrices = VkResult (*)(VkPhysicalDevice, uint32_t* count, MatrixProperties* properties);

}  // namespace toposc::gpu
