//===- GpuPlan.cpp - One launch of a GPU kernel ---------------------------===//

#include "qfuse/Target/CUDA/GpuPlan.h"

using namespace qfuse;

bool qfuse::alignsInput(const WeightLayout &layout) {
  return layout.k % kPieceSize == 0 &&
         layout.scheme.groupSize(layout.k) % kPieceSize == 0;
}

/// Whether f16 holds every value that the scales multiply.
static bool fitsF16(const Scheme &scheme) {
  const Table &table = scheme.table;
  if (scheme.isDense())
    return scheme.floats == FloatKind::F16;
  return table.isInteger() ||
         (table.kind == Table::Floats && table.carrier() == FloatKind::F16);
}

GpuPlan::GpuPlan(WeightLayout weights, Activations activations, WarpTile tile)
    : layout(std::move(weights)), fragments(layout), tile(tile),
      input(activations == Activations::F16 ? FloatKind::F16 : FloatKind::BF16),
      operands(fitsF16(layout.scheme) ? input : FloatKind::BF16) {}

// The bounds were found by trial: within them, ptxas 13.0 spills nothing.
bool GpuPlan::fitsRegisters() const {
  // A lane holds two of a strip's 16 channels.
  int64_t factors = blocksPerStepGroup() * fragments.factorsBytes / 8 / 4;
  // Unaligned activations pass through registers too.
  if (isStaged())
    return alignsInput(layout) &&
           tile.strips * (fragments.words + 3 * factors) <= 32;
  return (alignsInput(layout) || tile.unroll == 1) &&
         tile.unroll * tile.strips * (fragments.words + factors) <= 48;
}

void GpuPlan::fit(int64_t limit) {
  auto isTooLarge = [&] { return !fitsRegisters() || sharedBytes() > limit; };
  auto idlesWarps = [&] {
    return tile.warps * tile.unroll >= fragments.stepGroups + tile.unroll;
  };
  while (tile.unroll > 1 && (isTooLarge() || idlesWarps()))
    tile.unroll /= 2;
  while (tile.stages > 3 && sharedBytes() > limit)
    --tile.stages;
  while (tile.strips > 1 && isTooLarge())
    tile.strips /= 2;
  while (tile.stages > 2 && sharedBytes() > limit)
    --tile.stages;
}

int64_t GpuPlan::bufferBytes() const {
  if (isStaged())
    return activationBytes() + strips() * fragments.stepGroupBytes();
  // The extra piece puts the warps' totals into different banks.
  return std::max(tile.unroll * activationBytes(), 4 * tile.rows * channels()) +
         kPieceBytes;
}

int64_t GpuPlan::sharedBytes() const {
  return bufferBytes() * (isStaged() ? tile.stages : tile.warps);
}
