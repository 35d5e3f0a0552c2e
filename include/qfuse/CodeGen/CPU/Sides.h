//===- Sides.h - What some formats put around the product -----------------===//

#ifndef QFUSE_CODEGEN_CPU_SIDES_H
#define QFUSE_CODEGEN_CPU_SIDES_H

#include "qfuse/CodeGen/CPU/KernelBuilder.h"

namespace qfuse {

/// Fills `sideBuffer` from row `row` of `input`. Returns the prepared row, as a
/// matrix of one row.
mlir::Value buildPreparation(KernelBuilder &b, mlir::Value weights,
                             mlir::Value input, mlir::Value row,
                             Address sideBuffer);

/// Adds up * (down * x) to `totals`, which holds a register for each row from
/// `packed` on and each column. `heads` has each column's share of its head.
void addLowRank(KernelBuilder &b, ArrayRef<Address> heads, Address packed,
                IndexBuilder::Values &totals);

/// Applies the sides to a looked-up row of factor * Q, which gives the weight's
/// row. `head` is at the row's lane.
void finishLookup(KernelBuilder &b, mlir::Value weights, Address head,
                  mlir::Value row);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_SIDES_H
