//===- TaskBuilder.cpp - Where a function's values lie --------------------===//

#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace qfuse;

static PlaceAttr getPlace(Operation *op, size_t position) {
  return cast<PlaceAttr>(
      getDialect(op).getPlacesAttrHelper().getAttr(op)[position]);
}

BindingOp TaskBuilder::bind(int64_t slot) {
  Type count = getIndexType();
  return BindingOp::create(*this, getBytesType(), count, count, count, bindings,
                           slot);
}

Value TaskBuilder::countRows(const RowCount &count) {
  if (!count.origin)
    return index(count.times);
  Value rows = count.origin.getType().isIndex()
                   ? getArgument(count.origin)
                   : places.lookup(count.origin).rows;
  return div(mul(rows, count.times), count.per);
}

Value TaskBuilder::viewConstant(ElementsAttr elements) {
  int64_t size = getElementBytes(elements.getType());
  std::vector<uint8_t> bytes;
  auto append = [&](const APInt &bits) {
    for (int64_t byte : llvm::seq(size))
      bytes.push_back(uint8_t(bits.getZExtValue() >> 8 * byte));
  };
  if (isa<FloatType>(elements.getElementType()))
    for (const APFloat &value : elements.getValues<APFloat>())
      append(value.bitcastToAPInt());
  else
    llvm::for_each(elements.getValues<APInt>(), append);

  auto type = MemRefType::get(std::ssize(bytes), getI8Type());
  Attribute contents = DenseElementsAttr::get(
      RankedTensorType::get(type.getShape(), getI8Type()), ArrayRef(bytes));
  auto globals = cast<ModuleOp>(symbols.getOp()).getOps<memref::GlobalOp>();
  auto found = llvm::find_if(globals, [&](memref::GlobalOp global) {
    return global.getInitialValueAttr() == contents;
  });
  OpBuilder detached(getContext());
  StringRef name =
      found != globals.end()
          ? (*found).getSymName()
          : symbols
                .insert(memref::GlobalOp::create(
                    detached, getLoc(), "constant", getStringAttr("private"),
                    type, contents, /*constant=*/true,
                    getI64IntegerAttr(kCacheLineBytes)))
                .getValue();
  return memref::CastOp::create(*this, getBytesType(),
                                memref::GetGlobalOp::create(*this, type, name));
}

Value TaskBuilder::viewOnDevice(Value bytes) {
  return kernels.isa ? bytes : OnDeviceOp::create(*this, pool, bytes);
}

Value TaskBuilder::locatePlanned(Operation *op, size_t position) {
  PlaceAttr place = getPlace(op, position);
  switch (place.getMemory()) {
  case Memory::Workspace: {
    Value origin =
        isa<Dispatchable>(op) ? RowCount::ofWork(op)->origin : nullptr;
    Workspace own = workspaces.lookup_or(origin, workspaces.lookup(nullptr));
    return viewBytes(own.bytes, mul(own.chunks, place.getOffset()));
  }
  case Memory::Scratch:
    return viewBytes(ScratchOp::create(*this, getBytesType()),
                     index(place.getOffset()));
  case Memory::Result:
    return results[place.getOffset()].bytes;
  }
  llvm_unreachable("an unknown memory");
}

Value TaskBuilder::locatePacking(Value packed, KernelOp kernel) {
  auto pack = findOwner(packed).getDefiningOp<PackActivationsOp>();
  SmallVector<KernelOp, 1> packings = kernels.findPackings(pack);
  return locatePlanned(pack, llvm::find_if(packings, [&](KernelOp other) {
                               return kernels.getPlan(other).packsLike(
                                   kernels.getPlan(kernel));
                             }) - packings.begin());
}

Place TaskBuilder::locateResult(OpResult value) {
  Operation *op = value.getOwner();
  if (auto write = dyn_cast<WriteCacheOp>(op))
    return write.getCache() ? Place{locate(write.getCache()).bytes}
                            : Place{locatePlanned(op, 0),
                                    countRows(*RowCount::ofWork(op)), index(0)};
  Value rows = countRows(*RowCount::of(value));
  // The rows of a static tensor are dense, and so it is a view of any other.
  RowShape shape = *RowShape::of(value);
  Value dense = index(shape.width * getElementBytes(value.getType()));
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return {viewOnDevice(viewConstant(cast<ElementsAttr>(constant.getValue()))),
            rows, dense};
  if (isView(op)) {
    Place source = locate(op->getOperand(0));
    bool isScratch = getConstantIntValue(source.stride) == 0;
    return {source.bytes, rows,
            shape.isDynamic() || isScratch ? source.stride : dense};
  }
  PlaceAttr place = getPlace(op, value.getResultNumber());
  Value stride = index(place.getStride());
  if (place.getMemory() == Memory::Result)
    stride = shape.isDynamic() ? results[place.getOffset()].stride : dense;
  return {locatePlanned(op, value.getResultNumber()), rows, stride};
}

Place TaskBuilder::locate(Value value) {
  value = seeThroughDispatch(value);
  return places.contains(value) ? places[value]
                                : locateResult(cast<OpResult>(value));
}

Value TaskBuilder::viewRow(Value tensor, Value row, Value first,
                           int64_t count) {
  Place place = locate(tensor);
  Value start = add(mul(row, place.stride),
                    mul(first, getElementBytes(tensor.getType())));
  return view(place.bytes, start, count,
              cast<ShapedType>(tensor.getType()).getElementType());
}

Value TaskBuilder::viewMatrix(Value tensor) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  Place place = locate(tensor);
  return view(place.bytes, index(0), {kAny, kAny}, getF32Type(),
              {place.rows, div(place.stride, 4)});
}

Value TaskBuilder::viewTensor(const Place &place, Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  std::optional<RowShape> shape = RowShape::of(type);
  Value stride = div(place.stride, getElementBytes(type));
  // Only an image is dynamic in its columns too, and it is dense.
  if (!shape)
    return view(place.bytes, index(0), type.getShape(), type.getElementType(),
                {place.rows, div(stride, type.getDimSize(2))});

  SmallVector<OpFoldResult> sizes, strides(type.getRank());
  for (int64_t size : type.getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? OpFoldResult(place.rows)
                                                : getIndexAttr(size));
  int64_t inner = 1;
  for (int64_t axis = type.getRank(); axis-- > 0;) {
    bool isInRow = !shape->axis || axis > *shape->axis;
    strides[axis] = isInRow ? OpFoldResult(getIndexAttr(inner)) : stride;
    inner *= isInRow ? type.getDimSize(axis) : 1;
  }
  Value flat = view(place.bytes, index(0), ShapedType::kDynamic,
                    type.getElementType(), mul(place.rows, stride));
  return memref::ReinterpretCastOp::create(*this, flat, getIndexAttr(0), sizes,
                                           strides);
}
