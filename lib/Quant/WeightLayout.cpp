//===- WeightLayout.cpp - Where each packed bit lies ----------------------===//

#include "qfuse/Quant/WeightLayout.h"

#include "qfuse/Quant/FragmentLayout.h"
#include "qfuse/Support/Limits.h"

using namespace qfuse;

int64_t Blocking::groupBytes(int64_t size, const StreamSizes &stream) const {
  if (size == 0)
    return 0;
  return stream.headerBytes + size / block * stream.blockBytes(block) +
         (size % block ? stream.blockBytes(size % block) : 0);
}

int64_t Blocking::rowBytes(const StreamSizes &stream) const {
  return k / group * groupBytes(group, stream) + groupBytes(k % group, stream);
}

int64_t Blocking::paddedK(int64_t unit) const {
  return rowBytes({0, [unit](int64_t size) { return roundUp(size, unit); }});
}

std::optional<std::string> WeightLayout::findProblem() const {
  auto isPlane = [](int64_t width) {
    return llvm::is_contained({1, 2, 4, 8}, width);
  };
  if (k < 1 || k > kMaxDimension || scheme.bits > kMaxBits ||
      (scheme.group < 1 && scheme.group != kPerChannel))
    return "K, the width or the group is out of range";
  if (std::optional<std::string> problem = scheme.findProblem(k))
    return problem;
  if (!llvm::all_of(planes, isPlane) || llvm::sum_of(planes) != scheme.bits)
    return formatv("planes must be 8, 4, 2 or 1 bits wide and add up to {0}",
                   scheme.bits);
  if (block < kStepSize || block > kMaxBlockSize || block % kStepSize != 0)
    return formatv("a block must be a multiple of {0}, at most {1}", kStepSize,
                   kMaxBlockSize);
  if (strip < 4 || strip > kCacheLineBytes || !llvm::isPowerOf2_64(strip))
    return "a strip must be 4, 8, 16, 32 or 64 channels";
  if (fragments && (strip != kMmaChannels || block < kMmaDepth ||
                    kFragmentStepGroupSize % block != 0))
    return "fragments need strips of 16 and blocks of 16, 32 or 64";
  return std::nullopt;
}

/// The lines that `steps` take in one plane.
static int64_t planeLines(int64_t width, int64_t steps) {
  return ceilDiv(steps * width, kStepGroupSteps);
}

StreamSizes WeightLayout::sizes() const {
  if (scheme.isDense())
    return {0, [bytes = floatsBytes()](int64_t size) {
              return roundUp(size, kStepSize) * bytes;
            }};
  return {scheme.factorsPerGroup() *
              (scheme.levels ? strip * scheme.levels.bits / 8 : floatsBytes()),
          [planes = planes, bytes = lineBytes()](int64_t size) {
            int64_t lines = 0;
            for (int64_t width : planes)
              lines += planeLines(width, stepsIn(size));
            return lines * bytes;
          }};
}

int64_t WeightLayout::stripBytes() const {
  if (fragments)
    return FragmentLayout(*this).stripBytes();
  return roundUp(headBytes() + spanCount() * outerBytes() +
                     blocking().rowBytes(sizes()),
                 kCacheLineBytes);
}

SmallVector<Field, 3> WeightLayout::fields(int64_t step, int64_t steps) const {
  int64_t stepGroup = step / kStepGroupSteps;
  int64_t stepsInGroup =
      std::min(kStepGroupSteps, steps - stepGroup * kStepGroupSteps);
  int64_t line = stepGroup * scheme.bits;
  SmallVector<Field, 3> result;
  for (int64_t plane : planes) {
    int64_t perByte = 8 / plane, slot = step % perByte;
    result.push_back({(line + step % kStepGroupSteps / perByte) * lineBytes(),
                      slot % 2 * 4 + slot / 2 * plane, plane});
    line += planeLines(plane, stepsInGroup);
  }
  return result;
}
