#include "gpu/api.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <set>
#include <spirv/unified1/spirv.hpp>

#include "base/lists.h"

namespace toposc::gpu {
namespace {

constexpr const char* kNoDevice =
    "no Vulkan device was found; install your GPU's Vulkan driver, or use --device cpu";

Api load_api() {
  void* const loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (loader == nullptr) {
    fail("the Vulkan loader, libvulkan.so.1, is not installed; on Debian it is the package libvulkan1");
  }
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pApplicationName = "toposc",
                                         .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo description = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                            .pApplicationInfo = &application};
  Api api;
  const VkResult result = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(
      &description, nullptr, &api.instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail(kNoDevice);
  check(result, "start");
  const auto require = [&](const char* name) {
    const PFN_vkVoidFunction function = find(api.instance, name);
    if (function == nullptr) fail("the Vulkan loader is too old: it has no ", name);
    return function;
  };
#define TOPOSC_LOAD_FUNCTION(name) api.name = reinterpret_cast<PFN_vk##name>(require("vk" #name));
  TOPOSC_VULKAN_FUNCTIONS(TOPOSC_LOAD_FUNCTION)
#undef TOPOSC_LOAD_FUNCTION
  api.list_matrices =
      reinterpret_cast<ListMatrices>(find(api.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  return api;
}

struct Kind {
  VkPhysicalDeviceType type;
  const char* name;
};
constexpr std::array<Kind, 5> kKindsByPreference = {
    {{VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "discrete GPU"},
     {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "integrated GPU"},
     {VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, "virtual GPU"},
     {VK_PHYSICAL_DEVICE_TYPE_OTHER, "accelerator"},
     {VK_PHYSICAL_DEVICE_TYPE_CPU, "software driver"}}};

const Kind* kind_of(const Adapter& adapter) {
  return std::find_if(kKindsByPreference.begin(), kKindsByPreference.end() - 1,
                      [&](const Kind& kind) { return kind.type == adapter.properties.deviceType; });
}

void choose_queue_family(Adapter& adapter) {
  uint32_t count = 0;
  vk().GetPhysicalDeviceQueueFamilyProperties(adapter.handle, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vk().GetPhysicalDeviceQueueFamilyProperties(adapter.handle, &count, families.data());
  for (uint32_t family = 0; family < count; ++family) {
    if ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    adapter.queue_family = family;
    adapter.timestamp_bits = families[family].timestampValidBits;
    return;
  }
  adapter.info.obstacle = "it has no compute queue";
}

void choose_features(Adapter& adapter, const VkPhysicalDeviceVulkan11Properties& v11,
                     const VkPhysicalDeviceVulkan12Properties& v12) {
  Features has;
  vk().GetPhysicalDeviceFeatures2(adapter.handle, has.chain());
  Features& on = adapter.features;
  const auto optional = [&](VkBool32 is_there, const Adapter::Gap& gap) {
    if (is_there == VK_FALSE) adapter.gaps.push_back(gap);
    return is_there;
  };
  on.v10.features.shaderFloat64 =
      optional(has.v10.features.shaderFloat64 & v12.shaderSignedZeroInfNanPreserveFloat64,
               {spv::CapabilityFloat64, "shaderFloat64", "f64"});
  on.v10.features.shaderInt16 =
      optional(has.v10.features.shaderInt16, {spv::CapabilityInt16, "shaderInt16", "16-bit dtypes"});
  on.v11.storageBuffer16BitAccess =
      optional(has.v11.storageBuffer16BitAccess,
               {spv::CapabilityStorageBuffer16BitAccess, "storageBuffer16BitAccess", "16-bit dtypes"});
  on.v12.shaderInt8 =
      optional(has.v12.shaderInt8, {spv::CapabilityInt8, "shaderInt8", "8-bit dtypes and bool"});
  on.v12.storageBuffer8BitAccess =
      optional(has.v12.storageBuffer8BitAccess,
               {spv::CapabilityStorageBuffer8BitAccess, "storageBuffer8BitAccess", "8-bit dtypes and bool"});
  optional(v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
           {spv::CapabilityGroupNonUniformShuffle, "subgroup shuffles", "reductions"});
  for (const Adapter::Gap& gap : adapter.gaps) adapter.info.lacks.emplace_back(gap.feature);
  // Vulkan 1.3 guarantees these four.
  on.v12.bufferDeviceAddress = on.v12.timelineSemaphore = on.v13.computeFullSubgroups = VK_TRUE;
  on.v12.vulkanMemoryModel = VK_TRUE;
  on.v10.features.shaderInt64 = VK_TRUE;
  if (has.v10.features.shaderInt64 == VK_FALSE) adapter.info.obstacle = "it lacks shaderInt64";
  if (v12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE) {
    adapter.info.obstacle = "it does not preserve NaN and infinity";
  }
}

std::set<std::string> extensions_of(VkPhysicalDevice handle) {
  uint32_t count = 0;
  check(vk().EnumerateDeviceExtensionProperties(handle, nullptr, &count, nullptr), "list its extensions");
  std::vector<VkExtensionProperties> extensions(count);
  check(vk().EnumerateDeviceExtensionProperties(handle, nullptr, &count, extensions.data()),
        "list its extensions");
  std::set<std::string> names;
  for (const VkExtensionProperties& extension : extensions) names.insert(extension.extensionName);
  return names;
}

// Vulkan itself has no word for this, but two vendors do.
int core_count(VkPhysicalDevice handle, const std::set<std::string>& extensions) {
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCorePropertiesAMD amd = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  if (extensions.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) all.pNext = &nvidia;
  if (extensions.contains(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) all.pNext = &amd;
  vk().GetPhysicalDeviceProperties2(handle, &all);
  return static_cast<int>(nvidia.shaderSMCount + (amd.shaderEngineCount * amd.shaderArraysPerEngineCount *
                                                  amd.computeUnitsPerShaderArray));
}

// Keeps the shapes that multiply f16 or bf16 in a subgroup, and sum in f32.
void choose_matrices(Adapter& adapter, const std::set<std::string>& extensions) {
  if (!extensions.contains(kMatrixExtension) || vk().list_matrices == nullptr) return;
  Features has = {.extensions = {kMatrixExtension}};
  if (extensions.contains(kBFloat16Extension)) has.extensions.push_back(kBFloat16Extension);
  vk().GetPhysicalDeviceFeatures2(adapter.handle, has.chain());
  if (has.matrices.matrices == VK_FALSE) return;
  Features& on = adapter.features;
  on.extensions = has.extensions;
  on.matrices.matrices = VK_TRUE;
  on.v12.shaderFloat16 = has.v12.shaderFloat16;
  on.bfloat16.scalars = on.bfloat16.matrices = has.bfloat16.scalars & has.bfloat16.matrices;
  uint32_t count = 0;
  check(vk().list_matrices(adapter.handle, &count, nullptr), "list its matrices");
  std::vector<MatrixProperties> kinds(count);
  check(vk().list_matrices(adapter.handle, &count, kinds.data()), "list its matrices");
  for (const MatrixProperties& kind : kinds) {
    const bool is_f16 = kind.left == MatrixProperties::kF16 && on.v12.shaderFloat16 != VK_FALSE;
    const bool is_bf16 = kind.left == MatrixProperties::kBF16 && on.bfloat16.matrices != VK_FALSE;
    if ((!is_f16 && !is_bf16) || kind.right != kind.left || kind.addend != MatrixProperties::kF32 ||
        kind.result != MatrixProperties::kF32 || kind.scope != MatrixProperties::kSubgroup ||
        kind.saturates != VK_FALSE)
      continue;
    adapter.info.matrices.push_back({is_f16 ? DType::F16 : DType::BF16, static_cast<int>(kind.rows),
                                     static_cast<int>(kind.columns), static_cast<int>(kind.depth)});
  }
}

Adapter describe(VkPhysicalDevice handle) {
  Adapter adapter = {handle};
  DeviceInfo& info = adapter.info;
  vk().GetPhysicalDeviceProperties(handle, &adapter.properties);
  vk().GetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
  info.name = adapter.properties.deviceName;
  info.kind = kind_of(adapter)->name;
  info.is_software = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  for (const VkMemoryHeap& heap : std::span(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    info.memory_bytes = std::max(info.memory_bytes, static_cast<int64_t>(heap.size));
  }
  if (const uint32_t version = adapter.properties.apiVersion; version < VK_API_VERSION_1_3) {
    info.obstacle = cat("its driver has Vulkan 1.", VK_API_VERSION_MINOR(version), ", and 1.3 is needed");
    return adapter;
  }
  VkPhysicalDeviceVulkan13Properties v13 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
  VkPhysicalDeviceVulkan11Properties v11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
  vk().GetPhysicalDeviceProperties2(handle, &all);
  info.driver = v12.driverInfo;
  info.subgroup_size = static_cast<int>(v11.subgroupSize);
  adapter.largest_block =
      static_cast<int64_t>(std::min<uint64_t>({v11.maxMemoryAllocationSize, v13.maxBufferSize, INT64_MAX}));
  choose_queue_family(adapter);
  choose_features(adapter, v11, v12);
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  info.most_threads =
      static_cast<int>(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]));
  info.shared_bytes = static_cast<int>(std::min<uint32_t>(limits.maxComputeSharedMemorySize, INT32_MAX));
  const std::set<std::string> extensions = extensions_of(handle);
  info.cores = core_count(handle, extensions);
  choose_matrices(adapter, extensions);
  return adapter;
}

}  // namespace

const Api& vk() {
  static const Api api = load_api();
  return api;
}

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  std::string cause = cat("the driver gave error ", static_cast<int>(result));
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY) cause = "the host is out of memory";
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
    cause = "the device is out of memory; --budget makes a plan smaller";
  if (result == VK_ERROR_DEVICE_LOST)
    cause = "the device was lost, as when its driver resets it or it is unplugged";
  fail("Vulkan could not ", action, ": ", cause);
}

VkPhysicalDeviceFeatures2* Features::chain() {
  v10.pNext = &v11;
  v11.pNext = &v12;
  v12.pNext = &v13;
  v13.pNext = contains(extensions, kMatrixExtension) ? &matrices : nullptr;
  matrices.next = contains(extensions, kBFloat16Extension) ? &bfloat16 : nullptr;
  return &v10;
}

std::vector<Adapter> list_adapters() {
  uint32_t count = 0;
  if (vk().EnumeratePhysicalDevices(vk().instance, &count, nullptr) != VK_SUCCESS || count == 0)
    fail(kNoDevice);
  std::vector<VkPhysicalDevice> handles(count);
  check(vk().EnumeratePhysicalDevices(vk().instance, &count, handles.data()), "list its devices");
  const auto rank = [](const Adapter& adapter) {
    return std::tuple(!adapter.info.obstacle.empty(), kind_of(adapter), -adapter.info.memory_bytes);
  };
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : std::span(handles).first(count)) {
    const Adapter adapter = describe(handle);
    adapters.insert(std::ranges::upper_bound(adapters, rank(adapter), {}, rank), adapter);
  }
  return adapters;
}

Adapter usable_adapter(int device) {
  std::vector<Adapter> adapters = list_adapters();
  if (device >= std::ssize(adapters)) {
    fail("there is no vulkan:", device, "; the last is vulkan:", adapters.size() - 1,
         ", and `toposc devices` lists them");
  }
  const DeviceInfo& info = adapters[device].info;
  if (!info.obstacle.empty()) fail("vulkan:", device, ", ", info.name, ", cannot run plans: ", info.obstacle);
  return std::move(adapters[device]);
}

DeviceInfo usable_device(int device) { return usable_adapter(device).info; }

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Adapter& adapter : list_adapters()) devices.push_back(adapter.info);
  return devices;
}

}  // namespace toposc::gpu
