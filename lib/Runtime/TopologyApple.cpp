//===- TopologyApple.cpp - Cores on macOS ---------------------------------===//
//
// macOS has no nodes, and chooses each thread's core itself.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Apple.h"
#include "qfuse/Runtime/Topology.h"

namespace qfuse::runtime {

void describeMachine(Topology &topology) {
  int32_t cores = readSysctl("hw.perflevel0.physicalcpu");
  if (cores <= 0)
    cores = readSysctl("hw.physicalcpu");
  topology.cpus = readSysctl("hw.activecpu");
  topology.nodes[topology.nodeCount++].cores = cores > 0 ? cores : 1;
}

int32_t findCurrentNode() { return 0; }

void bindThread(const Node &) {}

void movePages(const uint8_t *, const uint8_t *, const Node &) {}

} // namespace qfuse::runtime
