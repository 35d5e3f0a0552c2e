//===- WeightType.cpp - Weights between IR and values ---------------------===//

#include "qfuse/Dialect/WeightType.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Builders.h"
#include "qfuse/Support/Limits.h"

using namespace mlir;
using namespace qfuse;
using quant::AnyQuantizedType;

FloatType qfuse::getFloatType(MLIRContext *context, FloatKind kind) {
  Builder builder(context);
  if (kind == FloatKind::F32)
    return builder.getF32Type();
  if (kind == FloatKind::E8M0)
    return builder.getF8E8M0Type();
  if (kind == FloatKind::E4M3)
    return builder.getType<Float8E4M3FNType>();
  return kind == FloatKind::F16 ? builder.getF16Type() : builder.getBF16Type();
}

std::optional<FloatKind> qfuse::getFloatKind(Type type) {
  for (FloatKind kind : {FloatKind::F16, FloatKind::BF16, FloatKind::F32})
    if (type == getFloatType(type.getContext(), kind))
      return kind;
  return std::nullopt;
}

std::optional<FloatKind> qfuse::getScaleKind(Type type) {
  for (FloatKind kind : {FloatKind::E8M0, FloatKind::E4M3})
    if (type == getFloatType(type.getContext(), kind))
      return kind;
  return getFloatKind(type);
}

/// For a type that a verifier has already accepted.
static FloatKind getVerifiedKind(Type type) {
  return getScaleKind(type).value_or(FloatKind::F32);
}

std::string qfuse::spell(const Table &table) {
  return table.isInteger() ? "" : table.name();
}

Table qfuse::getTable(StringRef spelling) {
  return spelling.empty() ? Table() : Table::parse(spelling).value_or(Table());
}

SidesAttr qfuse::getSidesAttr(MLIRContext *context, const Sides &sides) {
  if (sides == Sides())
    return nullptr;
  return SidesAttr::get(context, sides.factor, sides.order, sides.gains,
                        sides.rotation, sides.rank);
}

Sides qfuse::getSides(SidesAttr sides) {
  if (!sides)
    return {};
  return {sides.getFactor(), sides.getOrder(), sides.getGains(),
          sides.getRotation(), sides.getRank()};
}

RankedTensorType qfuse::getWeightType(MLIRContext *context, int64_t n,
                                      int64_t k, const Scheme &scheme) {
  FloatType floats = getFloatType(context, scheme.floats);
  if (scheme.isDense())
    return RankedTensorType::get({n, k}, floats);
  bool isSigned = scheme.offset == OffsetKind::None && scheme.table.isInteger();
  auto codes = AnyQuantizedType::get(
      isSigned ? quant::QuantizationFlags::Signed : 0,
      IntegerType::get(context, scheme.bits), Float32Type::get(context),
      AnyQuantizedType::getDefaultMinimumForInteger(isSigned, scheme.bits),
      AnyQuantizedType::getDefaultMaximumForInteger(isSigned, scheme.bits));
  return RankedTensorType::get(
      {n, k}, codes,
      SchemeAttr::get(context, scheme.group, scheme.offset, floats,
                      spell(scheme.table), getSidesAttr(context, scheme.sides),
                      scheme.levels.span, scheme.levels.bits));
}

RankedTensorType qfuse::getWeightType(MLIRContext *context, int64_t n,
                                      const WeightLayout &layout) {
  RankedTensorType plain = getWeightType(context, n, layout.k, layout.scheme);
  return plain.cloneWithEncoding(LayoutAttr::get(
      context, cast_or_null<SchemeAttr>(plain.getEncoding()),
      layout.planes.empty() ? nullptr
                            : DenseI64ArrayAttr::get(context, layout.planes),
      layout.block, layout.strip, layout.hasBias, layout.fragments));
}

static SchemeAttr findScheme(RankedTensorType type) {
  if (auto layout = dyn_cast_or_null<LayoutAttr>(type.getEncoding()))
    return layout.getScheme();
  return dyn_cast_or_null<SchemeAttr>(type.getEncoding());
}

LogicalResult
qfuse::verifyWeightType(Type type,
                        function_ref<InFlightDiagnostic()> emitError) {
  auto isSize = [](int64_t size) {
    return ShapedType::isDynamic(size) || (size >= 1 && size <= kMaxDimension);
  };
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() != 2 ||
      !llvm::all_of(tensor.getShape(), isSize))
    return emitError() << "expected an N x K weight, got " << type;

  auto codes = dyn_cast<AnyQuantizedType>(tensor.getElementType());
  SchemeAttr scheme = findScheme(tensor);
  if (scheme ? !codes : !getFloatKind(tensor.getElementType()))
    return emitError() << "expected f16, bf16 or f32 values, or !quant.any "
                          "codes with a #qfuse.scheme, got "
                       << type;
  if (codes && codes.getExpressedType() != Float32Type::get(type.getContext()))
    return emitError() << "expected codes that express f32, got " << codes;
  if (codes && codes.isSigned() != (scheme.getOffset() == OffsetKind::None &&
                                    getTable(scheme.getTable()).isInteger()))
    return emitError() << "expected signed codes without an offset, or "
                          "unsigned codes with one or with a table";
  if (tensor.getEncoding() && tensor.isDynamicDim(1))
    return emitError() << "expected a static K";

  WeightLayout layout = getLayout(type);
  if (std::optional<std::string> problem =
          layout.strip != 0 ? layout.findProblem()
                            : layout.scheme.findProblem(layout.k))
    return emitError() << *problem;
  return success();
}

WeightLayout qfuse::getLayout(Type weight) {
  auto tensor = cast<RankedTensorType>(weight);
  WeightLayout result;
  result.k = tensor.getDimSize(1);
  if (SchemeAttr scheme = findScheme(tensor)) {
    auto codes = cast<AnyQuantizedType>(tensor.getElementType());
    result.scheme = {codes.getStorageTypeIntegralWidth(),
                     scheme.getGroup(),
                     scheme.getOffset(),
                     getVerifiedKind(scheme.getScale()),
                     getTable(scheme.getTable()),
                     getSides(scheme.getSides()),
                     {scheme.getSpan(), scheme.getInnerBits()}};
  } else {
    result.scheme.floats = getVerifiedKind(tensor.getElementType());
  }
  if (auto layout = dyn_cast_or_null<LayoutAttr>(tensor.getEncoding())) {
    if (layout.getPlanes())
      llvm::append_range(result.planes, layout.getPlanes().asArrayRef());
    result.block = layout.getBlock();
    result.strip = layout.getStrip();
    result.hasBias = layout.getBias();
    result.fragments = layout.getFragments();
  }
  return result;
}

StoredAttr qfuse::getStoredAttr(MLIRContext *context, const Reading &reading) {
  const Scheme &scheme = reading.scheme;
  return StoredAttr::get(context, scheme.bits, reading.k, reading.groups,
                         scheme.isDense() ? 0 : scheme.group, scheme.offset,
                         getFloatType(context, scheme.floats), reading.bytes,
                         reading.lacks, reading.lacksOrder, spell(scheme.table),
                         reading.isOpen, getSidesAttr(context, scheme.sides),
                         scheme.levels.span, scheme.levels.bits);
}

Reading qfuse::getReading(StoredAttr stored) {
  return {{stored.getBits(),
           stored.getBits() ? stored.getGroup() : kPerChannel,
           stored.getOffset(),
           getVerifiedKind(stored.getType()),
           getTable(stored.getTable()),
           getSides(stored.getSides()),
           {stored.getSpan(), stored.getInnerBits()}},
          stored.getK(),
          stored.getGroups(),
          stored.getBytes(),
          stored.getLacks().str(),
          stored.getLacksOrder().str(),
          stored.getOpen()};
}
