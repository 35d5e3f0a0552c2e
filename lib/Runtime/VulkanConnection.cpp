//===- VulkanConnection.cpp - Choosing a device of Vulkan's ---------------===//

#include "qfuse/Runtime/Vulkan.h"

namespace qfuse::runtime {

static constexpr uint32_t kMaxDevices = 64, kMaxExtensions = 1024,
                          kMaxListed = 256;
static constexpr uint32_t kSharedBytes = 32 << 10, kMatrixSubgroup = 32;

namespace {

// VK_KHR_cooperative_matrix, which is newer than some systems' headers.
constexpr char kMatrixExtension[] = "VK_KHR_cooperative_matrix";
struct MatrixFeatures {
  int32_t type = 1000506000;
  void *next;
  VkBool32 matrices, robustAccess;
};
struct MatrixShape {
  static constexpr int32_t kF16 = 0, kF32 = 1, kSubgroup = 3;

  int32_t type = 1000506001;
  void *next;
  uint32_t m, n, k;
  int32_t a, b, c, result;
  VkBool32 saturates;
  int32_t scope;
};

/// A chain of the features that kernels use.
struct Features {
  VkPhysicalDeviceFeatures2 v10 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                   &v11};
  VkPhysicalDeviceVulkan11Features v11 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &v12};
  VkPhysicalDeviceVulkan12Features v12 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v13};
  VkPhysicalDeviceVulkan13Features v13 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  MatrixFeatures matrix = {};

  /// Calls `use` with each one that no device may lack, and its name.
  template <typename Use>
  void forEachRequired(Use use) {
    use(v10.features.shaderInt64, "shaderInt64");
    use(v10.features.shaderInt16, "shaderInt16");
    use(v11.storageBuffer16BitAccess, "storageBuffer16BitAccess");
    use(v12.shaderInt8, "shaderInt8");
    use(v12.storageBuffer8BitAccess, "storageBuffer8BitAccess");
    use(v12.bufferDeviceAddress, "bufferDeviceAddress");
    use(v12.vulkanMemoryModel, "vulkanMemoryModel");
    if ((getGpu().requiredFeatures & kDoubles) != 0)
      use(v10.features.shaderFloat64, "shaderFloat64");
  }
};

/// What one device has. It lives in pages of its own, for the lists' sake.
struct Candidate {
  /// Returns what the device lacks, or null.
  const char *examine(Vulkan &vulkan, VkPhysicalDevice physical);
  bool hasExtension(const char *name) const;
  int64_t findMatrices(Vulkan &vulkan, VkPhysicalDevice physical);
  int rank() const;
  static void *operator new(size_t, Pages pages) { return pages.data; }

  VkPhysicalDeviceProperties2 v10 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
  VkPhysicalDeviceVulkan11Properties v11 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
  // NOLINTNEXTLINE(bugprone-invalid-enum-*): the driver fills it in.
  VkPhysicalDeviceVulkan12Properties v12 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
  VkPhysicalDeviceVulkan13Properties v13 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  Features features;
  uint32_t extensionCount, queueFamily;
  VkExtensionProperties extensions[kMaxExtensions];
  VkQueueFamilyProperties families[kMaxListed];
  MatrixShape shapes[kMaxListed];
};

} // namespace

qfuse_status Vulkan::check(VkResult result, const char *doing) {
  if (result >= VK_SUCCESS)
    return QFUSE_OK;
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY ||
      result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS)
    return fail(QFUSE_NO_RESOURCES, doing, ": out of memory");
  if (result == VK_ERROR_DEVICE_LOST)
    return fail(QFUSE_DEVICE_ERROR, doing,
                ": the device is lost; open the model again");
  return fail(QFUSE_DEVICE_ERROR, doing, ": VkResult ", Number(result).text());
}

bool Candidate::hasExtension(const char *name) const {
  for (uint32_t index = 0; index < extensionCount; ++index)
    if (__builtin_strcmp(extensions[index].extensionName, name) == 0)
      return true;
  return false;
}

const char *Candidate::examine(Vulkan &vulkan, VkPhysicalDevice physical) {
  const VkPhysicalDeviceProperties &own = v10.properties;
  vulkan.vkGetPhysicalDeviceProperties(physical, &v10.properties);
  if (own.apiVersion < VK_API_VERSION_1_3)
    return "Vulkan 1.3";
  extensionCount = kMaxExtensions;
  if (vulkan.vkEnumerateDeviceExtensionProperties(
          physical, nullptr, &extensionCount, extensions) < 0)
    extensionCount = 0;
  features.v13.pNext =
      hasExtension(kMatrixExtension) ? &features.matrix : nullptr;
  vulkan.vkGetPhysicalDeviceProperties2(physical, &v10);
  vulkan.vkGetPhysicalDeviceFeatures2(physical, &features.v10);
  const char *lack = nullptr;
  features.forEachRequired(
      [&](VkBool32 has, const char *name) { lack = has ? lack : name; });
  if (!v12.shaderSignedZeroInfNanPreserveFloat32)
    lack = "shaderSignedZeroInfNanPreserveFloat32";
  if (own.limits.maxComputeSharedMemorySize < kSharedBytes ||
      own.limits.maxComputeWorkGroupInvocations < kVulkanThreads ||
      own.limits.maxComputeWorkGroupSize[0] < kVulkanThreads)
    lack = "workgroups of 256 threads with 32 KiB";
  uint32_t count = kMaxListed;
  vulkan.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  for (queueFamily = 0; queueFamily < count; ++queueFamily)
    if ((families[queueFamily].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0)
      return lack;
  return "a queue that computes";
}

int Candidate::rank() const {
  switch (v10.properties.deviceType) {
  case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
    return 3;
  case VK_PHYSICAL_DEVICE_TYPE_CPU:
    return 1;
  default:
    return 2;
  }
}

/// Kernels with matrices need at least eight subgroups in their 256 threads.
int64_t Candidate::findMatrices(Vulkan &vulkan, VkPhysicalDevice physical) {
  bool canAsk =
      features.v13.subgroupSizeControl &&
      v13.minSubgroupSize <= kMatrixSubgroup &&
      (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, uint32_t *,
                                            MatrixShape *)>(
      vulkan.vkGetInstanceProcAddr(
          vulkan.instance,
          "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = kMaxListed;
  if (!features.v13.pNext || !features.matrix.matrices ||
      !features.v12.shaderFloat16 || !features.v13.computeFullSubgroups ||
      (v13.maxSubgroupSize > kMatrixSubgroup && !canAsk) || !list ||
      list(physical, &count, shapes) < 0)
    return 0;
  vulkan.matrixSubgroup =
      v13.maxSubgroupSize > kMatrixSubgroup ? kMatrixSubgroup : 0;
  int64_t found = 0;
  for (const MatrixShape *own = shapes; own < shapes + count; ++own)
    if (own->m == own->k && own->n == own->k && own->a == MatrixShape::kF16 &&
        own->b == MatrixShape::kF16 && own->c == MatrixShape::kF32 &&
        own->result == MatrixShape::kF32 &&
        own->scope == MatrixShape::kSubgroup)
      found |= own->k == 16 ? kMatrices16 : own->k == 8 ? kMatrices8 : 0;
  return found;
}

static qfuse_status createInstance(Vulkan &vulkan) {
  void *library = nullptr;
  const char *problem = openLibrary(getGpu().driver, library);
#ifdef __APPLE__
  if (problem)
    problem = openLibrary("libMoltenVK.dylib", library);
#endif
  if (problem)
    return fail(QFUSE_NO_DEVICE, "cannot load Vulkan: ", problem);
  auto find = vulkan.vkGetInstanceProcAddr =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(
          findSymbol(library, "vkGetInstanceProcAddr"));
  auto create = find ? reinterpret_cast<PFN_vkCreateInstance>(
                           find(nullptr, "vkCreateInstance"))
                     : nullptr;
  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .pEngineName = "qfuse",
                                   .apiVersion = VK_API_VERSION_1_3};
  // Without this, the loader hides a driver that has only the portability
  // subset.
  const char *extension = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  VkInstanceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
      .flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
      .pApplicationInfo = &application,
      .enabledExtensionCount = 1,
      .ppEnabledExtensionNames = &extension};
  VkInstance instance = nullptr;
  VkResult result =
      create ? create(&info, nullptr, &instance) : VK_ERROR_INCOMPATIBLE_DRIVER;
  if (result == VK_ERROR_EXTENSION_NOT_PRESENT) {
    info.flags = info.enabledExtensionCount = 0;
    result = create(&info, nullptr, &instance);
  }
  if (result != VK_SUCCESS)
    return fail(QFUSE_NO_DEVICE, "Vulkan finds no driver: VkResult ",
                Number(result).text());
  vulkan.instance = instance;
  const char *missing = nullptr;
#define QFUSE_FIND(function)                                                   \
  vulkan.function =                                                            \
      reinterpret_cast<PFN_##function>(find(instance, #function));             \
  missing = vulkan.function ? missing : #function;
  QFUSE_VULKAN_FUNCTIONS(QFUSE_FIND)
#undef QFUSE_FIND
  return missing
             ? fail(QFUSE_NO_DEVICE, "Vulkan is too old: it lacks ", missing)
             : QFUSE_OK;
}

/// Leaves `own` as the chosen device's.
static qfuse_status choosePhysical(Vulkan &vulkan, int64_t number,
                                   Candidate &own) {
  VkPhysicalDevice devices[kMaxDevices];
  uint32_t count = kMaxDevices;
  if (vulkan.vkEnumeratePhysicalDevices(vulkan.instance, &count, devices) < 0 ||
      count == 0)
    return fail(QFUSE_NO_DEVICE, "Vulkan finds no device");
  if (number >= count)
    return fail(QFUSE_NO_DEVICE, "there is no device ", Number(number).text(),
                ": Vulkan has ", Number(count).text(), ", numbered from 0");
  // If none will do, the error is about the one that would have been chosen.
  int best = 0;
  for (uint32_t index = 0; index < count; ++index) {
    bool isFit = !own.examine(vulkan, devices[index]);
    if (int rank = own.rank() + (isFit ? 4 : 0);
        number < 0 ? rank > best : index == number) {
      best = rank;
      vulkan.physical = devices[index];
    }
  }
  if (const char *lack = own.examine(vulkan, vulkan.physical))
    return fail(QFUSE_NO_DEVICE, own.v10.properties.deviceName, " lacks ",
                lack);
  char *end = vulkan.name;
  const char *parts[] = {own.v10.properties.deviceName,
                         own.rank() == 1 ? kSoftwareSuffix : ""};
  for (const char *part : parts)
    while (*part)
      *end++ = *part++;
  return QFUSE_OK;
}

/// By default a feature is taken only where it is fast, which none is in
/// software.
static qfuse_status chooseFeatures(Vulkan &vulkan, const char *wanted,
                                   Candidate &own) {
  int64_t matrices = own.findMatrices(vulkan, vulkan.physical);
  int64_t dots = own.features.v13.shaderIntegerDotProduct ? kByteDots : 0;
  int64_t fastDots =
      own.v13.integerDotProduct4x8BitPackedSignedAccelerated ? dots : 0;
  bool isNamed = *wanted && __builtin_strcmp(wanted, getGpu().name) != 0;
  int64_t offered = isNamed           ? matrices | dots
                    : own.rank() == 1 ? 0
                                      : matrices | fastDots;
  for (auto [name, feature] : kVulkanVariants) {
    if (isNamed ? __builtin_strcmp(wanted, name) != 0
                : (feature & ~offered) != 0)
      continue;
    if ((feature & ~offered) != 0)
      return fail(QFUSE_NO_DEVICE, vulkan.name, " cannot run ", name, " code");
    vulkan.variant = name;
    vulkan.features =
        feature | (feature != 0 ? fastDots : 0) | getGpu().requiredFeatures;
    return QFUSE_OK;
  }
  return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '", wanted,
              "'");
}

static qfuse_status createDevice(Vulkan &vulkan, const Candidate &own) {
  Features features;
  features.forEachRequired(
      [](VkBool32 &flag, const char *) { flag = VK_TRUE; });
  features.v13.shaderIntegerDotProduct = (vulkan.features & kByteDots) != 0;
  const char *extensions[3];
  uint32_t count = 0;
  if ((vulkan.features & (kMatrices8 | kMatrices16)) != 0) {
    extensions[count++] = kMatrixExtension;
    features.v13.pNext = &features.matrix;
    features.matrix.matrices = features.v12.shaderFloat16 =
        features.v13.computeFullSubgroups = VK_TRUE;
    features.v13.subgroupSizeControl = vulkan.matrixSubgroup != 0;
  }
  // A program must enable this wherever it is offered, as it is by MoltenVK.
  if (const char *subset = "VK_KHR_portability_subset";
      own.hasExtension(subset))
    extensions[count++] = subset;
  vulkan.hasBudget = own.hasExtension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (vulkan.hasBudget)
    extensions[count++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
  uint64_t largest = own.v11.maxMemoryAllocationSize < own.v13.maxBufferSize
                         ? own.v11.maxMemoryAllocationSize
                         : own.v13.maxBufferSize;
  // The driver may round a buffer's size up.
  vulkan.largestAllocation =
      int64_t(largest < INT64_MAX ? largest : INT64_MAX) - (1 << 20);

  float priority = 1;
  VkDeviceQueueCreateInfo queue = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
      .queueFamilyIndex = vulkan.queueFamily = own.queueFamily,
      .queueCount = 1,
      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &features.v10,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = count,
                             .ppEnabledExtensionNames = extensions};
  VkDevice handle = nullptr;
  if (qfuse_status status = Vulkan::check(
          vulkan.vkCreateDevice(vulkan.physical, &info, nullptr, &handle),
          "cannot open the device"))
    return status;
  vulkan.handle = handle;
  vulkan.vkGetDeviceQueue(handle, vulkan.queueFamily, 0, &vulkan.queue);
  return QFUSE_OK;
}

qfuse_status Vulkan::connect(const char *wanted, int64_t number) {
  Pages lists = allocatePages(sizeof(Candidate));
  if (!lists.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto &own = *new (lists) Candidate;
  qfuse_status status = createInstance(*this);
  if (status == QFUSE_OK)
    status = choosePhysical(*this, number, own);
  if (status == QFUSE_OK)
    status = chooseFeatures(*this, wanted, own);
  if (status == QFUSE_OK)
    status = createDevice(*this, own);
  releasePages(lists);
  return status;
}

} // namespace qfuse::runtime
