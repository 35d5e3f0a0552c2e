//===- SimplifyFormulas.cpp - Formulas of few kinds of op -----------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qfuse/Dialect/Formula.h"

#include <numbers>

namespace qfuse {
#define GEN_PASS_DEF_SIMPLIFYFORMULASPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

template <typename Op>
static LogicalResult expand(Op op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  if (!isa<FloatType>(op.getType()))
    return rewriter.notifyMatchFailure(op, "not within a formula");
  Scalar x(b, op.getOperand()), size = abs(x), result = x;
  auto expm1 = [](Scalar y) { return y.apply<math::ExpM1Op>(); };
  auto log1p = [](Scalar y) { return y.apply<math::Log1pOp>(); };
  if (isa<math::AcoshOp>(*op))
    result = log(x + sqrt(x - 1) * sqrt(x + 1));
  else if (isa<math::AsinhOp>(*op))
    result = select(1e9 < size, log(size) + std::numbers::ln2,
                    log1p(size + size * size / (1 + sqrt(1 + size * size))));
  else if (isa<math::AtanhOp>(*op))
    result = (log1p(size) - log1p(-size)) * 0.5;
  else if (isa<math::SinhOp>(*op))
    result = (expm1(size) - expm1(-size)) * 0.5;
  else
    result = size.apply<math::PowFOp>(1.0 / 3);
  rewriter.replaceOp(op, result.apply<math::CopySignOp>(x).get());
  return success();
}

/// These write `math` in terms of the few ops that the generator has.
static void populateMathPatterns(RewritePatternSet &patterns) {
  // Upstream's forms of these lose all digits near 0 or for negative numbers.
  patterns.add(expand<math::AcoshOp>)
      .add(expand<math::AsinhOp>)
      .add(expand<math::AtanhOp>);
  patterns.add(expand<math::SinhOp>).add(expand<math::CbrtOp>);
  static constexpr StringRef kApproximated[] = {
      "math.acos", "math.asin",  "math.atan",  "math.atan2", "math.erf",
      "math.erfc", "math.expm1", "math.log1p", "math.tanh"};
  auto isApproximated = [](StringRef name) {
    return llvm::is_contained(kApproximated, name);
  };
  populateMathF32ExpansionPatterns(patterns, isApproximated);
  populateMathPolynomialApproximationPatterns(patterns, isApproximated);
  math::populateExpansionPatterns(patterns,
                                  {"cosh", "exp2", "fpowi", "rsqrt", "tan"});
  populateMathAlgebraicSimplificationPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
}

/// A copy, at the start of `body`, of the scalar ops that give `value`.
static Value sink(Value value, OpBuilder &builder, IRMapping &copies) {
  Operation *op = value.getDefiningOp();
  if (copies.contains(value) || !op || isa<ShapedType>(value.getType()) ||
      op->getNumRegions() != 0 || !isMemoryEffectFree(op))
    return copies.lookupOrDefault(value);
  for (Value operand : op->getOperands())
    sink(operand, builder, copies);
  builder.clone(*op, copies);
  return copies.lookup(value);
}

/// Afterwards the body computes all its scalars itself, but for the function's
/// arguments. The generator moves them out of its loops again.
static void sinkScalars(linalg::GenericOp formula) {
  Block &body = *formula.getBody();
  auto builder = OpBuilder::atBlockBegin(&body);
  IRMapping copies;
  for (OpOperand *input : formula.getDpsInputOperands())
    if (formula.isScalar(input))
      formula.getMatchingBlockArgument(input).replaceAllUsesWith(input->get());
  llvm::SetVector<Value> outside;
  getUsedValuesDefinedAbove(formula.getRegion(), outside);
  for (Value value : outside)
    replaceAllUsesInRegionWith(value, sink(value, builder, copies),
                               formula.getRegion());
}

/// So that no op depends on a tensor merely for its size.
static void countRowsFromArguments(func::FuncOp function) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  SmallVector<std::pair<RowCount, Value>> built;
  for (auto dim : llvm::to_vector(function.getOps<tensor::DimOp>())) {
    std::optional<RowCount> count = RowCount::ofIndex(dim);
    if (!count)
      continue;
    auto *found =
        llvm::find_if(built, [&](auto &own) { return own.first == count; });
    dim.replaceAllUsesWith((found == built.end()
                                ? built.emplace_back(*count, count->build(b))
                                : *found)
                               .second);
  }
}

namespace {
struct SimplifyFormulas
    : qfuse::impl::SimplifyFormulasPassBase<SimplifyFormulas> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void SimplifyFormulas::runOnOperation() {
  RewritePatternSet patterns(&getContext());
  populateMathPatterns(patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  for (func::FuncOp function : getForwardFunctions(getOperation())) {
    if (failed(applyPatternsGreedily(function, frozen)))
      return signalPassFailure();
    countRowsFromArguments(function);
    function.walk(sinkScalars);
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function->getRegions());
  }
}
