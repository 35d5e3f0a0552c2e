//===- FuseMatmul.cpp - Cast, matmul and bias as one op -------------------===//

#include "qfuse/Transforms/Fuse/Matmuls.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace qfuse {
#define GEN_PASS_DEF_FUSEMATMULPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct MatmulWeight {
  /// What the right operand was made from, seen through any transposes.
  Value source;
  /// Whether `source` is K x N rather than N x K.
  bool isTransposed;
};
} // namespace

/// Matches a `linalg.matmul` in f32 whose left operand is M x K.
static std::optional<MatmulWeight> matchMatmulWeight(Operation *op) {
  auto matmul = dyn_cast<linalg::MatmulOp>(op);
  auto isF32 = [](Type type) { return getElementTypeOrSelf(type).isF32(); };
  if (!matmul || !matmul.hasPureTensorSemantics() ||
      !llvm::all_of(op->getOperandTypes(), isF32))
    return std::nullopt;

  AffineExpr m, n, k;
  bindDims(op->getContext(), m, n, k);
  SmallVector<AffineMap> maps = matmul.getIndexingMapsArray();
  auto reads = [&](unsigned operand, AffineExpr row, AffineExpr column) {
    return maps[operand].getResults() == ArrayRef{row, column};
  };
  if (!reads(0, m, k) || !reads(2, m, n) || !(reads(1, n, k) || reads(1, k, n)))
    return std::nullopt;

  MatmulWeight weight{matmul.getInputs()[1], reads(1, k, n)};
  while (auto transpose = weight.source.getDefiningOp<linalg::TransposeOp>()) {
    weight.source = transpose.getInput();
    weight.isTransposed ^= transpose.getPermutation().front() == 1;
  }
  return weight;
}

/// The weight that `floats` expands, or null.
static Value findStoredWeight(Value floats) {
  Operation *producer = floats.getDefiningOp();
  if (isa_and_present<WeightOp>(producer))
    return floats;
  if (!isa_and_present<quant::DequantizeCastOp, arith::ExtFOp>(producer))
    return nullptr;
  Value weight = producer->getOperand(0);
  bool isOurs = isa_and_present<SchemeAttr>(
      cast<RankedTensorType>(weight.getType()).getEncoding());
  return isOurs || weight.getDefiningOp<WeightOp>() ? weight : nullptr;
}

static LogicalResult fuseWeight(linalg::MatmulOp op,
                                PatternRewriter &rewriter) {
  std::optional<MatmulWeight> operand = matchMatmulWeight(op);
  if (!operand || operand->isTransposed)
    return rewriter.notifyMatchFailure(op, "not M x K by N x K in f32");
  Value weight = findStoredWeight(operand->source);
  if (!weight)
    return rewriter.notifyMatchFailure(op, "the right operand is not a weight");
  Value input = op.getInputs()[0], init = op.getOutputs()[0];
  ArrayRef<int64_t> mk = cast<ShapedType>(input.getType()).getShape();
  ArrayRef<int64_t> nk = cast<ShapedType>(weight.getType()).getShape();
  if (mk[1] != nk[1] ||
      cast<ShapedType>(init.getType()).getShape() != ArrayRef{mk[0], nk[0]})
    return rewriter.notifyMatchFailure(op, "N or K is not static throughout");

  Value product = MatmulOp::create(rewriter, op.getLoc(), init.getType(), input,
                                   weight, /*bias=*/nullptr);
  if (!isZeros(init)) {
    product = arith::AddFOp::create(rewriter, op.getLoc(), product, init);
    product.getDefiningOp()->setAttr(kStartAttrName, rewriter.getUnitAttr());
  }
  rewriter.replaceOp(op, product);
  return success();
}

template <typename AddOp>
static LogicalResult fuseBias(AddOp add, PatternRewriter &rewriter) {
  for (unsigned side : {0, 1}) {
    auto matmul = add->getOperand(side).template getDefiningOp<MatmulOp>();
    auto broadcast =
        add->getOperand(1 - side).template getDefiningOp<linalg::BroadcastOp>();
    if (!matmul || matmul.getBias() || !broadcast ||
        broadcast.getDimensions() != ArrayRef<int64_t>{0} ||
        add->getResultTypes() != matmul->getResultTypes())
      continue;
    rewriter.replaceOpWithNewOp<MatmulOp>(add, matmul.getType(),
                                          matmul.getInput(), matmul.getWeight(),
                                          broadcast.getInput());
    return success();
  }
  return rewriter.notifyMatchFailure(add, "not a matmul plus one row");
}

namespace {
struct FuseMatmul : qfuse::impl::FuseMatmulPassBase<FuseMatmul> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FuseMatmul::runOnOperation() {
  ModuleOp module = getOperation();
  // Until then every weight looks like a dense f32 one.
  if (!module.getOps<RuleOp>().empty() && !module.getOps<ParamOp>().empty()) {
    emitError(module.getLoc(), "the rules are unresolved; run --qfuse-resolve");
    return signalPassFailure();
  }
  RewritePatternSet patterns(&getContext());
  patterns.add(fuseWeight);
  patterns.add(fuseBias<arith::AddFOp>);
  patterns.add(fuseBias<linalg::AddOp>);
  if (failed(applyPatternsGreedily(module, std::move(patterns))))
    signalPassFailure();
}
