//===- Topology.h - The cores that this process may use -------------------===//
//
// One file implements this for each operating system.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TOPOLOGY_H
#define QFUSE_RUNTIME_TOPOLOGY_H

#include "qfuse/Runtime/System.h"

namespace qfuse::runtime {

constexpr int32_t kMaxCpus = 4096, kMaxNodes = 64;

struct CpuSet {
  bool has(int32_t cpu) const { return words[cpu / 64] >> cpu % 64 & 1; }
  void add(int32_t cpu) { words[cpu / 64] |= uint64_t(1) << cpu % 64; }

  uint64_t words[kMaxCpus / 64] = {};
};

/// A NUMA node, or on Windows a processor group.
struct Node {
  /// The system's name for it.
  int32_t number;
  /// Its physical performance cores.
  int32_t cores;
  CpuSet cpus;
};

struct Topology {
  /// All the logical CPUs, of any speed; 0 if the system does not say.
  int32_t cpus;
  /// The CPUs' worth of time that a container grants; 0 for no limit.
  int32_t quota;
  /// There is at least one node, and each has a core.
  int32_t nodeCount;
  Node nodes[kMaxNodes];
};

/// Fills in a topology that is all zeros.
void describeMachine(Topology &topology);

/// The `number` of the node that the calling thread runs on.
int32_t findCurrentNode();

/// These two are only for speed, so they may fail without a word.
void bindThread(const Node &node);
/// Moves the pages that start within these bytes.
void movePages(const uint8_t *begin, const uint8_t *end, const Node &node);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_TOPOLOGY_H
