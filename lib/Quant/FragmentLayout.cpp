//===- FragmentLayout.cpp - Where a GPU finds each bit --------------------===//

#include "qfuse/Quant/FragmentLayout.h"

using namespace qfuse;

/// What a GPU reads from memory at once.
static constexpr int64_t kLineBytes = 128;

FragmentLayout::FragmentLayout(const WeightLayout &layout)
    : cut(layout.blocking()), planes(layout.planes),
      paddedGroup(roundUp(cut.group, cut.block)),
      stepGroups(ceilDiv(cut.paddedK(cut.block), kFragmentStepGroupSize)),
      factorsBytes(layout.sizes().headerBytes),
      factorsOffset(layout.headBytes() +
                    layout.spanCount() * layout.outerBytes()) {
  if (layout.scheme.isDense())
    planes.assign(bytesOf(layout.scheme.floats) / 2, 16);
  words = llvm::sum_of(planes);
  for (int64_t first = 0; first < words; first += loads.back().count)
    loads.push_back(
        {first, int64_t(llvm::bit_floor(std::min<uint64_t>(4, words - first))),
         4 * first * kWarpLanes});
  int64_t groups = ceilDiv(stepGroups * kFragmentStepGroupSize, paddedGroup);
  stepGroupsOffset = roundUp(factorsOffset + groups * factorsBytes, kLineBytes);
}

SmallVector<FragmentLayout::Field, 3>
FragmentLayout::fields(int64_t pair) const {
  SmallVector<Field, 3> result;
  int64_t first = 0;
  for (int64_t width : planes) {
    result.push_back({first + pair * width / 16, pair * width % 16, width});
    first += width;
  }
  return result;
}

int64_t FragmentLayout::locateWord(int64_t word, int64_t lane) const {
  const Load &load = *llvm::find_if(
      loads, [&](const Load &load) { return word < load.first + load.count; });
  return load.offset + 4 * (load.count * lane + word - load.first);
}

std::optional<int64_t> FragmentLayout::findK(int64_t padded) const {
  int64_t within = padded % paddedGroup;
  int64_t k = padded / paddedGroup * cut.group + within;
  return within < cut.group && k < cut.k ? std::optional(k) : std::nullopt;
}
