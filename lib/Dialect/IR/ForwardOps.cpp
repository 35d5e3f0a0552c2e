//===- ForwardOps.cpp - A whole model's forward pass ----------------------===//

#include "qfuse/Dialect/IR/Ops.h"

using namespace mlir;
using namespace qfuse;

ForwardOp ForwardOp::of(ModuleOp module) {
  auto all = module.getOps<ForwardOp>();
  return all.empty() ? nullptr : *all.begin();
}

LogicalResult ForwardOp::verify() {
  if (of(getOperation()->getParentOfType<ModuleOp>()) != *this) // C1
    return emitOpError() << "must be the module's only one";
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto array = symbols.lookupNearestSymbolFrom<ArrayOp>(*this, getArrayAttr());
  if (!array || int64_t(array.getSize()) != widthOf(getResult())) // C1
    return emitOpError() << "expected a qfuse.array of this size";
  return success();
}

LogicalResult EmbedOp::verify() {
  if (failed(verifyWeightType(getWeight().getType(),
                              [&] { return emitOpError(); })))
    return failure();
  int64_t k = widthOf(getWeight());
  if (k < 1 || widthOf(getGiven()) != k || widthOf(getResult()) != k) // C1
    return emitOpError() << "expected rows as wide as the weight's";
  return success();
}

static bool divides(int64_t part, int64_t whole) {
  return part > 0 && whole > 0 && whole % part == 0;
}

LogicalResult AttentionOp::verify() {
  if (!divides(int64_t(getHeadSize()), widthOf(getKeys())) ||
      !divides(widthOf(getKeys()), widthOf(getQueries()))) // C1
    return emitOpError() << "expected whole heads, in groups of equal size";
  return success();
}

/// What every row op must meet.
template <typename Op>
static LogicalResult verifyOutput(Op op, int64_t width) {
  if (bool(op.getInto()) == bool(op.getResult()))
    return op.emitOpError() << "expected either a result or 'into'";
  if (widthOf(op.getInto() ? Value(op.getInto()) : op.getResult()) != width)
    return op.emitOpError() << "expected to give rows of " << width;
  return success();
}

LogicalResult RmsNormOp::verify() {
  if (!divides(widthOf(getGains()), widthOf(getInput()))) // C1
    return emitOpError() << "expected rows of whole pieces";
  return verifyOutput(*this, widthOf(getInput()));
}

LogicalResult RotationOp::verify() {
  int64_t half = std::ssize(getFrequencies());
  if (half < 1 ||
      (getStretch() && (int64_t(getLimit().value_or(0)) < 1 || half < 2))) // C2
    return emitOpError() << "expected frequencies, and to stretch them a limit";
  return verifyOutput(*this, 2 * half); // C1
}

LogicalResult RotateOp::verify() {
  int64_t size = widthOf(getRotation());
  if (!divides(2, size) || !divides(size, widthOf(getInput()))) // C1
    return emitOpError() << "expected rows of whole heads, of even size";
  return verifyOutput(*this, widthOf(getInput()));
}

LogicalResult ColumnsOp::verify() {
  auto first = int64_t(getFirst()), count = int64_t(getCount()),
       period = int64_t(getPeriod());
  if (!divides(period, widthOf(getInput())) || first < 0 || count < 1 ||
      count > period - first) // C1
    return emitOpError() << "expected whole periods that hold the run";
  return verifyOutput(*this, widthOf(getInput()) / period * count);
}

LogicalResult CombineOp::verify() {
  if (widthOf(getOther()) != widthOf(getInput())) // C1
    return emitOpError() << "expected operands of equal width";
  return verifyOutput(*this, widthOf(getInput()));
}
