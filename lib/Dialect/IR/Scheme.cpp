//===- Scheme.cpp - What a quantized matrix means -------------------------===//

#include "qfuse/Dialect/IR/Scheme.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/StringSwitch.h"

#include "qfuse/Dialect/IR/Enums.cpp.inc"

using namespace qfuse;

int64_t Scheme::bytes(int64_t n, int64_t k) const {
  if (isDense())
    return n * k * bytesOf(floats);
  int64_t groupBits = 8 * bytesOf(floats);
  if (offset != OffsetKind::None)
    groupBits += offset == OffsetKind::Zero ? bits : groupBits;
  return llvm::divideCeilSigned(n * (k * bits + groupCount(k) * groupBits), 8);
}

std::string Scheme::str() const {
  if (isDense())
    return ("dense " + nameOf(floats)).str();
  static constexpr StringLiteral kOffsets[] = {"symmetric", "zero points",
                                               "biases"};
  return formatv("{0} bits, {1}, {2}, {3} scales", bits,
                 group == kPerChannel ? "per channel"
                                      : formatv("group {0}", group).str(),
                 kOffsets[unsigned(offset)], nameOf(floats));
}
