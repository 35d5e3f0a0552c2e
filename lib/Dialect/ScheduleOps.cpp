//===- ScheduleOps.cpp - Kernels, and when they run -----------------------===//

#include "qfuse/Dialect/Ops.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace qfuse;

static bool areWarpTiles(Attribute attribute) {
  auto tiles = dyn_cast<ArrayAttr>(attribute);
  return tiles && llvm::all_of(tiles, llvm::IsaPred<WarpTileAttr>);
}

static bool areOrderedTiles(Attribute attribute, int64_t strip) {
  auto tiles = dyn_cast<ArrayAttr>(attribute);
  if (!tiles || tiles.empty() || !llvm::all_of(tiles, llvm::IsaPred<TileAttr>))
    return false;
  int64_t covered = 0;
  for (auto [index, tile] : llvm::enumerate(tiles.getAsRange<TileAttr>())) {
    bool isLast = index + 1 == tiles.size();
    int64_t rows = tile.getRows() * tile.getRepeat();
    Staging staging = tile.getStaging();
    if (tile.getStrips() * strip > kPanelChannels ||
        staging == (isLast ? Staging::Block : Staging::Panel) ||
        (staging != Staging::Panel &&
         (rows <= std::exchange(covered, rows) || rows > kMaxTileRows))) // C4
      return false;
    bool endsInPanel =
        cast<TileAttr>(tiles.getValue().back()).getStaging() == Staging::Panel;
    if (staging == Staging::None && (isLast || tile.getRepeat() > 1) &&
        (tile.getRows() % 2 != 0 ||
         index + 1 + endsInPanel != tiles.size())) // C5
      return false;
  }
  return true;
}

LogicalResult KernelOp::verify() {
  if (failed(verifyWeightType(getType(), [&] { return emitOpError(); })))
    return failure();
  WeightLayout layout = getLayout(getType());
  if (layout.strip == 0) // C1
    return emitOpError() << "expected a weight with a complete layout";
  if (!layout.scheme.fitsInt8() && !layout.scheme.fitsShorts() &&
      getActivations() == Activations::Int8) // C2
    return emitOpError() << "expected float activations for a dense weight, or "
                            "for a table that is neither bytes nor shorts";
  bool isPaired =
      layout.scheme.fitsBF16() && getActivations() == Activations::BF16;
  if (layout.fragments ? getActivations() == Activations::Int8
                       : isHalf(getActivations()) && !isPaired) // C3
    return emitOpError() << "expected floats with fragments, and else no "
                            "16-bit floats but bf16, with values that fit it";
  if (DictionaryAttr lists = getTilesAttr())
    for (NamedAttribute list : lists) {
      if (layout.fragments && !areWarpTiles(list.getValue()))
        return emitOpError() << "expected warp tiles for a GPU";
      if (!layout.fragments && !areOrderedTiles(list.getValue(), layout.strip))
        return emitOpError()
               << "expected tiles of at most " << kPanelChannels
               << " channels for ever more rows, up to 64. The last must stage "
                  "a panel, or repeat an even number of rows; before a panel, "
                  "so may one more";
    }
  return success();
}

template <typename Op>
static KernelOp findKernel(Op op, SymbolTableCollection &symbols) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(op, op.getKernelAttr());
  if (!kernel)
    op.emitOpError() << op.getKernelAttr() << " is not a qfuse.kernel";
  return kernel;
}

LogicalResult PackRowOp::verifySymbolUses(SymbolTableCollection &symbols) {
  KernelOp kernel = findKernel(*this, symbols);
  if (!kernel)
    return failure();
  int64_t k = kernel.getType().getDimSize(1);
  if (getInput().getType().getDimSize(1) != k) // C1
    return emitOpError() << "expected " << k << " input features";

  ArrayRef<Attribute> others;
  if (getOtherKernelsAttr())
    others = getOtherKernelsAttr().getValue();
  auto isAlike = [&](Attribute name) {
    auto other = symbols.lookupNearestSymbolFrom<KernelOp>(
        *this, cast<SymbolRefAttr>(name));
    return other && other.getActivations() == kernel.getActivations() &&
           !getWeights() && !getScheme(other.getType()).sides.preparesInput() &&
           getLayout(other.getType()).blocking() ==
               getLayout(kernel.getType()).blocking();
  };
  if (others.size() != getOtherPacked().size() ||
      !llvm::all_of(others, isAlike)) // C2
    return emitOpError() << "expected a buffer for each other kernel, and the "
                            "same blocks and activations";
  if (bool(getWeights()) !=
      getScheme(kernel.getType()).sides.preparesInput()) // C3
    return emitOpError() << "takes weights exactly if they work on the input";
  return success();
}

LogicalResult LookupOp::verifySymbolUses(SymbolTableCollection &symbols) {
  KernelOp kernel = findKernel(*this, symbols);
  if (kernel && widthOf(getInto()) != kernel.getType().getDimSize(1)) // C1
    return emitOpError() << "expected a row of the kernel's K";
  return success(kernel != nullptr);
}

LogicalResult RunOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return success(findKernel(*this, symbols) != nullptr); // C1
}

LogicalResult RunOp::verify() {
  if (bool(getScratch()) != (getTile().getStaging() == Staging::Panel)) // C2
    return emitOpError() << "takes scratch exactly if it stages a panel";
  return success();
}

LogicalResult AddOutliersOp::verifySymbolUses(SymbolTableCollection &symbols) {
  KernelOp kernel = findKernel(*this, symbols); // C1
  if (kernel && kernel.getActivations() != Activations::Int8)
    return emitOpError() << "needs a kernel with int8 activations";
  return success(kernel != nullptr);
}

int64_t AttendOp::getScratchBytes() {
  constexpr int64_t kSpareQueries = 8, kSpareFloats = 64;
  auto cache = cast<CacheType>(getCache());
  return 4 * (int64_t(getRows() * getGroup()) + kSpareQueries) *
             (2 * cache.getSize() + runtime::kPageTokens + kSpareFloats) +
         2 * runtime::kPageTokens * cache.getLatent();
}

LogicalResult ParallelOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Type index = IndexType::get(getContext());
  SmallVector<Type> expected = {
      index, index,
      MemRefType::get(ShapedType::kDynamic, IntegerType::get(getContext(), 8))};
  llvm::append_range(expected, getCaptures().getTypes());
  auto task = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getTaskAttr());
  if (!task || task.getArgumentTypes() != ArrayRef(expected)) // C1
    return emitOpError() << "expected a task that takes a range, scratch "
                            "memory and the captures";
  return success();
}
