//===- DeviceVulkan.cpp - Memory and commands, through Vulkan -------------===//

#include "qfuse/Runtime/Gpu.h"
#include "qfuse/Runtime/Vulkan.h"

namespace qfuse::runtime {

template <typename Handle>
static Handle toHandle(uint64_t word) {
  return __builtin_bit_cast(Handle, word);
}

qfuse_status openDevice(const char *variant, int64_t number, Device *&device) {
  Pages memory =
      allocatePages(sizeof(Vulkan) + getGpu().kernelCount * sizeof(uint64_t));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto &vk = *reinterpret_cast<Vulkan *>(memory.data);
  device = &vk;
  vk.memory = memory;
  vk.pipelines = reinterpret_cast<VkPipeline *>(&vk + 1);
  if (qfuse_status status = vk.connect(variant, number))
    return status;
  VkCommandPoolCreateInfo pool = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
      .queueFamilyIndex = vk.queueFamily};
  VkPushConstantRange words = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               8 * kPushedWords};
  VkPipelineLayoutCreateInfo layout = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
      .pushConstantRangeCount = 1,
      .pPushConstantRanges = &words};
  VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkResult result = vk.vkCreateCommandPool(vk.handle, &pool, nullptr, &vk.pool);
  if (result == VK_SUCCESS)
    result = vk.vkCreatePipelineLayout(vk.handle, &layout, nullptr, &vk.layout);
  if (result == VK_SUCCESS)
    result = vk.vkCreateFence(vk.handle, &fence, nullptr, &vk.fence);
  return Vulkan::check(result, "cannot open the device");
}

void closeDevice(Device &device) {
  auto &vk = static_cast<Vulkan &>(device);
  if (vk.handle) {
    for (int64_t kernel = 0; kernel < getGpu().kernelCount; ++kernel)
      vk.vkDestroyPipeline(vk.handle, vk.pipelines[kernel], nullptr);
    vk.vkDestroyFence(vk.handle, vk.fence, nullptr);
    vk.vkDestroyPipelineLayout(vk.handle, vk.layout, nullptr);
    vk.vkDestroyCommandPool(vk.handle, vk.pool, nullptr);
    vk.vkDestroyDevice(vk.handle, nullptr);
  }
  if (vk.instance && vk.vkDestroyInstance)
    vk.vkDestroyInstance(vk.instance, nullptr);
  releasePages(vk.memory);
}

qfuse_status runLinearOnDevice(Backend &, const LayerIndex::Layer &,
                               const void *, int64_t, void *, void *) {
  return fail(
      QFUSE_INVALID_ARGUMENT,
      "qfuse_linear_device: this model is for Vulkan, and not for CUDA");
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

namespace {
struct Heaps {
  explicit Heaps(Vulkan &vk) {
    all.pNext = vk.hasBudget ? &budget : nullptr;
    vk.vkGetPhysicalDeviceMemoryProperties2(vk.physical, &all);
  }

  /// The first of the `allowed` types with those flags, or -1. Vulkan lists the
  /// faster ones first.
  int32_t findType(VkMemoryPropertyFlags flags, uint32_t allowed) const {
    const VkPhysicalDeviceMemoryProperties &own = all.memoryProperties;
    for (int32_t type = 0; type < int32_t(own.memoryTypeCount); ++type)
      if ((allowed >> type & 1) != 0 &&
          (own.memoryTypes[type].propertyFlags & flags) == flags)
        return type;
    return -1;
  }

  VkPhysicalDeviceMemoryProperties2 all = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
};
} // namespace

DeviceMemory measureMemory(Device &device) {
  auto &vk = static_cast<Vulkan &>(device);
  Heaps heaps(vk);
  const VkPhysicalDeviceMemoryProperties &own = heaps.all.memoryProperties;
  // Vulkan promises such a type.
  uint32_t heap =
      own.memoryTypes[heaps.findType(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, ~0U)]
          .heapIndex;
  auto total = int64_t(own.memoryHeaps[heap].size);
  int64_t free = vk.hasBudget ? int64_t(heaps.budget.heapBudget[heap] -
                                        heaps.budget.heapUsage[heap])
                              : total - vk.usedBytes;
  return {free > 0 ? free : 0, total};
}

static VkResult bindMemory(Vulkan &vk, bool isOnHost, Allocation &allocation) {
  auto *buffer = toHandle<VkBuffer>(allocation.handle);
  VkMemoryRequirements needs;
  vk.vkGetBufferMemoryRequirements(vk.handle, buffer, &needs);
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  Heaps heaps(vk);
  int32_t type =
      heaps.findType(isOnHost ? kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                              : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                     needs.memoryTypeBits);
  if (type < 0)
    type = heaps.findType(kMapped, needs.memoryTypeBits);
  VkMemoryAllocateFlagsInfo flags = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
      .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags,
                               needs.size, uint32_t(type)};
  VkDeviceMemory memory = nullptr;
  VkResult result = vk.vkAllocateMemory(vk.handle, &info, nullptr, &memory);
  if (result != VK_SUCCESS)
    return result;
  allocation.memory = __builtin_bit_cast(uint64_t, memory);
  result = vk.vkBindBufferMemory(vk.handle, buffer, memory, 0);
  void *host = nullptr;
  if (result == VK_SUCCESS && isOnHost)
    result = vk.vkMapMemory(vk.handle, memory, 0, VK_WHOLE_SIZE, 0, &host);
  allocation.host = static_cast<uint8_t *>(host);
  return result;
}

qfuse_status allocate(Device &device, int64_t size, bool isOnHost,
                      Allocation &allocation) {
  auto &vk = static_cast<Vulkan &>(device);
  VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                             .size = uint64_t(size),
                             .usage =
                                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                 VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer buffer = nullptr;
  VkResult result = vk.vkCreateBuffer(vk.handle, &info, nullptr, &buffer);
  if (result == VK_SUCCESS) {
    allocation = {.handle = __builtin_bit_cast(uint64_t, buffer), .size = size};
    result = bindMemory(vk, isOnHost, allocation);
    vk.usedBytes += allocation.host ? 0 : size;
  }
  if (result != VK_SUCCESS) {
    release(device, allocation);
    return Vulkan::check(result, "cannot get memory from the driver");
  }
  VkBufferDeviceAddressInfo which = {
      VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer};
  allocation.address = vk.vkGetBufferDeviceAddress(vk.handle, &which);
  return QFUSE_OK;
}

void release(Device &device, Allocation &allocation) {
  auto &vk = static_cast<Vulkan &>(device);
  if (allocation.size == 0)
    return;
  vk.vkDestroyBuffer(vk.handle, toHandle<VkBuffer>(allocation.handle), nullptr);
  vk.vkFreeMemory(vk.handle, toHandle<VkDeviceMemory>(allocation.memory),
                  nullptr);
  vk.usedBytes -= allocation.host ? 0 : allocation.size;
  allocation = {};
}

//===----------------------------------------------------------------------===//
// Commands
//===----------------------------------------------------------------------===//

static qfuse_status buildPipeline(Vulkan &vk, int64_t number) {
  const DeviceKernel &kernel = getGpu().kernels[number];
  if (vk.pipelines[number])
    return QFUSE_OK;
  VkShaderModuleCreateInfo code = {
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
      .codeSize = size_t(kernel.codeBytes),
      .pCode = reinterpret_cast<const uint32_t *>(kernel.code)};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      nullptr, vk.matrixSubgroup};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .pName = "main"},
      .layout = vk.layout};
  if ((kernel.features & (kMatrices8 | kMatrices16)) != 0) {
    info.stage.pNext = vk.matrixSubgroup != 0 ? &subgroup : nullptr;
    info.stage.flags =
        VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  VkResult result =
      vk.vkCreateShaderModule(vk.handle, &code, nullptr, &info.stage.module);
  if (result == VK_SUCCESS) {
    result = vk.vkCreateComputePipelines(vk.handle, nullptr, 1, &info, nullptr,
                                         &vk.pipelines[number]);
    vk.vkDestroyShaderModule(vk.handle, info.stage.module, nullptr);
  }
  return Vulkan::check(result, kernel.name);
}

static bool spillsWords(const Command &command) {
  return command.kernel != Command::kCopy && command.wordCount > kPushedWords;
}

/// `spilled` is the offset in the recording's words, which this moves on.
static void addCommand(Vulkan &vk, const Command &command,
                       const Recording &recording, int64_t &spilled) {
  auto *buffer = toHandle<VkCommandBuffer>(recording.handle);
  if (command.kernel == Command::kCopy) {
    const auto &copy = *reinterpret_cast<const Copy *>(command.getWords());
    VkBufferCopy region = {copy.fromOffset, copy.toOffset, copy.size};
    return vk.vkCmdCopyBuffer(buffer, toHandle<VkBuffer>(copy.from),
                              toHandle<VkBuffer>(copy.to), 1, &region);
  }
  const uint64_t *words = command.getWords();
  uint64_t address = recording.words.address + spilled;
  int64_t bytes = 8 * command.wordCount;
  if (spillsWords(command)) {
    __builtin_memcpy(recording.words.host + spilled, words, bytes);
    spilled += bytes;
    words = &address;
    bytes = sizeof(address);
  }
  vk.vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE,
                       vk.pipelines[command.kernel]);
  vk.vkCmdPushConstants(buffer, vk.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        bytes, words);
  int64_t lines = (command.workgroups - 1) / kWorkgroupsPerLine + 1;
  vk.vkCmdDispatch(buffer, lines == 1 ? command.workgroups : kWorkgroupsPerLine,
                   lines, 1);
}

/// Orders a command before the next, which is null for the last. After that,
/// any may follow in a later submission, and the host may read.
static void addBarrier(Vulkan &vk, VkCommandBuffer buffer,
                       const Command &command, const Command *next) {
  constexpr VkPipelineStageFlags kCopying = VK_PIPELINE_STAGE_TRANSFER_BIT,
                                 kComputing =
                                     VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  VkPipelineStageFlags from = kCopying | kComputing, to = from;
  if (!next)
    to |= VK_PIPELINE_STAGE_HOST_BIT;
  else if (command.kernel != Command::kCopy && next->kernel != Command::kCopy)
    from = to = kComputing;
  VkMemoryBarrier barrier = {
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
      VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vk.vkCmdPipelineBarrier(buffer, from, to, 0, 1, &barrier, 0, nullptr, 0,
                          nullptr);
}

qfuse_status record(Device &device, Commands commands, Recording &recording) {
  auto &vk = static_cast<Vulkan &>(device);
  int64_t spilled = 0;
  for (const Command *own = commands.first; own != commands.end;
       own = own->getNext()) {
    spilled += spillsWords(*own) ? 8 * own->wordCount : 0;
    if (own->kernel != Command::kCopy)
      if (qfuse_status status = buildPipeline(vk, own->kernel))
        return status;
  }
  if (spilled != 0)
    if (qfuse_status status =
            allocate(device, spilled, /*isOnHost=*/true, recording.words))
      return status;

  VkCommandBufferAllocateInfo info = {
      VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, vk.pool,
      VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBufferBeginInfo begin = {
      VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkCommandBuffer buffer = nullptr;
  VkResult result = vk.vkAllocateCommandBuffers(vk.handle, &info, &buffer);
  recording.handle = __builtin_bit_cast(uint64_t, buffer);
  if (result == VK_SUCCESS)
    result = vk.vkBeginCommandBuffer(buffer, &begin);
  spilled = 0;
  for (const Command *own = commands.first;
       result == VK_SUCCESS && own != commands.end; own = own->getNext()) {
    addCommand(vk, *own, recording, spilled);
    addBarrier(vk, buffer, *own,
               own->getNext() == commands.end ? nullptr : own->getNext());
  }
  if (result == VK_SUCCESS)
    result = vk.vkEndCommandBuffer(buffer);
  return Vulkan::check(result, "cannot record commands");
}

qfuse_status replay(Device &device, const Recording &recording) {
  auto &vk = static_cast<Vulkan &>(device);
  auto *buffer = toHandle<VkCommandBuffer>(recording.handle);
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .commandBufferCount = 1,
                       .pCommandBuffers = &buffer};
  VkResult result = vk.vkResetFences(vk.handle, 1, &vk.fence);
  if (result == VK_SUCCESS)
    result = vk.vkQueueSubmit(vk.queue, 1, &info, vk.fence);
  if (result == VK_SUCCESS)
    result = vk.vkWaitForFences(vk.handle, 1, &vk.fence, VK_TRUE, UINT64_MAX);
  return Vulkan::check(result, "the GPU failed");
}

void forget(Device &device, Recording &recording) {
  auto &vk = static_cast<Vulkan &>(device);
  if (auto *buffer = toHandle<VkCommandBuffer>(recording.handle))
    vk.vkFreeCommandBuffers(vk.handle, vk.pool, 1, &buffer);
  release(device, recording.words);
  recording = {};
}

qfuse_status run(Device &device, Commands commands) {
  Recording recording = {};
  qfuse_status status = record(device, commands, recording);
  if (status == QFUSE_OK)
    status = replay(device, recording);
  forget(device, recording);
  return status;
}

} // namespace qfuse::runtime
