//===- Vulkan.h - A device of Vulkan's, found at run time -------*- C++ -*-===//

#ifndef QFUSE_RUNTIME_VULKAN_H
#define QFUSE_RUNTIME_VULKAN_H

#include "qfuse/Runtime/Device.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// clang-format off
#define QFUSE_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) \
  X(vkBindBufferMemory) X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatch) \
  X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCreateBuffer) \
  X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDevice) \
  X(vkCreateFence) X(vkCreatePipelineLayout) X(vkCreateShaderModule) \
  X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDevice) X(vkDestroyFence) \
  X(vkDestroyInstance) X(vkDestroyPipeline) X(vkDestroyPipelineLayout) \
  X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
  X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) \
  X(vkFreeCommandBuffers) X(vkFreeMemory) X(vkGetBufferDeviceAddress) \
  X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2) \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkMapMemory) X(vkQueueSubmit) \
  X(vkResetFences) X(vkWaitForFences)
// clang-format on

namespace qfuse::runtime {

/// Lives at the start of its own pages; `pipelines` follows it.
struct Vulkan : Device {
  /// Loads the library, chooses a GPU and makes `handle` and `queue`.
  qfuse_status connect(const char *variant, int64_t number);
  /// Turns the result of a call into a status, and sets the last error.
  static qfuse_status check(VkResult result, const char *doing);

  // NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define QFUSE_DECLARE(function) PFN_##function function;
  QFUSE_VULKAN_FUNCTIONS(QFUSE_DECLARE)
  QFUSE_DECLARE(vkGetInstanceProcAddr)
#undef QFUSE_DECLARE

  Pages memory;
  VkInstance instance;
  VkPhysicalDevice physical;
  VkDevice handle;
  uint32_t queueFamily;
  VkQueue queue;
  bool hasBudget;
  /// What kernels with matrices must ask for; 0 if the usual size will do.
  uint32_t matrixSubgroup;

  VkCommandPool pool;
  VkPipelineLayout layout;
  VkFence fence;
  /// The device's memory that this model holds.
  int64_t usedBytes;
  /// For each kernel; null until the driver has compiled it.
  VkPipeline *pipelines;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_VULKAN_H
