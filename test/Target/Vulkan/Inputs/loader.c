/* Stands between an object and the real Vulkan loader, whose path is LOADER. It
 * counts calls, and makes lavapipe's device look like three: integrated,
 * discrete and software. A test sets the variables below.
 */

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#ifndef LOADER
#define LOADER "libvulkan.so.1"
#endif

long submissions, allocations, recordings, dispatches, barriers;
/* With 0, the driver's own. */
long largestAllocation, heapBytes;
long isLost, repeatsCopies, discreteLacksInt64;

enum { Devices = 3 };
static char devices[Devices];
static VkInstance instance;
static VkPhysicalDevice real;
static PFN_vkGetInstanceProcAddr findReal;

#define REAL(function) ((PFN_##function)findReal(instance, #function))

static VkResult enumerate(VkInstance own, uint32_t *count,
                          VkPhysicalDevice *found) {
  *count = 1;
  VkResult result = REAL(vkEnumeratePhysicalDevices)(own, count, &real);
  for (*count = 0; *count < Devices; ++*count)
    found[*count] = (VkPhysicalDevice)&devices[*count];
  return result;
}

static void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties *own) {
  static const VkPhysicalDeviceType kTypes[] = {
      VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_CPU};
  long number = (char *)device - devices;
  REAL(vkGetPhysicalDeviceProperties)(real, own);
  own->deviceType = kTypes[number];
  snprintf(own->deviceName, sizeof(own->deviceName), "device %ld", number);
}

static void describeMore(VkPhysicalDevice device,
                         VkPhysicalDeviceProperties2 *own) {
  REAL(vkGetPhysicalDeviceProperties2)(real, own);
  describe(device, &own->properties);
  VkPhysicalDeviceVulkan11Properties *next = own->pNext;
  if (largestAllocation)
    next->maxMemoryAllocationSize = largestAllocation;
}

static void listFeatures(VkPhysicalDevice device,
                         VkPhysicalDeviceFeatures2 *own) {
  REAL(vkGetPhysicalDeviceFeatures2)(real, own);
  if (discreteLacksInt64 && (char *)device == devices + 1)
    own->features.shaderInt64 = VK_FALSE;
}

static void listHeaps(VkPhysicalDevice device,
                      VkPhysicalDeviceMemoryProperties2 *own) {
  REAL(vkGetPhysicalDeviceMemoryProperties2)(real, own);
  VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = own->pNext;
  if (heapBytes)
    own->memoryProperties.memoryHeaps[0].size = heapBytes;
  if (heapBytes && budget)
    budget->heapBudget[0] = budget->heapUsage[0] + heapBytes;
}

static void listQueues(VkPhysicalDevice device, uint32_t *count,
                       VkQueueFamilyProperties *own) {
  REAL(vkGetPhysicalDeviceQueueFamilyProperties)(real, count, own);
}

static VkResult listExtensions(VkPhysicalDevice device, const char *layer,
                               uint32_t *count, VkExtensionProperties *own) {
  return REAL(vkEnumerateDeviceExtensionProperties)(real, layer, count, own);
}

static VkResult create(VkPhysicalDevice device, const VkDeviceCreateInfo *info,
                       const VkAllocationCallbacks *allocator, VkDevice *made) {
  return REAL(vkCreateDevice)(real, info, allocator, made);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *work,
                       VkFence fence) {
  ++submissions;
  return isLost ? VK_ERROR_DEVICE_LOST
                : REAL(vkQueueSubmit)(queue, count, work, fence);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *allocator,
                         VkDeviceMemory *made) {
  ++allocations;
  return REAL(vkAllocateMemory)(device, info, allocator, made);
}

static VkResult begin(VkCommandBuffer commands,
                      const VkCommandBufferBeginInfo *info) {
  ++recordings;
  return REAL(vkBeginCommandBuffer)(commands, info);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y,
                     uint32_t z) {
  ++dispatches;
  REAL(vkCmdDispatch)(commands, x, y, z);
}

static void separate(VkCommandBuffer commands, VkPipelineStageFlags from,
                     VkPipelineStageFlags to, VkDependencyFlags flags,
                     uint32_t count, const VkMemoryBarrier *memory) {
  barriers += (memory->srcAccessMask & VK_ACCESS_MEMORY_WRITE_BIT) &&
              (memory->dstAccessMask & VK_ACCESS_MEMORY_READ_BIT);
  REAL(vkCmdPipelineBarrier)(commands, from, to, flags, count, memory, 0, NULL,
                             0, NULL);
}

static void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to,
                 uint32_t count, const VkBufferCopy *regions) {
  for (long turn = 0; turn <= repeatsCopies; ++turn)
    REAL(vkCmdCopyBuffer)(commands, from, to, count, regions);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance own, const char *name) {
  if (!findReal)
    findReal = (PFN_vkGetInstanceProcAddr)dlsym(dlopen(LOADER, RTLD_NOW),
                                                "vkGetInstanceProcAddr");
  instance = own;
#define REPLACE(function, by)                                                  \
  if (strcmp(name, #function) == 0)                                            \
  return (PFN_vkVoidFunction)(by)
  REPLACE(vkEnumeratePhysicalDevices, enumerate);
  REPLACE(vkGetPhysicalDeviceProperties, describe);
  REPLACE(vkGetPhysicalDeviceProperties2, describeMore);
  REPLACE(vkGetPhysicalDeviceFeatures2, listFeatures);
  REPLACE(vkGetPhysicalDeviceMemoryProperties2, listHeaps);
  REPLACE(vkGetPhysicalDeviceQueueFamilyProperties, listQueues);
  REPLACE(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, NULL);
  REPLACE(vkEnumerateDeviceExtensionProperties, listExtensions);
  REPLACE(vkCreateDevice, create);
  REPLACE(vkQueueSubmit, submit);
  REPLACE(vkAllocateMemory, allocate);
  REPLACE(vkBeginCommandBuffer, begin);
  REPLACE(vkCmdDispatch, dispatch);
  REPLACE(vkCmdPipelineBarrier, separate);
  REPLACE(vkCmdCopyBuffer, copy);
  return findReal(own, name);
}
