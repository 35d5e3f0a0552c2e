//===- Constants.cpp - The constants of a user's graph --------------------===//

#include "qfuse/Conversion/Constants.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "qfuse/Dialect/Rows.h"

using namespace mlir;
using namespace qfuse;

std::optional<Tiling> Tiling::of(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return std::nullopt;
  Tiling tiling{SmallVector<int64_t>(tensor.getRank(), 1),
                SmallVector<int64_t>(tensor.getShape())};
  Type element = tensor.getElementType();
  if (auto whole = dyn_cast<quant::UniformQuantizedType>(element)) {
    tiling.scales = {whole.getScale()};
    tiling.zeros = {whole.getZeroPoint()};
  } else if (auto axis =
                 dyn_cast<quant::UniformQuantizedPerAxisType>(element)) {
    tiling.lengths[axis.getQuantizedDimension()] = 1;
    tiling.counts[axis.getQuantizedDimension()] = std::ssize(axis.getScales());
    llvm::append_range(tiling.scales, axis.getScales());
    llvm::append_range(tiling.zeros, axis.getZeroPoints());
  } else if (auto blocks =
                 dyn_cast<quant::UniformQuantizedSubChannelType>(element)) {
    for (auto [dimension, size] : blocks.getBlockSizeInfo()) {
      tiling.lengths[dimension] = size;
      tiling.counts[dimension] =
          blocks.getScales().getType().getDimSize(dimension);
    }
    for (const APFloat &scale : blocks.getScales().getValues<APFloat>())
      tiling.scales.push_back(scale.convertToDouble());
    for (const APInt &zero : blocks.getZeroPoints().getValues<APInt>())
      tiling.zeros.push_back(blocks.isSigned() ? zero.getSExtValue()
                                               : int64_t(zero.getZExtValue()));
  } else {
    return std::nullopt;
  }
  for (auto [size, count] : llvm::zip(tensor.getShape(), tiling.counts))
    if (ShapedType::isDynamic(size) && count != 1)
      return std::nullopt;
  return tiling;
}

int64_t Tiling::locate(ArrayRef<int64_t> indices) const {
  int64_t tile = 0;
  for (auto [index, count, length] : llvm::zip(indices, counts, lengths))
    tile = tile * count + index / length;
  return tile;
}

static DenseResourceElementsAttr findResource(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant ? dyn_cast<DenseResourceElementsAttr>(constant.getValue())
                  : nullptr;
}

DenseElementsAttr qfuse::findElements(Value value) {
  DenseResourceElementsAttr resource = findResource(value);
  if (!resource) {
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    return constant ? dyn_cast<DenseElementsAttr>(constant.getValue())
                    : nullptr;
  }
  ArrayRef<char> bytes = resource.getData();
  ShapedType type = resource.getType();
  // A resource has a byte for each boolean, where an attribute has a bit.
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(
        type, ArrayRef(llvm::map_to_vector(
                  bytes, [](char byte) { return byte != 0; })));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

StringRef qfuse::findResourceName(Value value) {
  DenseResourceElementsAttr resource = findResource(value);
  return resource ? resource.getRawHandle().getKey() : "";
}

LogicalResult qfuse::checkResources(Operation *root) {
  WalkResult result = root->walk([](arith::ConstantOp op) -> WalkResult {
    DenseResourceElementsAttr resource = findResource(op);
    if (!resource)
      return WalkResult::advance();
    ShapedType type = resource.getType();
    if (type.getElementType().isIntOrIndexOrFloat() &&
        std::ssize(resource.getData()) ==
            type.getNumElements() * getElementBytes(type))
      return WalkResult::advance();
    return emitError(op.getLoc())
           << "the resource '" << findResourceName(op) << "' has "
           << resource.getData().size() << " bytes, which is not the size of "
           << type
           << "\nnote: the file must hold its resources, and not elide them";
  });
  return failure(result.wasInterrupted());
}
