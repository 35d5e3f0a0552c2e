//===- RowOps.cpp - Verifiers of the row ops ------------------------------===//

#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

/// What every row op must meet, after the `expectation` of its own that `holds`
/// or not.
template <typename Op>
static LogicalResult verifyRows(Op op, int64_t width, bool holds = true,
                                StringRef expectation = "") {
  if (!holds)
    return op.emitOpError() << "expected " << expectation;
  if (widthOf(op) != width)
    return op.emitOpError() << "expected to give rows of " << width;
  int64_t rows = op.getType().getDimSize(0);
  for (Type operand : op->getOperandTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(operand);
        tensor && tensor.getRank() == 2 && tensor.getDimSize(0) != rows)
      return op.emitOpError() << "expected equally many rows throughout";
  return success();
}

LogicalResult RmsNormOp::verify() {
  int64_t width = widthOf(getInput());
  return verifyRows(*this, width, divides(widthOf(getGains()), width),
                    "rows of whole pieces");
}

LogicalResult LayerNormOp::verify() {
  int64_t width = widthOf(getInput()), size = widthOf(getGains());
  return verifyRows(*this, width,
                    divides(size, width) && widthOf(getBiases()) == size,
                    "rows of whole pieces");
}

LogicalResult RotationOp::verify() {
  int64_t half = std::ssize(getFrequencies());
  if (half < 1 ||
      (getStretch() &&
       (!getExtent() || int64_t(getLimit().value_or(0)) < 1 || half < 2))) // C2
    return emitOpError()
           << "expected frequencies, and to stretch them an extent and a limit";
  auto exists = [&](int32_t axis) {
    return axis >= 0 && axis < widthOf(getPositions());
  };
  std::optional<ArrayRef<int32_t>> axes = getAxes();
  return verifyRows(*this, 2 * half,
                    axes ? std::ssize(*axes) == half &&
                               llvm::all_of(*axes, exists)
                         : exists(0), // C3
                    "an axis of the positions for each frequency");
}

LogicalResult RotateOp::verify() {
  int64_t turned = widthOf(getRotation()), width = widthOf(getInput());
  auto size = int64_t(getHeadSize());
  return verifyRows(*this, width,
                    divides(2, turned) && turned <= size &&
                        (!getInterleaved() || turned == size) &&
                        divides(size, width),
                    "rows of whole heads, of which an even part turns");
}

LogicalResult ColumnsOp::verify() {
  auto first = int64_t(getFirst()), count = int64_t(getCount()),
       period = int64_t(getPeriod());
  if (!divides(period, widthOf(getInput())) || first < 0 || count < 1 ||
      count > period - first) // C1
    return emitOpError() << "expected whole periods that hold the run";
  return verifyRows(*this, widthOf(getInput()) / period * count);
}

LogicalResult RepeatOp::verify() {
  int64_t width = widthOf(*this);
  return verifyRows(*this, width, divides(widthOf(getInput()), width),
                    "to repeat each column equally often");
}

LogicalResult MaskOp::verify() {
  return verifyRows(*this, widthOf(getInput()));
}

LogicalResult ActivateOp::verify() {
  return verifyRows(*this, widthOf(getInput()));
}

LogicalResult GateOp::verify() {
  int64_t width = widthOf(getGates());
  return verifyRows(*this, width, widthOf(getValues()) == width,
                    "operands of equal width");
}

LogicalResult AddOp::verify() {
  int64_t width = widthOf(getInput());
  return verifyRows(*this, width, widthOf(getOther()) == width,
                    "operands of equal width");
}

//===----------------------------------------------------------------------===//
// Experts
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() {
  return verifyRows(*this, widthOf(getInput()));
}

LogicalResult TopKOp::verify() {
  int64_t count = widthOf(*this);
  return verifyRows(*this, count, count > 0 && count <= widthOf(getScores()),
                    "no more columns than there are scores");
}

LogicalResult PickOp::verify() {
  return verifyRows(*this, widthOf(getColumns()));
}

LogicalResult MixOp::verify() {
  int64_t count = widthOf(getWeights()), width = widthOf(getPieces());
  if (!divides(count, width)) // C1
    return emitOpError() << "expected a piece for each weight";
  return verifyRows(*this, width / count);
}

//===----------------------------------------------------------------------===//
// Vision
//===----------------------------------------------------------------------===//

LogicalResult PatchesOp::verify() {
  return verifyRows(*this, int64_t(3 * getFrames() * getSize() * getSize()),
                    widthOf(getCoordinates()) == 3 && widthOf(getPixels()) == 3,
                    "three coordinates and three colours");
}

LogicalResult CornersOp::verify() {
  return verifyRows(*this, 4, widthOf(getCoordinates()) == 3,
                    "three coordinates");
}

LogicalResult NearnessOp::verify() {
  return verifyRows(*this, 4, widthOf(getCoordinates()) == 3,
                    "three coordinates");
}
