//===- BlockActivations.cpp - A tile's packed rows ------------------------===//

#include "qfuse/CodeGen/CPU/BlockActivations.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;

static int64_t bytesPerStep(const KernelPlan &plan) {
  return kStepSize * plan.valueBytes();
}

int64_t BlockActivations::stepsPerLoad() const {
  return ceilDiv(plan.valueLoadBytes(), bytesPerStep(plan));
}

Value BlockActivations::loadOnce(VectorType type, int64_t row, int64_t byte,
                                 Value skipped) {
  int64_t offset = plan.locateInRecord(row, byte);
  Value &value = loaded[{skipped, offset}];
  if (!value)
    value = b.load(type, b.advance(records + offset, skipped,
                                   bytesPerStep(plan) * plan.rowsPerStream()));
  return value;
}

/// LLVM selects a by-lane instruction only for a lane of a loaded vector.
Value BlockActivations::broadcast(Type element, int64_t row, int64_t byte,
                                  Value skipped, int64_t loadBytes) {
  Type lane = element.isF32() ? element : b.getI32Type();
  Value lanes = loadOnce(VectorType::get(loadBytes / 4, lane), row,
                         byte - byte % loadBytes, skipped);
  Value scalar = vector::ExtractOp::create(b, lanes, byte % loadBytes / 4);
  return b.bitcast(vector::BroadcastOp::create(b, b.registerOf(lane), scalar),
                   element);
}

Value BlockActivations::values(int64_t row, int64_t step, Value skipped,
                               int64_t part) {
  int64_t byte = step * bytesPerStep(plan);
  if (plan.usesMatrixDot())
    return loadOnce(b.bytes(), row, byte, skipped);
  return broadcast(b.operands().getElementType(), row, byte + 4 * part, skipped,
                   plan.valueLoadBytes());
}

Value BlockActivations::start(int64_t row, int64_t run) {
  if (plan.hasStarts)
    return broadcast(b.sums().getElementType(), row, record.starts + 4 * run,
                     nullptr, 4);
  return b.splat(b.sums(), 0);
}

Factors BlockActivations::factors(int64_t row) {
  bool loadsBoth = plan.isa.fmaByLane && record.scale % 8 == 0;
  auto loadIf = [&](bool isNeeded, int64_t byte) {
    return isNeeded ? broadcast(b.getF32Type(), row, byte, nullptr,
                                loadsBoth ? 8 : 4)
                    : nullptr;
  };
  return {loadIf(plan.isInteger, record.scale),
          loadIf(plan.hasOffsetTerm(), record.sum)};
}
