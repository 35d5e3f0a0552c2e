//===- GpuPlan.cpp - One tile of a product on a GPU -----------------------===//

#include "qfuse/Target/GPU/GpuPlan.h"

using namespace qfuse;

/// More would leave room for too few workgroups on a multiprocessor.
static constexpr int64_t kSpanBytes = 20 << 10;
/// For a prologue's sums and for a table.
static constexpr int64_t kReservedBytes = kPrologueBytes + (1 << 10);

bool qfuse::alignsInput(const WeightLayout &layout) {
  return layout.k % kPieceSize == 0 &&
         layout.scheme.groupSize(layout.k) % kPieceSize == 0;
}

/// Whether f16 holds every value that the scales multiply, or its terms.
static bool fitsF16(const Scheme &scheme, const WarpTile &tile) {
  const Table &table = scheme.table;
  if (scheme.isDense())
    return scheme.floats == FloatKind::F16;
  return table.isInteger() || table.kind == Table::Bytes ||
         (table.isList() && tile.usesMma()) ||
         (table.kind == Table::Floats && table.carrier() == FloatKind::F16);
}

PackedRow::PackedRow(int64_t k, Activations activations, int64_t rank)
    : floats(activations == Activations::F32   ? FloatKind::F32
             : activations == Activations::F16 ? FloatKind::F16
                                               : FloatKind::BF16),
      termsOffset(roundUp(k * bytesOf(floats), kPieceBytes)),
      bytes(roundUp(termsOffset + 4 * rank, kPieceBytes)) {}

GpuPlan::GpuPlan(WeightLayout weights, Activations activations, WarpTile tile)
    : layout(std::move(weights)), fragments(layout), tile(tile),
      input(layout.k, activations, layout.scheme.sides.rank),
      operands(fitsF16(layout.scheme, tile) ? input.floats : FloatKind::BF16) {}

bool GpuPlan::suitsMethod() const {
  if (tile.method == Method::Floats)
    return true;
  if (input.floats == FloatKind::F32)
    return false;
  if (tile.method == Method::Bytes)
    return !layout.scheme.isDense() && layout.scheme.table.isInteger();
  // With a bias, summing the inputs would take as long as the product.
  if (tile.method == Method::Wgmma)
    return operands == input.floats && !hasOffsetTerm() && alignsInput(layout);
  return tile.method == Method::Mma || operands == FloatKind::F16;
}

// The bounds were found by trial: within them, ptxas 13.0 spills nothing.
bool GpuPlan::fitsRegisters() const {
  // A lane holds two of a strip's 16 channels.
  int64_t factors = blocksPerStepGroup() * fragments.factorsBytes / 8 / 4;
  if (layout.scheme.levels)
    factors = 2 * blocksPerStepGroup() * layout.scheme.factorsPerGroup();
  if (!tile.usesMma())
    return tile.unroll * tile.strips * (fragments.words + factors) <= 32;
  // Unaligned activations pass through registers too.
  if (isStaged())
    return alignsInput(layout) &&
           tile.strips * (fragments.words + 3 * factors) <= 32;
  return (alignsInput(layout) || tile.unroll == 1) &&
         tile.unroll * tile.strips * (fragments.words + factors) <= 48;
}

bool GpuPlan::overflows(int64_t limit) const {
  return !tile.usesMatrices() && leastSharedBytes() + kReservedBytes > limit;
}

void GpuPlan::fit(int64_t limit) {
  if (tile.usesMatrices())
    return;
  auto idlesWarps = [&] {
    return stride() * tile.clusterSize() >= fragments.stepGroups + tile.unroll;
  };
  while (tile.clusterSize() > 1 &&
         tile.spans * tile.warps > fragments.stepGroups)
    tile.spans /= 2;
  while (tile.unroll > 1 &&
         (!fitsRegisters() || overflows(limit) || idlesWarps()))
    tile.unroll /= 2;
  while (tile.stages > 3 && overflows(limit))
    --tile.stages;
  while (tile.strips > 1 && (!fitsRegisters() || overflows(limit)))
    tile.strips /= 2;
  while (tile.stages > 2 && overflows(limit))
    --tile.stages;
  while (tile.warps > 1 && !isStaged() && !tile.usesMma() &&
         (overflows(limit) || tile.warps >= 2 * fragments.stepGroups))
    tile.warps /= 2;
}

int64_t GpuPlan::spanStepGroups() const {
  int64_t trips = kSpanBytes / stepGroupRecordsBytes() / stride();
  return stride() *
         std::clamp<int64_t>(trips, 1, ceilDiv(fragments.stepGroups, stride()));
}

int64_t GpuPlan::bufferBytes() const {
  if (!isStaged())
    return tile.unroll * activationBytes();
  return roundUp(activationBytes() + strips() * fragments.stepGroupBytes(),
                 tile.method == Method::Wgmma ? kSwizzleBytes : kPieceBytes);
}

int64_t GpuPlan::parts() const {
  bool addsLanes = tile.usesMma() || tile.usesMatrices();
  return (addsLanes ? 1 : kChannelLanes) * (isStaged() ? 1 : tile.warps);
}

int64_t GpuPlan::leastSharedBytes() const {
  return std::max(totalsBytes(),
                  tile.usesMma()
                      ? bufferBytes() * (isStaged() ? tile.stages : tile.warps)
                      : stride() * stepGroupRecordsBytes());
}
