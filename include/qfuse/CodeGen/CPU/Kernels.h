//===- Kernels.h - The kernel generator -----------------------------------===//
//
// Each of these fills in a function. Together they are the only description
// of a CPU kernel, for every width, group, offset and instruction set.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CODEGEN_CPU_KERNELS_H
#define QFUSE_CODEGEN_CPU_KERNELS_H

#include "qfuse/CodeGen/CPU/BlockWeights.h"

namespace qfuse {

/// The operands of `qfuse.pack_row`.
struct PackOperands {
  mlir::Value input, row, slot;
  /// Each buffer, and the plan that reads it.
  std::vector<std::pair<mlir::Value, KernelPlan>> targets;
  mlir::Value weights = nullptr;
};

/// The operands of `qfuse.lookup`.
struct LookupOperands {
  mlir::Value weights, channel, into;
};

/// The operands of `qfuse.run`. `qfuse.add_outliers` has the same, without
/// `scratch`.
struct RunOperands {
  mlir::Value weights, firstStrip, endStrip, packed, rows, output, firstRow;
  mlir::Value scratch;
};

void buildPackRow(KernelBuilder &b, PackOperands operands);

/// Lists the row's outliers for each target. Returns the bits of the magnitude
/// that they exceed, as an i32.
mlir::Value buildOutlierSearch(KernelBuilder &b, const PackOperands &operands);

/// Adds the outliers' products to the output. The builder's plan must be for
/// f32, with a tile as wide as a panel. `oneRow` is the kernel's for one row.
void buildOutlierProduct(KernelBuilder &b, const RunOperands &operands,
                         const KernelPlan &oneRow);

/// The plan must be for f32, on registers as wide as a strip.
void buildLookup(KernelBuilder &b, const LookupOperands &operands);

void buildLoopNest(KernelBuilder &b, const RunOperands &operands);

/// The heart of a loop nest: multiplies one block of `weights` by the records
/// of so many rows from `record` on, and adds the result to `totals`,
/// which holds a register per row and column.
void buildBlockProduct(KernelBuilder &b, BlockWeights &weights,
                       int64_t blockSize, Address record, Address totals,
                       int64_t rows);

/// Like buildBlockProduct, with AMX and for all of K: `staged` is the tile's
/// weights, and `packed` its first row. `meanwhile` is built for each block.
void buildAmxProduct(KernelBuilder &b, Address staged, Address packed,
                     Address totals, Address ring, int64_t rows,
                     function_ref<void(mlir::Value block)> meanwhile);
/// The `ring` for buildAmxProduct.
Address allocateAmxRing(KernelBuilder &b);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_KERNELS_H
