//===- TopologyWindows.cpp - Cores and processor groups on Windows --------===//
//
// Before Windows 11, a thread stays in its process's group of at most 64 CPUs
// unless it is bound to another. So each group counts as a node.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Topology.h"

namespace {
/// GROUP_AFFINITY.
struct GroupMask {
  uint64_t cpus;
  uint16_t group, reserved[3];
};

/// SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX, for a core.
struct CoreRecord {
  uint32_t relation, size;
  /// A faster core has a higher class.
  uint8_t flags, efficiencyClass, reserved[20];
  uint16_t groupCount;
  GroupMask mask;
};

/// PROCESSOR_NUMBER.
struct ProcessorNumber {
  uint16_t group;
  uint8_t number, reserved;
};
} // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
intptr_t GetCurrentProcess();
void GetCurrentProcessorNumberEx(void *number);
intptr_t GetCurrentThread();
int GetLogicalProcessorInformationEx(uint32_t relation, void *records,
                                     uint32_t *size);
int GetProcessAffinityMask(intptr_t process, uint64_t *own, uint64_t *system);
int SetThreadGroupAffinity(intptr_t thread, const void *mask, void *previous);
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

void describeMachine(Topology &topology) {
  constexpr uint32_t kRelationCore = 0;
  uint32_t size = 0;
  GetLogicalProcessorInformationEx(kRelationCore, nullptr, &size);
  Pages records = allocatePages(size);
  if (!records.data ||
      !GetLogicalProcessorInformationEx(kRelationCore, records.data, &size))
    size = 0;

  // A process that was given an affinity keeps to it, and so to its group.
  uint64_t own = 0, system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &system);
  int32_t home = findCurrentNode();
  auto forEachCore = [&](auto visit) {
    for (uint32_t offset = 0; offset < size;) {
      auto &core = *reinterpret_cast<CoreRecord *>(records.data + offset);
      if (own != system)
        core.mask.cpus &= core.mask.group == home ? own : 0;
      if (core.mask.cpus != 0 && core.mask.group < kMaxNodes)
        visit(core);
      offset += core.size;
    }
  };
  uint8_t most = 0;
  forEachCore([&](const CoreRecord &core) {
    most = core.efficiencyClass > most ? core.efficiencyClass : most;
  });
  forEachCore([&](const CoreRecord &core) {
    Node &node = topology.nodes[core.mask.group];
    node.number = core.mask.group;
    node.cores += core.efficiencyClass == most;
    node.cpus.words[0] |= core.mask.cpus;
    topology.cpus += __builtin_popcountll(core.mask.cpus);
  });
  releasePages(records);

  for (const Node &node : topology.nodes)
    if (node.cores != 0)
      topology.nodes[topology.nodeCount++] = node;
  if (topology.nodeCount == 0)
    topology.nodeCount = topology.nodes[0].cores = 1;
}

int32_t findCurrentNode() {
  ProcessorNumber current = {};
  GetCurrentProcessorNumberEx(&current);
  return current.group;
}

void bindThread(const Node &node) {
  GroupMask mask = {node.cpus.words[0], uint16_t(node.number), {}};
  SetThreadGroupAffinity(GetCurrentThread(), &mask, nullptr);
}

// Windows cannot move a file's pages. It reads each into the node of the thread
// that first touches it.
void movePages(const uint8_t *, const uint8_t *, const Node &) {}

} // namespace qfuse::runtime
