//===- TileOps.cpp - The operations inside a kernel -----------------------===//

#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

LogicalResult UnpackOp::verify() {
  if (getLines().empty() || getShifts().size() != getLines().size() ||
      getWidths().size() != getLines().size()) // C1
    return emitOpError() << "expected a shift and a width for each line";
  for (auto [shift, width] : llvm::zip(getShifts(), getWidths()))
    if (shift < 0 || width < 1 || shift + width > 8) // C2
      return emitOpError() << "expected each field to lie within a byte";
  if (llvm::sum_of(getWidths()) > 8)
    return emitOpError() << "expected the fields together to fit in a byte";
  if (bitsIn(getType()) % 32 != 0) // C3
    return emitOpError() << "expected whole 32-bit lanes";
  return success();
}

LogicalResult PermuteOp::verify() {
  VectorType table = getTable().getType();
  bool hasRuns = table == getCodes().getType() && bitsIn(table) % 128 == 0 &&
                 table.getElementType().isInteger(8);
  if ((table.getNumElements() != 16 && !hasRuns) ||
      bitsIn(getCodes().getType()) != bitsIn(getType())) // C1
    return emitOpError() << "expected 16 values, each as wide as a code";
  return success();
}

LogicalResult DotOp::verify() {
  VectorType sums = getType(), codes = getCodes().getType();
  bool isWidening = sums == codes.clone(IntegerType::get(getContext(), 16));
  if (bitsIn(sums) != bitsIn(codes) && !isWidening) // C1
    return emitOpError() << "expected 4 codes for each i32, or 2 or 1 for each "
                            "i16";
  return success();
}

LogicalResult PairDotOp::verify() {
  if (bitsIn(getType()) != bitsIn(getWeights().getType())) // C1
    return emitOpError() << "expected two weights for each sum";
  if (getType().getElementType().isF32() !=
      getWeights().getType().getElementType().isBF16()) // C2
    return emitOpError() << "expected all floats or all integers";
  return success();
}

LogicalResult WidenOp::verify() {
  if (bitsIn(getType()) != bitsIn(getSums().getType())) // C1
    return emitOpError() << "expected sums and result of one size in bits";
  return success();
}
