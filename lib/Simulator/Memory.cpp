//===- Memory.cpp - The simulated GPU's memory ----------------------------===//

#include "qfuse/Simulator/Device.h"

using namespace qfuse::simulator;

uint64_t GlobalMemory::allocate(size_t size) {
  allocations[next += kSpacing].assign(size, 0xff);
  return next;
}

uint8_t *GlobalMemory::find(uint64_t address, size_t size) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin())
    return nullptr;
  auto &[start, bytes] = *std::prev(after);
  uint64_t offset = address - start;
  return offset <= bytes.size() && size <= bytes.size() - offset
             ? bytes.data() + offset
             : nullptr;
}

size_t GlobalMemory::bytesInUse() const {
  size_t total = 0;
  for (const auto &[start, bytes] : allocations)
    total += bytes.size();
  return total;
}
