//===- QuantToQFuse.cpp - Constant uniform weights as parameters ----------===//

#include "qfuse/Conversion/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Matchers.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Transforms/Fuse/Matmuls.h"

namespace qfuse {
#define GEN_PASS_DEF_CONVERTQUANTTOQFUSEPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Any uniform type on a matrix, as a row-major grid of equal tiles.
struct Tiling {
  std::array<int64_t, 2> tile;
  SmallVector<double> scales;
  SmallVector<int64_t> zeros;
};

} // namespace

static std::optional<Tiling> getTiling(RankedTensorType matrix) {
  Tiling tiling{{matrix.getDimSize(0), matrix.getDimSize(1)}, {}, {}};
  Type element = matrix.getElementType();
  if (auto whole = dyn_cast<quant::UniformQuantizedType>(element)) {
    tiling.scales = {whole.getScale()};
    tiling.zeros = {whole.getZeroPoint()};
  } else if (auto axis =
                 dyn_cast<quant::UniformQuantizedPerAxisType>(element)) {
    tiling.tile[axis.getQuantizedDimension()] = 1;
    llvm::append_range(tiling.scales, axis.getScales());
    llvm::append_range(tiling.zeros, axis.getZeroPoints());
  } else if (auto blocks =
                 dyn_cast<quant::UniformQuantizedSubChannelType>(element)) {
    for (auto [dimension, size] : blocks.getBlockSizeInfo())
      tiling.tile[dimension] = size;
    for (const APFloat &scale : blocks.getScales().getValues<APFloat>())
      tiling.scales.push_back(scale.convertToDouble());
    for (const APInt &zero : blocks.getZeroPoints().getValues<APInt>())
      tiling.zeros.push_back(blocks.isSigned() ? zero.getSExtValue()
                                               : int64_t(zero.getZExtValue()));
  } else {
    return std::nullopt;
  }
  return tiling;
}

/// Builds a parameter from stored integers that are N x K, or K x N if
/// `isTransposed`.
static ParamOp buildParam(OpBuilder &builder, Location loc, StringRef name,
                          quant::QuantizedType type,
                          DenseIntElementsAttr stored, const Tiling &tiling,
                          bool isTransposed) {
  ArrayRef<int64_t> shape = stored.getType().getShape();
  unsigned kAxis = isTransposed ? 0 : 1;
  int64_t n = shape[1 - kAxis], k = shape[kAxis], group = tiling.tile[kAxis];
  Scheme scheme{type.getStorageTypeIntegralWidth(),
                group == k ? kPerChannel : group};
  int64_t rebase = type.isSigned() ? scheme.symmetricZero() : 0;

  std::vector<uint8_t> codes;
  std::vector<float> scales, zeros;
  auto integers = stored.getValues<APInt>();
  for (int64_t channel : llvm::seq(n)) {
    for (int64_t feature : llvm::seq(k)) {
      int64_t row = isTransposed ? feature : channel;
      int64_t column = isTransposed ? channel : feature;
      APInt code = integers[row * shape[1] + column];
      codes.push_back(type.isSigned() ? code.getSExtValue() + rebase
                                      : code.getZExtValue());
      if (feature % group != 0)
        continue;
      int64_t tile = row / tiling.tile[0] * (shape[1] / tiling.tile[1]) +
                     column / tiling.tile[1];
      scales.push_back(float(tiling.scales[tile]));
      zeros.push_back(float(tiling.zeros[tile] + rebase));
    }
  }
  if (llvm::count(zeros, float(scheme.symmetricZero())) != std::ssize(zeros))
    scheme.offset = OffsetKind::Zero;

  auto param = ParamOp::create(
      builder, loc, NameTemplate::single(name), LayerKind::Linear,
      getWeightType(builder.getContext(), n, k, scheme),
      /*bias=*/false);
  auto perWeight = RankedTensorType::get({n, k}, builder.getI8Type());
  auto perGroup = RankedTensorType::get({n, k / group}, builder.getF32Type());
  param.setValuesAttr(builder.getDictionaryAttr(
      {{"codes", DenseElementsAttr::get(perWeight, ArrayRef(codes))},
       {"scales", DenseElementsAttr::get(perGroup, ArrayRef(scales))},
       {"offsets", DenseElementsAttr::get(perGroup, ArrayRef(zeros))}}));
  param.setReason("a constant in the IR");
  return param;
}

static LogicalResult convert(linalg::MatmulOp matmul, SymbolTable &symbols) {
  std::optional<MatmulWeight> operand = matchMatmulWeight(matmul);
  auto dcast = operand
                   ? operand->source.getDefiningOp<quant::DequantizeCastOp>()
                   : nullptr;
  auto scast =
      dcast ? dcast.getInput().getDefiningOp<quant::StorageCastOp>() : nullptr;
  auto function = matmul->getParentOfType<func::FuncOp>();
  DenseIntElementsAttr stored;
  if (!scast || !function ||
      !matchPattern(scast.getInput(), m_Constant(&stored)))
    return success();
  auto matrix = cast<RankedTensorType>(scast.getType());
  std::optional<Tiling> tiling = getTiling(matrix);
  if (!tiling)
    return success();
  auto type = cast<quant::QuantizedType>(matrix.getElementType());
  if (type.getStorageTypeIntegralWidth() > kMaxBits || stored.empty())
    return emitError(dcast.getLoc())
           << "the weight of '" << function.getName()
           << "' must have codes of 1 to " << kMaxBits << " bits";

  OpBuilder builder(matmul.getContext());
  ParamOp param = buildParam(builder, dcast.getLoc(), function.getName(), type,
                             stored, *tiling, operand->isTransposed);
  symbols.insert(param, function->getIterator());

  builder.setInsertionPoint(matmul);
  Value weight = WeightOp::create(builder, dcast.getLoc(), param.getType(),
                                  param.getSymName(), /*member=*/nullptr);
  matmul.getInputsMutable()[1].set(quant::DequantizeCastOp::create(
      builder, dcast.getLoc(),
      RankedTensorType::get(param.getType().getShape(), builder.getF32Type()),
      weight));
  SmallVector<AffineMap> maps = matmul.getIndexingMapsArray();
  maps[1] =
      AffineMap::getMultiDimMapWithTargets(3, {1, 2}, builder.getContext());
  matmul.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
  return success();
}

namespace {
struct ConvertQuantToQFuse
    : qfuse::impl::ConvertQuantToQFusePassBase<ConvertQuantToQFuse> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ConvertQuantToQFuse::runOnOperation() {
  SymbolTable symbols(getOperation());
  WalkResult result = getOperation().walk([&](linalg::MatmulOp matmul) {
    return WalkResult(convert(matmul, symbols));
  });
  if (result.wasInterrupted())
    signalPassFailure();
}
