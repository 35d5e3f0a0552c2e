//===- Scheme.cpp - What a quantized matrix means -------------------------===//

#include "qfuse/Quant/Scheme.h"

#include "llvm/ADT/StringExtras.h"

#include "qfuse/Quant/Enums.cpp.inc"

using namespace qfuse;

SmallVector<std::string> Sides::describe() const {
  SmallVector<std::string> words;
  for (auto [isThere, name] :
       {std::pair(factor, "factor"), std::pair(order, "order"),
        std::pair(gains, "gains")})
    if (isThere)
      words.push_back(name);
  if (rotation)
    words.push_back(formatv("rotation {0}", rotation));
  if (rank)
    words.push_back(formatv("rank {0}", rank));
  return words;
}

std::optional<std::string> Scheme::findProblem(int64_t k) const {
  bool isCodebook = table.kind == Table::Codebook;
  if (isDense() && (!table.isInteger() || sides != Sides()))
    return "a dense weight has no table and no sides";
  if (table.bits() != 0 && table.bits() != bits)
    return formatv("{0} has {1} bits, not {2}", table.name(), table.bits(),
                   bits);
  if ((!table.isInteger() && offset == OffsetKind::Zero) ||
      ((isCodebook || sides.factor) && offset == OffsetKind::Bias))
    return "only integers have zero points, and neither a codebook nor a "
           "factor goes with biases";
  if (isCodebook && (isWide() || floats != FloatKind::F32))
    return "a codebook has at most 8 bits, and f32 values";
  if (bytesOf(floats) == 1 &&
      (isDense() || isWide() || levels || offset != OffsetKind::None))
    return "scales of 8 bits need codes, one level and no offsets";
  if (levels != Levels() &&
      (isDense() || isWide() || isCodebook || offset == OffsetKind::Zero ||
       group < 16 || !llvm::isPowerOf2_64(group) || levels.span < 64 ||
       !llvm::isPowerOf2_64(levels.span) || levels.span < group ||
       k % levels.span != 0 ||
       (levels.bits != 8 && (levels.bits != 4 || offset != OffsetKind::Bias))))
    return "two levels need scales without zero points, a group from 16 and a "
           "span from 64 that are powers of two and divide K, and inner "
           "integers of 8 bits, or with biases 4";
  if (sides.rank < 0 || sides.rank > kMaxRank)
    return formatv("a rank must be at most {0}", kMaxRank);
  if (int64_t size = sides.rotation;
      size != 0 && (size < 4 || size > kMaxRotation ||
                    !llvm::isPowerOf2_64(size) || k % size != 0))
    return formatv("a rotation must be a power of two from 4 to {0} that "
                   "divides K",
                   kMaxRotation);
  return std::nullopt;
}

int64_t Scheme::bytes(int64_t n, int64_t k) const {
  if (isDense())
    return n * k * bytesOf(floats);
  if (levels)
    return n *
           (k * bits +
            factorsPerGroup() * (k / group * levels.bits +
                                 k / levels.span * 8 * bytesOf(floats))) /
           8;
  int64_t groupBits = 8 * bytesOf(floats) * scalesPerGroup();
  if (offset != OffsetKind::None)
    groupBits += offset == OffsetKind::Zero ? bits : groupBits;
  return llvm::divideCeilSigned(n * (k * bits + groupCount(k) * groupBits), 8);
}

std::string Scheme::str() const {
  if (isDense())
    return ("dense " + nameOf(floats)).str();
  static constexpr StringLiteral kOffsets[] = {"symmetric", "zero points",
                                               "biases"};
  SmallVector<std::string> words = {
      formatv("{0} bits{1}", bits, table.isInteger() ? "" : " " + table.name()),
      group == kPerChannel ? "per channel" : formatv("group {0}", group).str(),
      kOffsets[unsigned(offset)].str(), (nameOf(floats) + " scales").str()};
  if (levels)
    words.back() += formatv(" for each {0} by {1} bits for each group",
                            levels.span, levels.bits)
                        .str();
  words.append(sides.describe());
  return llvm::join(words, ", ");
}

void Rows::appendCodes(const Rows &more) {
  count += more.count;
  llvm::append_range(codes, more.codes);
  llvm::append_range(scales, more.scales);
  llvm::append_range(offsets, more.offsets);
}

Rows Rows::sliceCodes(int64_t first, int64_t size) const {
  auto slice = [&](const auto &all) {
    size_t perRow = all.size() / count;
    return ArrayRef(all).slice(first * perRow, size * perRow).vec();
  };
  return {size, slice(codes), slice(scales), slice(offsets)};
}
