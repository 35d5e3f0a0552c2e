//===- FloatCodes.h - Turning codes into floats, in registers -------------===//

#ifndef QFUSE_CODEGEN_CPU_FLOATCODES_H
#define QFUSE_CODEGEN_CPU_FLOATCODES_H

#include "qfuse/CodeGen/CPU/KernelBuilder.h"

namespace qfuse {

/// One step of one column: a register with four codes in each lane.
class FloatCodes {
public:
  using Value = mlir::Value;

  FloatCodes() = default;
  /// `codebook` is the column's share of its group's header.
  FloatCodes(KernelBuilder &b, Value codes, Address codebook)
      : b(&b), codes(codes), codebook(codebook) {}

  /// The centred values of each lane's code `part`, in the plan's unit. Parts
  /// must be asked for in order.
  Value getPart(int64_t part);

private:
  Value lowByte(int64_t part);
  Value convert(int64_t part);
  Value permute(int64_t part);
  Value carry(int64_t part);
  Value select(int64_t part);
  Value gather(int64_t part);

  KernelBuilder *b = nullptr;
  Value codes;
  Address codebook;
  std::array<Value, 2> carried;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FLOATCODES_H
