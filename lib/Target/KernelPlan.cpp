//===- KernelPlan.cpp - One kernel on one instruction set -----------------===//

#include "qfuse/Target/KernelPlan.h"

using namespace qfuse;

KernelPlan::KernelPlan(WeightLayout weights, Activations activations,
                       const InstructionSet &isa)
    : layout(std::move(weights)), isa(isa),
      isInteger(activations == Activations::Int8) {
  const Scheme &scheme = layout.scheme;
  if (scheme.isDense())
    return;
  slices = {{0, scheme.bits}};
  if (!isInteger) {
    centre = scheme.symmetricZero();
    return;
  }
  if (isa.dot.sumBits == 32) {
    // Nothing can overflow, so centre only where that saves the offset term.
    if (scheme.offset == OffsetKind::None)
      centre = sliceCentre = scheme.symmetricZero();
    return;
  }

  if (scheme.bits > 6)
    slices = {{0, 4}, {4, scheme.bits - 4}};
  sliceCentre = int64_t(1) << (slices.front().width - 1);
  for (Slice slice : slices)
    centre += sliceCentre << slice.lowBit;
  // Each step adds two products of at most sliceCentre * 127.
  runSteps = std::min(runSteps, INT16_MAX / (2 * sliceCentre * INT8_MAX));
  runSteps = int64_t(llvm::bit_floor(uint64_t(runSteps)));
}

bool KernelPlan::hasOffsetTerm() const {
  const Scheme &scheme = layout.scheme;
  return !scheme.isDense() && (scheme.offset != OffsetKind::None ||
                               centre != scheme.symmetricZero());
}

KernelPlan::Record KernelPlan::record(int64_t blockSize) const {
  int64_t steps = stepsIn(blockSize);
  int64_t starts = steps * kStepSize * (isInteger ? 1 : 4);
  int64_t scale = starts + (sliceCentre ? 4 * ceilDiv(steps, runSteps) : 0);
  return {starts, scale, scale + 4, scale + 8};
}

StreamSizes KernelPlan::activationSizes() const {
  return {0, [this](int64_t size) { return record(size).bytes; }};
}

int64_t KernelPlan::packedRowBytes() const {
  // An odd number of cache lines keeps a tile's rows in different cache sets.
  int64_t bytes = layout.blocking().rowBytes(activationSizes());
  return (ceilDiv(bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

int64_t KernelPlan::stagedHeaderBytes(int64_t strips) const {
  return layout.scheme.isDense() ? 0 : 2 * strips * layout.lineBytes();
}

int64_t KernelPlan::stagedStepBytes(int64_t strips) const {
  return partsPerStep() * strips * layout.lineBytes();
}

StreamSizes KernelPlan::stagedSizes(int64_t strips) const {
  return {0, [this, strips](int64_t size) {
            return stagedHeaderBytes(strips) +
                   stepsIn(size) * stagedStepBytes(strips);
          }};
}

int64_t KernelPlan::stagedBytes(int64_t strips) const {
  return layout.blocking().rowBytes(stagedSizes(strips));
}
