//===- Phases.cpp - A function's loops and buffers ------------------------===//

#include "qfuse/Transforms/Schedule/Phases.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace qfuse;

/// The op that decides how many rows `op` gives; null for all.
static Operation *findCut(Operation *op) {
  while (op && !isa<TailOp, MergeOp>(op))
    op = op->getNumOperands() ? op->getOperand(0).getDefiningOp() : nullptr;
  return op;
}

static void addTo(std::vector<Phase> &phases, Phase::Kind kind, Operation *op) {
  bool joins = kind != Phase::Alone && !phases.empty() &&
               phases.back().kind == kind &&
               findCut(phases.back().ops.front()) == findCut(op);
  if (!joins)
    phases.push_back({kind, {}});
  phases.back().ops.push_back(op);
}

/// A tail is a view, which keeps its input alive.
static Value findOwner(Value value) {
  while (auto tail = value.getDefiningOp<TailOp>())
    value = tail.getInput();
  return value;
}

FailureOr<std::vector<Phase>> qfuse::findPhases(Block &body) {
  std::vector<Phase> phases;
  for (Operation &op : body.without_terminator()) {
    if (op.hasTrait<RowWise>() ||
        isa<EmbedOp, MergeOp, PackActivationsOp, AttentionOp>(op))
      addTo(phases, Phase::Rows, &op);
    else if (isa<MatmulOp>(op))
      addTo(phases, Phase::Panels, &op);
    else if (isa<func::CallOp, TailOp, ConvolveOp, DeltaRuleOp,
                 GroupedMatmulOp>(op))
      addTo(phases, Phase::Alone, &op);
    else if (!isa<WeightOp, ReadOp>(op))
      return op.emitOpError("cannot be part of a forward pass");
    if (isa<AttentionOp>(op))
      addTo(phases, Phase::Alone, &op);
  }

  llvm::MapVector<Value, Phase *> lastReader;
  for (Phase &phase : phases)
    for (Operation *op : phase.ops)
      for (Value operand : op->getOperands())
        lastReader[findOwner(operand)] = &phase;
  for (Value result : body.getTerminator()->getOperands())
    lastReader.erase(findOwner(result));
  for (auto [value, phase] : lastReader)
    phase->dying.push_back(value);
  return phases;
}

int64_t Arena::take(int64_t bytes) {
  bytes = roundUp(std::max<int64_t>(bytes, 1), kCacheLineBytes);
  int64_t offset = 0;
  for (auto [start, end] : taken) {
    if (start - offset >= bytes)
      break;
    offset = end;
  }
  taken[offset] = offset + bytes;
  peakBytes = std::max(peakBytes, offset + bytes);
  return offset;
}
