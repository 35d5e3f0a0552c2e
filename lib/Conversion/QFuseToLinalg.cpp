//===- QFuseToLinalg.cpp - The reference lowering -------------------------===//

#include "qfuse/Conversion/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qfuse/Conversion/ForwardToLinalg.h"

namespace qfuse {
#define GEN_PASS_DEF_CONVERTQFUSETOLINALGPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// The codes, scales and offsets of a quantized weight.
static SmallVector<Value> getComponents(ImplicitLocOpBuilder &b, Value weight) {
  if (auto source = weight.getDefiningOp<WeightOp>()) {
    auto param = SymbolTable::lookupNearestSymbolFrom<ParamOp>(
        source, source.getParamAttr());
    if (param.getValue("codes"))
      return llvm::map_to_vector(
          ArrayRef<StringRef>{"codes", "scales", "offsets"},
          [&](StringRef name) -> Value {
            return arith::ConstantOp::create(b, param.getValue(name));
          });
  }
  auto type = cast<RankedTensorType>(weight.getType());
  auto perGroup = RankedTensorType::get(
      {type.getDimSize(0), getScheme(type).groupCount(type.getDimSize(1))},
      b.getF32Type());
  return ComponentsOp::create(
             b, RankedTensorType::get(type.getShape(), b.getI8Type()), perGroup,
             perGroup, weight)
      .getResults();
}

/// T[code], as a float.
static Value decode(ImplicitLocOpBuilder &b, const Scheme &scheme, Value code) {
  if (scheme.table.isInteger())
    return arith::UIToFPOp::create(b, b.getF32Type(), code);
  auto values =
      llvm::map_to_vector(llvm::seq(1U << scheme.bits), [&](uint32_t index) {
        return float(scheme.table.valueOf(index));
      });
  Value table = arith::ConstantOp::create(
      b, DenseElementsAttr::get(
             RankedTensorType::get(std::ssize(values), b.getF32Type()),
             ArrayRef(values)));
  Value index = arith::IndexCastUIOp::create(b, b.getIndexType(), code);
  return tensor::ExtractOp::create(b, table, index);
}

/// A weight of either kind as a plain f32 matrix.
static Value expand(ImplicitLocOpBuilder &b, Value weight) {
  auto type = cast<RankedTensorType>(weight.getType());
  auto floats = RankedTensorType::get(type.getShape(), b.getF32Type());
  Scheme scheme = getScheme(type);
  if (scheme.isDense())
    return type == floats ? weight : arith::ExtFOp::create(b, floats, weight);

  SmallVector<Value> parts = getComponents(b, weight);
  auto body = [&](OpBuilder &inner, Location loc, ValueRange operands) {
    ImplicitLocOpBuilder b(loc, inner);
    Value size =
        arith::ConstantIndexOp::create(b, scheme.groupSize(type.getDimSize(1)));
    SmallVector<Value> at = {
        linalg::IndexOp::create(b, 0),
        arith::DivUIOp::create(b, linalg::IndexOp::create(b, 1), size)};
    Value scale = tensor::ExtractOp::create(b, parts[1], at);
    Value offset = tensor::ExtractOp::create(b, parts[2], at);
    Value code = decode(b, scheme, operands[0]);
    Value value;
    if (scheme.offset == OffsetKind::Bias)
      value = arith::AddFOp::create(b, arith::MulFOp::create(b, code, scale),
                                    offset);
    else
      value = arith::MulFOp::create(b, arith::SubFOp::create(b, code, offset),
                                    scale);
    linalg::YieldOp::create(b, value);
  };
  Value empty = tensor::EmptyOp::create(b, floats.getShape(), b.getF32Type());
  return linalg::GenericOp::create(
             b, TypeRange(floats), parts[0], empty,
             SmallVector<AffineMap>(2, b.getMultiDimIdentityMap(2)),
             SmallVector<utils::IteratorType>(2, utils::IteratorType::parallel),
             body)
      .getResult(0);
}

static LogicalResult lowerCast(quant::DequantizeCastOp op,
                               PatternRewriter &rewriter) {
  auto type = dyn_cast<RankedTensorType>(op.getInput().getType());
  if (!type || !isa_and_present<SchemeAttr>(type.getEncoding()))
    return rewriter.notifyMatchFailure(op, "not a weight with a scheme");
  if (failed(verifyWeightType(type, [&] { return op.emitOpError(); })))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, expand(b, op.getInput()));
  return success();
}

static LogicalResult lowerMatmul(MatmulOp op, PatternRewriter &rewriter) {
  if (isa_and_present<LayoutAttr>(op.getWeight().getType().getEncoding()))
    return rewriter.notifyMatchFailure(op, "already laid out for a target");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  SmallVector<Value> rows;
  if (op.getType().isDynamicDim(0))
    rows.push_back(tensor::DimOp::create(b, op.getInput(), 0));
  Value init = tensor::EmptyOp::create(b, op.getType(), rows);
  if (op.getBias()) {
    init =
        linalg::BroadcastOp::create(b, op.getBias(), init, ArrayRef<int64_t>{0})
            ->getResult(0);
  } else {
    Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
    init = linalg::FillOp::create(b, zero, init).getResult(0);
  }
  Value weight = expand(b, op.getWeight());
  Value product =
      linalg::MatmulTransposeBOp::create(
          b, op.getLoc(), ValueRange{op.getInput(), weight}, ValueRange{init})
          .getResult(0);
  rewriter.replaceOp(op, product);
  return success();
}

static LogicalResult expandTable(EmbedOp op, PatternRewriter &rewriter) {
  RankedTensorType type = op.getWeight().getType();
  if (type.getElementType().isF32() ||
      isa_and_present<LayoutAttr>(type.getEncoding()))
    return rewriter.notifyMatchFailure(op,
                                       "expanded, or laid out for a target");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value table = expand(b, op.getWeight());
  rewriter.modifyOpInPlace(op, [&] { op.getWeightMutable().assign(table); });
  return success();
}

/// The floats that the IR itself holds for a weight, a bias or an array.
static DenseElementsAttr findFloats(WeightOp op) {
  auto param =
      SymbolTable::lookupNearestSymbolFrom<ParamOp>(op, op.getParamAttr());
  return op.getType().getElementType().isF32() ? param.getValue("floats")
                                               : nullptr;
}

static DenseElementsAttr findFloats(BiasOp op) {
  return SymbolTable::lookupNearestSymbolFrom<ParamOp>(op, op.getParamAttr())
      .getValue("bias");
}

static DenseElementsAttr findFloats(ReadOp op) {
  auto array =
      SymbolTable::lookupNearestSymbolFrom<ArrayOp>(op, op.getArrayAttr());
  auto values = dyn_cast_or_null<DenseElementsAttr>(array.getValuesAttr());
  return values ? values.reshape(op.getType()) : nullptr;
}

template <typename Op>
static LogicalResult inlineFloats(Op op, PatternRewriter &rewriter) {
  DenseElementsAttr floats = findFloats(op);
  if (!floats)
    return rewriter.notifyMatchFailure(op, "its values are in a checkpoint");
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, floats);
  return success();
}

/// Entries become public functions, and the ops that only declare go if they
/// can.
static void dropDeclarations(ModuleOp module) {
  for (EntryOp entry : llvm::make_early_inc_range(module.getOps<EntryOp>())) {
    if (auto function =
            module.lookupSymbol<SymbolOpInterface>(entry.getFunction()))
      function.setPublic();
    entry.erase();
  }
  for (Operation &op : llvm::make_early_inc_range(module.getOps()))
    if ((isa<StateOp>(op) ||
         (isa<ParamOp, ArrayOp>(op) && op.hasAttr("values"))) &&
        SymbolTable::symbolKnownUseEmpty(&op, module))
      op.erase();
}

namespace {
struct ConvertQFuseToLinalg
    : qfuse::impl::ConvertQFuseToLinalgPassBase<ConvertQFuseToLinalg> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ConvertQFuseToLinalg::runOnOperation() {
  ModuleOp module = getOperation();
  for (ParamOp param : module.getOps<ParamOp>()) {
    Scheme scheme = getScheme(param.getType());
    if (scheme.isDense() || scheme.hasComponents())
      continue;
    emitError(param.getLoc())
        << "'" << param.getNames().str() << "' (" << scheme.str()
        << ") has no lowering to linalg\nnote: 'qfuse dequantize' gives its "
           "weights";
    return signalPassFailure();
  }
  RewritePatternSet patterns(&getContext());
  patterns.add(lowerCast);
  patterns.add(lowerMatmul);
  patterns.add(expandTable);
  patterns.add(inlineFloats<WeightOp>)
      .add(inlineFloats<BiasOp>)
      .add(inlineFloats<ReadOp>);
  populateForwardToLinalgPatterns(patterns);
  if (failed(applyPatternsGreedily(module, std::move(patterns))))
    return signalPassFailure();
  dropDeclarations(module);
}
