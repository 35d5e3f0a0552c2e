//===- ModelOps.cpp - A checkpoint's rules and layers ---------------------===//

#include "qfuse/Dialect/Ops.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Builders.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Regex.h"

using namespace mlir;
using namespace qfuse;

static constexpr StringLiteral kWeightSuffix = ".weight";

//===----------------------------------------------------------------------===//
// RuleOp
//===----------------------------------------------------------------------===//

std::string RuleOp::describe() {
  std::optional<StringRef> entry = getEntry();
  if (!entry || getName())
    return getOrigin().str();
  return (getOrigin() + " '" + *entry + "'").str();
}

LogicalResult RuleOp::verify() {
  for (std::optional<StringRef> text : {getPattern(), getPrefer()}) // C1
    if (Error error = Regex::compile(text.value_or("")).takeError())
      return emitOpError() << toString(std::move(error));

  auto isWithin = [](IntegerAttr value, int64_t max) {
    return !value || (value.getInt() >= 1 && value.getInt() <= max);
  };
  if (!isWithin(getBitsAttr(), kMaxStoredBits)) // C2
    return emitOpError() << "expected 1 to " << kMaxStoredBits << " bits";
  if (!Table::parse(getTable().value_or("int")))
    return emitOpError() << "expected a known table";
  if ((!isWithin(getGroupAttr(), kMaxDimension) &&
       getGroupAttr().getInt() != kPerChannel) ||
      !isWithin(getGroupPerLevelAttr(), kMaxDimension >> kMaxBits))
    return emitOpError() << "expected a positive group size, or -1";

  bool givesFields = getBits() || getGroup() || getGroupPerLevel() ||
                     getOffset() || getRagged() || getSides();
  if (givesFields && (getAction() == RuleAction::Skip ||
                      getAction() == RuleAction::Keep)) // C3
    return emitOpError() << "cannot give fields when it is a '"
                         << stringifyRuleAction(getAction()) << "'";
  if ((getFloor() || getBase() || getTable()) && !getBits())
    return emitOpError()
           << "needs bits to be a floor or a base, or for a table";
  return success();
}

//===----------------------------------------------------------------------===//
// SensitivityOp
//===----------------------------------------------------------------------===//

SmallVector<NameTemplate> SensitivityOp::getNames() {
  SmallVector<NameTemplate> names;
  for (StringRef text : getLayers().getAsValueRange<StringAttr>())
    if (std::optional<NameTemplate> parsed = NameTemplate::parse(text))
      names.push_back(*parsed);
  return names;
}

LogicalResult SensitivityOp::verify() {
  if (getLayers().empty() || getOptions().empty() ||
      getNames().size() != getLayers().size()) // C1
    return emitOpError() << "expected valid names of layers, and an option";
  return success();
}

//===----------------------------------------------------------------------===//
// ParamOp
//===----------------------------------------------------------------------===//

void ParamOp::build(OpBuilder &builder, OperationState &state,
                    const NameTemplate &names, LayerKind kind,
                    RankedTensorType type, bool bias) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(getSymbolFor(names));
  properties.kind = LayerKindAttr::get(builder.getContext(), kind);
  properties.type = TypeAttr::get(type);
  properties.bias = bias ? builder.getUnitAttr() : nullptr;
}

std::string ParamOp::getSymbolFor(const NameTemplate &names) {
  return names.str() + kWeightSuffix.str();
}

static std::optional<NameTemplate> parseNames(StringRef symbol) {
  symbol.consume_back(kWeightSuffix);
  return NameTemplate::parse(symbol);
}

NameTemplate ParamOp::getNames() {
  return parseNames(getSymName()).value_or(NameTemplate());
}

SmallVector<Reading, 1> ParamOp::getReadings() {
  if (!getStoredAttr())
    return {};
  return llvm::map_to_vector<1>(getStoredAttr().getAsRange<StoredAttr>(),
                                getReading);
}

DenseElementsAttr ParamOp::getValue(StringRef name) {
  DictionaryAttr values = getValuesAttr();
  return values ? values.getAs<DenseElementsAttr>(name) : nullptr;
}

static LogicalResult verifyValues(ParamOp param) {
  WeightLayout layout = getLayout(param.getType());
  Builder builder(param.getContext());
  int64_t n = param.getType().getDimSize(0);
  auto expect = [&](StringRef name, ArrayRef<int64_t> shape, Type element) {
    auto type = RankedTensorType::get(shape, element);
    if (param.getValue(name) && param.getValue(name).getType() == type)
      return true;
    param.emitOpError() << "expected '" << name << "' of type " << type;
    return false;
  };
  if (param.getBias() && !expect("bias", n, builder.getF32Type()))
    return failure();
  if (!param.getValue("codes"))
    return success(expect("floats", {n, layout.k}, builder.getF32Type()));
  if (!layout.scheme.hasComponents())
    return param.emitOpError() << "can hold codes only if it is quantized, "
                                  "to just bytes, scales and offsets";
  int64_t groups = layout.scheme.groupCount(layout.k);
  return success(expect("codes", {n, layout.k}, builder.getI8Type()) &&
                 expect("scales", {n, groups}, builder.getF32Type()) &&
                 expect("offsets", {n, groups}, builder.getF32Type()));
}

LogicalResult ParamOp::verify() {
  if (!parseNames(getSymName())) // C1
    return emitOpError() << "expected a name such as 'experts.{0..3,7}.w'";
  if (failed(verifyWeightType(getType(), [&] { return emitOpError(); })))
    return failure(); // C2, C3
  if (getType().isDynamicDim(0) ||
      (getType().isDynamicDim(1) && getReadings().empty()))
    return emitOpError() << "expected a static shape";
  if (std::optional<RankedTensorType> stored = getExpands();
      stored &&
      (failed(verifyWeightType(*stored, [&] { return emitOpError(); })) ||
       stored->getShape() != getType().getShape())) // C5
    return emitOpError() << "expected to expand a weight of its own shape";
  return getValuesAttr() ? verifyValues(*this) : success(); // C4
}

//===----------------------------------------------------------------------===//
// WeightOp, BiasOp and ComponentsOp
//===----------------------------------------------------------------------===//

template <typename Op>
static FailureOr<ParamOp> findParam(Op op, SymbolTableCollection &symbols) {
  auto param = symbols.lookupNearestSymbolFrom<ParamOp>(op, op.getParamAttr());
  if (!param)
    return op.emitOpError() << op.getParamAttr() << " is not a qfuse.param";
  bool isStack = param.getNames().isStack();
  if (op.getMember() ? !isStack : isStack && isa<BiasOp>(*op)) // C2
    return op.emitOpError()
           << "takes a member exactly if it reads one of a stack";
  return param;
}

LogicalResult WeightOp::verifySymbolUses(SymbolTableCollection &symbols) {
  ParamOp param = findParam(*this, symbols).value_or(nullptr);
  if (param && param.getType() != getType()) // C1
    return emitOpError() << "expected the parameter's type " << param.getType();
  if (!param)
    return failure();
  // The members of a stack are found by their position in this list.
  for (OpOperand &use : getResult().getUses()) {
    auto grouped = dyn_cast<GroupedMatmulOp>(use.getOwner());
    if (grouped && use.getOperandNumber() >= 2 &&
        (getMember() ||
         !llvm::equal(grouped.getNumbersOf(use.getOperandNumber() - 2),
                      param.getNames().numbers)))
      return grouped.emitOpError()
             << "expected whole stacks, with the numbers of their names";
  }
  return success();
}

LogicalResult BiasOp::verifySymbolUses(SymbolTableCollection &symbols) {
  ParamOp param = findParam(*this, symbols).value_or(nullptr);
  if (param && (!param.getBias() ||
                param.getType().getDimSize(0) != getType().getDimSize(0))) // C1
    return emitOpError() << "expected a parameter with a bias of this size";
  return success(param != nullptr);
}

LogicalResult ComponentsOp::verify() {
  RankedTensorType weight = getWeight().getType();
  if (failed(verifyWeightType(weight, [&] { return emitOpError(); })))
    return failure();
  Scheme scheme = getScheme(weight);
  if (!scheme.hasComponents()) // C2
    return emitOpError()
           << "expected a quantized weight of just bytes, scales and offsets";
  SmallVector<int64_t> perGroup = {weight.getDimSize(0),
                                   scheme.groupCount(weight.getDimSize(1))};
  if (getCodes().getType().getShape() != weight.getShape() ||
      getScales().getType().getShape() != ArrayRef(perGroup) ||
      getOffsets().getType() != getScales().getType()) // C1
    return emitOpError() << "expected N x K codes, and " << perGroup.back()
                         << " scales and offsets per row";
  return success();
}

//===----------------------------------------------------------------------===//
// MatmulOp and PackActivationsOp
//===----------------------------------------------------------------------===//

static BlocksAttr findBlocks(Type type) {
  return dyn_cast_or_null<BlocksAttr>(
      cast<RankedTensorType>(type).getEncoding());
}

LogicalResult MatmulOp::verify() {
  auto input = cast<RankedTensorType>(getInput().getType());
  RankedTensorType weight = getWeight().getType();
  if (failed(verifyWeightType(weight, [&] { return emitOpError(); }))) // C1
    return failure();

  BlocksAttr blocks = findBlocks(input);
  if (!blocks && !input.getElementType().isF32())
    return emitOpError() << "expected f32 or packed activations";
  Blocking wanted = getLayout(weight).blocking();
  int64_t k = blocks ? blocks.getK() : input.getDimSize(1);
  if (k != wanted.k) // C2
    return emitOpError() << "expected " << wanted.k << " input features, got "
                         << k;
  if (blocks && (blocks.getGroup() != wanted.group ||
                 blocks.getBlock() != wanted.block)) // C3
    return emitOpError() << "expected activations in groups of " << wanted.group
                         << " and blocks of " << wanted.block;

  if (auto pack = getInput().getDefiningOp<PackActivationsOp>();
      pack &&
      pack.getWeight() !=
          (getScheme(weight).sides.preparesInput() ? getWeight() : nullptr))
    return emitOpError() << "expected activations that are packed for its "
                            "weight exactly if that works on them";
  int64_t n = weight.getDimSize(0);
  if (getType().getShape() != ArrayRef{input.getDimSize(0), n} ||
      (getBias() && getBias().getType().getDimSize(0) != n)) // C4
    return emitOpError() << "expected the input's rows and " << n
                         << " output features";
  return success();
}

Activations PackActivationsOp::getActivations() {
  Type element = getType().getElementType();
  if (element.isF16() || element.isBF16())
    return element.isF16() ? Activations::F16 : Activations::BF16;
  return element.isF32() ? Activations::F32 : Activations::Int8;
}

LogicalResult PackActivationsOp::verify() {
  BlocksAttr blocks = findBlocks(getType());
  auto codes = dyn_cast<quant::AnyQuantizedType>(getType().getElementType());
  bool isInt8 =
      codes && codes.isSigned() && codes.getStorageTypeIntegralWidth() == 8;
  if (!blocks || (!isInt8 && !getFloatKind(getType().getElementType())))
    return emitOpError() << "expected float or int8 values in #qfuse.blocks";
  Blocking cut{blocks.getK(), blocks.getGroup(), blocks.getBlock()};
  int64_t padded = cut.paddedK(kStepSize);
  if (!isInt8 && getType().getDimSize(1) == cut.paddedK(cut.block))
    padded = cut.paddedK(cut.block);
  ArrayRef<int64_t> shape = getInput().getType().getShape();
  if (blocks.getK() != shape[1] ||
      getType().getShape() != ArrayRef{shape[0], padded}) // C1
    return emitOpError() << "expected the input's rows and K, padded to "
                         << padded;
  return success();
}
