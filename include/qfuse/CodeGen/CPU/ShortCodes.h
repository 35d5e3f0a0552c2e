//===- ShortCodes.h - Turning codes into shorts, in registers -------------===//

#ifndef QFUSE_CODEGEN_CPU_SHORTCODES_H
#define QFUSE_CODEGEN_CPU_SHORTCODES_H

#include "qfuse/CodeGen/CPU/KernelBuilder.h"

namespace qfuse {

/// Decodes one column of one block. A codebook's values and FP8's are scaled so
/// that each channel's largest fills a short, since its scale says nothing of
/// how large they are.
class ShortCodes {
public:
  using Value = mlir::Value;

  /// `codebook` is the column's share of its group's header. For FP8, `largest`
  /// has the block's largest code without a sign, for each byte of a step.
  ShortCodes(KernelBuilder &b, Address codebook, Value largest);

  /// From four codes in each lane to a step's two parts.
  std::pair<Value, Value> decode(Value codes);

  /// For each channel, the value of 1 in the plan's unit.
  Value unit;

private:
  /// The values' low bytes and their high ones, for `qfuse.permute`.
  using Planes = std::array<Value, 2>;

  void prepareList();
  void prepareCodebook(Address codebook);
  void prepareFloats(Value largest);
  std::pair<Value, Value> split(Value bytes);
  std::pair<Value, Value> lookUpBytes(Value codes);
  std::pair<Value, Value> shiftMantissas(Value codes);

  KernelBuilder &b;
  /// A list, if one instruction looks shorts up.
  Value table;
  /// Else one for a list, or one for each channel of a run of 16 bytes.
  SmallVector<Planes, 4> planes;
  /// In each byte, the channel's largest FP8 code with a mantissa of all ones.
  Value top;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_SHORTCODES_H
