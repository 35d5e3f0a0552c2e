//===- QuantCasts.cpp - Casts of activations as formulas ------------------===//

#include "qfuse/Conversion/Constants.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "qfuse/Dialect/Formula.h"

using namespace mlir;
using namespace qfuse;

/// A formula of each element of `input`, with its tile's scale and zero point.
static Value
mapTiles(ImplicitLocOpBuilder &b, Value input, const Tiling &tiling,
         Type floats, Type element,
         function_ref<Value(Scalar x, Scalar scale, Scalar zero)> body) {
  int64_t rank = std::ssize(tiling.counts);
  auto buildTable = [&](auto numbers) -> Value {
    auto values = llvm::map_to_vector(numbers, [&](auto number) -> Attribute {
      return b.getFloatAttr(floats, double(number));
    });
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(RankedTensorType::get(tiling.counts, floats),
                                  values));
  };
  SmallVector<AffineExpr> tile;
  for (auto [axis, count, length] :
       llvm::enumerate(tiling.counts, tiling.lengths))
    tile.push_back(count == 1 ? b.getAffineConstantExpr(0)
                              : b.getAffineDimExpr(axis).floorDiv(length));
  AffineMap own = b.getMultiDimIdentityMap(rank),
            shared = AffineMap::get(rank, 0, tile, b.getContext());
  Value init = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), input), element);
  return linalg::GenericOp::create(
             b, init.getType(),
             ValueRange{input, buildTable(ArrayRef(tiling.scales)),
                        buildTable(ArrayRef(tiling.zeros))},
             init, ArrayRef{own, shared, shared, own},
             SmallVector<utils::IteratorType>(rank,
                                              utils::IteratorType::parallel),
             [&](OpBuilder &inner, Location loc, ValueRange x) {
               ImplicitLocOpBuilder at(loc, inner);
               linalg::YieldOp::create(
                   at, body({at, x[0]}, {at, x[1]}, {at, x[2]}));
             })
      .getResult(0);
}

/// The stored integers of a quantized tensor.
static Value buildCodes(ImplicitLocOpBuilder &b, Value quantized,
                        const Tiling &tiling) {
  if (auto cast = quantized.getDefiningOp<quant::StorageCastOp>())
    return cast.getInput();
  auto type = cast<quant::QuantizedType>(getElementTypeOrSelf(quantized));
  Type codes = b.getIntegerType(type.getStorageTypeIntegralWidth());
  // Upstream's lowering truncates. Every producer of such graphs rounds to
  // even.
  return mapTiles(
      b, quantized.getDefiningOp()->getOperand(0), tiling,
      type.getExpressedType(), codes, [&](Scalar x, Scalar scale, Scalar zero) {
        x = (x / scale).apply<math::RoundEvenOp>() + zero;
        x = x.apply<arith::MaxNumFOp>(double(type.getStorageTypeMin()));
        x = min(x, double(type.getStorageTypeMax()));
        return type.isSigned() ? x.cast<arith::FPToSIOp>(codes).get()
                               : x.cast<arith::FPToUIOp>(codes).get();
      });
}

LogicalResult qfuse::expandQuantCasts(Operation *function) {
  WalkResult result = function->walk([&](Operation *op) -> WalkResult {
    if (!isa<quant::DequantizeCastOp, quant::StorageCastOp>(op))
      return WalkResult::advance();
    Value quantized = op->getOperand(0);
    auto type = dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(quantized));
    if (!type || quantized.getDefiningOp<WeightOp>())
      return WalkResult::advance();
    std::optional<Tiling> tiling = Tiling::of(quantized.getType());
    if (!tiling || !isa<IntegerType>(type.getStorageType()) ||
        !isa_and_present<quant::QuantizeCastOp, quant::StorageCastOp>(
            quantized.getDefiningOp()))
      return emitError(op->getLoc())
             << "'" << op->getName()
             << "' must take a tensor of !quant.uniform "
             << "integers from a quant.qcast or a quant.scast";
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Value replacement = buildCodes(b, quantized, *tiling);
    Type floats = type.getExpressedType();
    if (isa<quant::DequantizeCastOp>(op))
      replacement = mapTiles(b, replacement, *tiling, floats, floats,
                             [&](Scalar code, Scalar scale, Scalar zero) {
                               code = type.isSigned()
                                          ? code.cast<arith::SIToFPOp>(floats)
                                          : code.cast<arith::UIToFPOp>(floats);
                               return ((code - zero) * scale).get();
                             });
    op->replaceAllUsesWith(ValueRange(replacement));
    op->erase();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}
