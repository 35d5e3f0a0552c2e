//===- KernelPlan.cpp - One loop nest on one instruction set --------------===//

#include "qfuse/Target/KernelPlan.h"

using namespace qfuse;

KernelPlan::KernelPlan(WeightLayout weights, Activations activations,
                       const InstructionSet &isa, const Tile &tile)
    : layout(std::move(weights)), isa(isa), tile(tile),
      activations(activations), isInteger(activations == Activations::Int8),
      bits(layout.scheme.bits) {
  const Scheme &scheme = layout.scheme;
  if (scheme.isDense())
    return;
  zero = scheme.symmetricZero();
  if (std::optional<double> step = scheme.table.findUnit(); step && isInteger) {
    unit = *step;
    bits = llvm::bit_width(uint32_t(scheme.table.largest() / unit)) + 1;
    zero = int64_t(1) << (bits - 1);
  }
  if (!isInteger)
    planFloats();
  else if (!scheme.fitsInt8())
    planShortTable();
  else if (isa.dot.isSigned)
    planSignedCodes();
  else
    planUnsignedCodes();
}

void KernelPlan::planFloats() {
  const Table &table = layout.scheme.table;
  centre = zero;
  // Integers are cheap to convert, so they use a table only where one
  // instruction looks it up.
  if (table.kind == Table::Codebook)
    decoding = Gather;
  else if (1 << bits <= kPermutedValues &&
           (!table.isInteger() ||
            (isa.lanes == kPermutedValues && !isa.permute.floats.empty())))
    decoding = Permute;
  else if (!table.isInteger())
    decoding = Carry;
  if (decoding == Carry && table.carrier() == FloatKind::F16)
    unit = table.carrierUnit(FloatKind::F16);
}

void KernelPlan::planShortTable() {
  // A multiple of 192, so that bitsandbytes' FP4 is exact.
  constexpr double kLargestShort = 32640;
  const Table &table = layout.scheme.table;
  usesShorts = true;
  decoding = table.isList()                  ? Permute
             : table.kind == Table::Codebook ? Gather
                                             : Carry;
  if (decoding == Permute)
    unit = table.largest() / kLargestShort;
}

void KernelPlan::planUnsignedCodes() {
  const Scheme &scheme = layout.scheme;
  usesShorts = bits > (isa.dot.sumBits() == 16 ? 6 : isa.dot.isRelaxed ? 7 : 8);
  if (sumBits() == 32) {
    // Nothing can overflow, so centre only where that saves the offset term.
    hasStarts = scheme.offset == OffsetKind::None;
    centre = hasStarts ? zero : 0;
    return;
  }
  // With an offset term anyway, starts only serve to make runs longer, and a
  // short block of narrow codes is one run without them.
  if (scheme.offset != OffsetKind::None &&
      2 * stepsIn(layout.block) * ((1 << bits) - 1) * INT8_MAX <= INT16_MAX)
    return;
  hasStarts = true;
  centre = int64_t(1) << (bits - 1);
  limitRuns(centre);
}

void KernelPlan::planSignedCodes() {
  if (bits == 8 || tile.staging == Staging::Panel ||
      !layout.scheme.table.isInteger())
    centre = zero;
  if (isa.dot.sumBits() == 16)
    limitRuns(centre != 0 ? centre : (1 << bits) - 1);
}

/// By the time it is widened, a sum holds two products of each step.
void KernelPlan::limitRuns(int64_t largestCode) {
  runSteps = std::min(runSteps, INT16_MAX / (2 * largestCode * INT8_MAX));
  runSteps = int64_t(llvm::bit_floor(uint64_t(runSteps)));
}

bool KernelPlan::hasOffsetTerm() const {
  const Scheme &scheme = layout.scheme;
  return !scheme.isDense() &&
         (scheme.offset != OffsetKind::None || centre != zero);
}

int64_t KernelPlan::valueLoadBytes() const {
  if (rowsPerStream() == 2)
    return kInterleaveBytes;
  if (usesShorts)
    return 4;
  return (isInteger ? isa.dot.byLane : isa.fmaByLane) ? vectorBytes() : 4;
}

KernelPlan::Record KernelPlan::record(int64_t blockSize) const {
  int64_t steps = stepsIn(blockSize), unit = valueLoadBytes();
  int64_t starts = roundUp(steps * kStepSize * valueBytes(), unit);
  int64_t scale = starts + (hasStarts ? 4 * ceilDiv(steps, runSteps) : 0);
  return {starts, scale, scale + 4, roundUp(scale + 8, unit)};
}

int64_t KernelPlan::locateInRecord(int64_t row, int64_t byte) const {
  int64_t within = row % rowsPerStream();
  int64_t turn = byte / kInterleaveBytes * rowsPerStream() + within;
  return (row - within) * packedRowBytes() + turn * kInterleaveBytes +
         byte % kInterleaveBytes;
}

StreamSizes KernelPlan::activationSizes() const {
  return {
      0, [this](int64_t size) { return rowsPerStream() * record(size).bytes; }};
}

int64_t KernelPlan::recordsBytes() const {
  return roundUp(layout.blocking().rowBytes(activationSizes()),
                 kCacheLineBytes);
}

int64_t KernelPlan::outliersOffset() const {
  const Sides &sides = layout.scheme.sides;
  if (!sides.preparesInput())
    return 0;
  return layout.preludeRowBytes() + roundUp(4 * sides.rank, kCacheLineBytes);
}

int64_t KernelPlan::maxOutliers() const {
  constexpr int64_t kFewest = 4, kInputsPerOutlier = 64;
  if (!isInteger || layout.k <= kOutlierSpan)
    return 0;
  return std::max(kFewest, layout.k / kInputsPerOutlier);
}

int64_t KernelPlan::sideBufferBytes() const {
  int64_t entries = maxOutliers() == 0 ? 0 : 1 + maxOutliers();
  return outliersOffset() + roundUp(entries * kOutlierBytes, kCacheLineBytes);
}

int64_t KernelPlan::locateSideBuffer(int64_t row) const {
  int64_t within = row % rowsPerStream();
  return (row - within) * packedRowBytes() + recordsBytes() +
         within * sideBufferBytes();
}

KernelPlan::AmxCopy KernelPlan::amxCopy() const {
  int64_t blocks =
      hasAmxCopy() ? layout.blocking().rowBytes({0, [](int64_t) { return 1; }})
                   : 0;
  int64_t size = layout.block * (isInteger ? 1 : 2);
  int64_t depth = std::min(size, kCacheLineBytes),
          padded = roundUp(size, depth);
  int64_t values = recordsBytes() + rowsPerStream() * sideBufferBytes();
  int64_t factors = values + blocks * padded;
  return {blocks, padded,  depth,
          values, factors, factors + blocks * kAmxFactorsBytes};
}

int64_t KernelPlan::packedRowBytes() const {
  // An odd number of cache lines keeps a tile's rows in different cache sets.
  return (ceilDiv(amxCopy().end, kCacheLineBytes) | 1) * kCacheLineBytes /
         rowsPerStream();
}

bool KernelPlan::packsLike(const KernelPlan &other) const {
  if (!isInteger)
    return hasOffsetTerm() == other.hasOffsetTerm();
  return usesShorts == other.usesShorts && hasStarts == other.hasStarts &&
         (!hasStarts || (centre == other.centre && runSteps == other.runSteps));
}

int64_t KernelPlan::scratchBytes(const Tile &other) const {
  if (other.staging != Staging::Panel)
    return 0;
  return other.repeat *
         KernelPlan(layout, activations, isa, other).stagedBytes();
}

int64_t KernelPlan::stagedHeaderBytes() const {
  return layout.scheme.isDense() ? 0 : 2 * tile.strips * layout.lineBytes();
}

int64_t KernelPlan::stagedStepBytes() const {
  return parts() / span() * tile.strips * layout.lineBytes();
}

int64_t KernelPlan::stagedSteps(int64_t blockSize) const {
  if (usesAmx())
    return amxCopy().blockBytes / (4 * parts());
  return roundUp(stepsIn(blockSize), span());
}

StreamSizes KernelPlan::stagedSizes() const {
  return {0, [this](int64_t size) {
            return stagedHeaderBytes() + stagedSteps(size) * stagedStepBytes();
          }};
}

int64_t KernelPlan::stagedBytes() const {
  return layout.blocking().rowBytes(stagedSizes());
}

ArrayRef<Tile> KernelPlan::getUsualTiles(StringRef cpu) const {
  if (activations == Activations::BF16 && !isa.bf16Tiles.empty())
    return isa.bf16Tiles;
  if (!isInteger)
    return isa.f32Tiles;
  auto choose = [&](const auto &row) {
    return usesShorts && !isa.shortTiles.empty() ? row.shortTiles
                                                 : row.int8Tiles;
  };
  // Most CPUs' own tiles take more strips, whose codebooks would not fit the
  // registers.
  if (decoding == Gather)
    return choose(isa);
  for (const CpuFamily *family : getCpuFamilies())
    for (const CpuModel &model : family->models)
      if (model.name == cpu && model.instructionSet == isa.name &&
          (model.widths.empty() ||
           llvm::is_contained(model.widths, layout.scheme.bits)) &&
          !choose(model).empty())
        return choose(model);
  return choose(isa);
}
