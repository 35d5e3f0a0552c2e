//===- FormulaAccess.cpp - How a formula splits, and what it reads --------===//

#include "qfuse/Dialect/Formula.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace qfuse;
using linalg::GenericOp;

/// The loop that alone indexes an operand's row axis, if there is one.
static std::optional<unsigned> findRowLoop(GenericOp op, OpOperand &operand) {
  std::optional<RowShape> shape = RowShape::of(operand.get());
  if (!shape || !shape->axis)
    return std::nullopt;
  auto loop = dyn_cast<AffineDimExpr>(
      op.getMatchingIndexingMap(&operand).getResult(*shape->axis));
  return loop ? std::optional(loop.getPosition()) : std::nullopt;
}

std::optional<unsigned> qfuse::findRowLoop(GenericOp op) {
  return ::findRowLoop(op, *op.getDpsInitOperand(0));
}

// Upstream's search passes over an operand whose other indices are no loops.
std::pair<Value, unsigned> qfuse::findLoopAxis(GenericOp op, unsigned loop) {
  AffineExpr wanted = getAffineDimExpr(loop, op.getContext());
  for (OpOperand &operand : op->getOpOperands())
    if (std::optional<unsigned> axis =
            op.getMatchingIndexingMap(&operand).getResultPosition(wanted))
      return {operand.get(), *axis};
  llvm_unreachable("linalg's verifier finds an axis for each loop");
}

/// Whether every result is written once at each place, by the same loops, and
/// has its rows from the same one.
static bool hasRegularResults(GenericOp op) {
  if (op.getNumDpsInits() == 0)
    return false;
  AffineMap first = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  return llvm::all_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    return RowShape::of(init.get()) && map.isProjectedPermutation() &&
           getUnusedDimsBitVector(map) == getUnusedDimsBitVector(first) &&
           findRowLoop(op, init) == findRowLoop(op);
  });
}

static Access getAccess(GenericOp op, OpOperand &operand) {
  if (op.isDpsInit(&operand) ||
      (op.getNumDpsInits() == 1 &&
       op.getMatchingIndexingMap(&operand).isPermutation() &&
       op.getMatchingIndexingMap(&operand) ==
           op.getMatchingIndexingMap(op.getDpsInitOperand(0))))
    return Access::Element;
  return findRowLoop(op, operand) == findRowLoop(op) ? Access::Row
                                                     : Access::Whole;
}

static Access getAccess(GenericOp op, tensor::ExtractOp extract) {
  std::optional<RowShape> shape = RowShape::of(extract.getTensor());
  if (!shape || !shape->axis)
    return Access::Whole;
  auto loop =
      extract.getIndices()[*shape->axis].getDefiningOp<linalg::IndexOp>();
  bool isOwnRow = loop && loop.getDim() == findRowLoop(op) &&
                  RowCount::of(extract.getTensor()) == RowCount::ofWork(op);
  return isOwnRow ? Access::Row : Access::Whole;
}

namespace {
struct FormulaModel : Dispatchable::ExternalModel<FormulaModel, GenericOp> {
  bool canSplit(Operation *formula, Split split) const {
    auto op = cast<GenericOp>(formula);
    if (split == Split::Own || !hasRegularResults(op))
      return false;
    return split == Split::Rows ||
           (op.getNumLoops() == 2 && op.getNumDpsInits() == 1 &&
            op.getIndexingMapsArray().back().isIdentity() &&
            findRowLoop(op) == 0);
  }

  Access getAccess(Operation *formula, Value input) const {
    auto op = cast<GenericOp>(formula);
    Access most = Access::Element;
    for (OpOperand &operand : op->getOpOperands())
      if (operand.get() == input)
        most = std::max(most, ::getAccess(op, operand));
    op.walk([&](tensor::ExtractOp extract) {
      if (extract.getTensor() == input)
        most = std::max(most, ::getAccess(op, extract));
    });
    return most;
  }
};
} // namespace

void qfuse::attachFormulaInterface(MLIRContext *context) {
  GenericOp::attachInterface<FormulaModel>(*context);
}
