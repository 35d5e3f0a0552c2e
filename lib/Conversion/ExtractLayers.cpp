//===- ExtractLayers.cpp - Constant matrices as layers --------------------===//

#include "qfuse/Conversion/Constants.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "qfuse/Dialect/Formula.h"
#include "qfuse/Transforms/Fuse/Matmuls.h"

using namespace mlir;
using namespace qfuse;

namespace {

/// A constant that a product takes as its weight.
struct Matrix {
  /// Floats, or with `quantized` perhaps its stored integers.
  Value constant;
  RankedTensorType quantized = nullptr;
  /// Whether `constant` is K x N rather than N x K.
  bool isTransposed = false;
};

/// input[..., k] times a matrix, added to init[..., n].
struct Product {
  Value input, init;
  Matrix matrix;
};

} // namespace

/// Steps from an op that only copies to its input, and keeps `axes` up to date:
/// for each axis of the value, the loop that indexes it.
static bool seeThroughCopy(Value &value, SmallVectorImpl<AffineExpr> &axes) {
  if (auto extend = value.getDefiningOp<arith::ExtFOp>()) {
    value = extend.getIn();
    return true;
  }
  auto copy = value.getDefiningOp<linalg::LinalgOp>();
  if (!copy || copy.getNumDpsInputs() != 1 || copy.getNumDpsInits() != 1 ||
      copy.getNumReductionLoops() != 0 ||
      copy.getBlock()->getTerminator()->getOperand(0) !=
          copy.getBlock()->getArgument(0))
    return false;
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  if (!maps[1].isPermutation() || !maps[0].isProjectedPermutation())
    return false;
  value = copy.getDpsInputs().front();
  axes = llvm::map_to_vector(
      maps[0].compose(inversePermutation(maps[1])).getResults(),
      [&](AffineExpr axis) { return axis.replaceDims(axes); });
  return true;
}

static std::optional<Matrix> matchMatrix(Value value, AffineMap map,
                                         AffineExpr n, AffineExpr k) {
  SmallVector<AffineExpr> axes(map.getResults());
  while (seeThroughCopy(value, axes))
    ;
  if (ArrayRef(axes) != ArrayRef{n, k} && ArrayRef(axes) != ArrayRef{k, n})
    return std::nullopt;
  Matrix matrix{value, nullptr, axes.front() == k};
  if (auto expand = value.getDefiningOp<quant::DequantizeCastOp>()) {
    Operation *source = expand.getInput().getDefiningOp();
    if (!isa_and_present<quant::StorageCastOp, quant::QuantizeCastOp>(source) ||
        !Tiling::of(expand.getInput().getType()))
      return std::nullopt;
    matrix.quantized = cast<RankedTensorType>(expand.getInput().getType());
    matrix.constant = source->getOperand(0);
  }
  DenseElementsAttr elements = findElements(matrix.constant);
  return elements && !elements.empty() ? std::optional(matrix) : std::nullopt;
}

static std::optional<Product> matchProduct(linalg::LinalgOp op) {
  auto isF32 = [](Type type) { return getElementTypeOrSelf(type).isF32(); };
  if (!op.hasPureTensorSemantics() || op.getNumDpsInputs() != 2 ||
      op.getNumDpsInits() != 1 || op.getNumReductionLoops() != 1 ||
      !llvm::all_of(op->getOperandTypes(), isF32) ||
      !linalg::detail::isContractionBody(*op.getBlock(),
                                         [](Operation *times, Operation *plus) {
                                           return isa<arith::MulFOp>(times) &&
                                                  isa<arith::AddFOp>(plus);
                                         }) ||
      op.getBlock()->getOperations().size() != 3)
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  ArrayRef<AffineExpr> written = maps[2].getResults();
  for (unsigned side : {0, 1}) {
    ArrayRef<AffineExpr> read = maps[side].getResults();
    if (written.empty() || read.empty() ||
        written.size() + 1 != op.getNumLoops() ||
        !maps[2].isProjectedPermutation() ||
        !maps[side].isProjectedPermutation() ||
        read.drop_back() != written.drop_back() ||
        read.back() == written.back())
      continue;
    if (std::optional<Matrix> matrix =
            matchMatrix(op.getDpsInputs()[1 - side], maps[1 - side],
                        written.back(), read.back()))
      return Product{op.getDpsInputs()[side], op.getDpsInits()[0], *matrix};
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static float toFloat(APFloat value) {
  bool isInexact = false;
  value.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven,
                &isInexact);
  return value.convertToFloat();
}

/// The elements, which `convert` is given with their indices, in N x K order.
template <typename Stored, typename Convert>
static auto readRows(const Matrix &matrix, Convert convert) {
  DenseElementsAttr elements = findElements(matrix.constant);
  int64_t height = elements.getType().getDimSize(0),
          width = widthOf(matrix.constant);
  auto next = elements.value_begin<Stored>();
  std::vector<decltype(convert(*next, {0, 0}))> result(height * width);
  for (int64_t row : llvm::seq(height))
    for (int64_t column : llvm::seq(width))
      result[matrix.isTransposed ? column * height + row
                                 : row * width + column] =
          convert(*next++, {row, column});
  return result;
}

/// Fills in the scheme, and gives the `codes`, `scales` and `offsets`.
static NamedAttrList readQuantized(const Matrix &matrix, int64_t n, int64_t k,
                                   Scheme &scheme) {
  auto type = cast<quant::QuantizedType>(matrix.quantized.getElementType());
  Tiling tiling = *Tiling::of(matrix.quantized);
  int64_t group = tiling.lengths[!matrix.isTransposed];
  scheme = {type.getStorageTypeIntegralWidth(),
            group == k ? kPerChannel : group};
  int64_t rebase = type.isSigned() ? scheme.symmetricZero() : 0;

  auto rebaseCode = [&](const APInt &code, ArrayRef<int64_t>) {
    return uint8_t(type.isSigned() ? code.getSExtValue() + rebase
                                   : code.getZExtValue());
  };
  auto round = [&](const APFloat &value, ArrayRef<int64_t> at) {
    int64_t tile = tiling.locate(at);
    float code = std::rint(toFloat(value) / float(tiling.scales[tile])) +
                 float(tiling.zeros[tile]);
    return uint8_t(std::fmin(std::fmax(code, float(type.getStorageTypeMin())),
                             float(type.getStorageTypeMax())) +
                   float(rebase));
  };
  std::vector<uint8_t> codes =
      isa<FloatType>(getElementTypeOrSelf(matrix.constant))
          ? readRows<APFloat>(matrix, round)
          : readRows<APInt>(matrix, rebaseCode);
  std::vector<float> scales, zeros;
  for (int64_t channel : llvm::seq(n)) {
    for (int64_t feature = 0; feature < k; feature += group) {
      int64_t tile = matrix.isTransposed ? tiling.locate({feature, channel})
                                         : tiling.locate({channel, feature});
      scales.push_back(float(tiling.scales[tile]));
      zeros.push_back(float(tiling.zeros[tile] + rebase));
    }
  }
  if (llvm::count(zeros, float(scheme.symmetricZero())) != std::ssize(zeros))
    scheme.offset = OffsetKind::Zero;

  Builder b(type.getContext());
  auto perGroup = RankedTensorType::get({n, k / group}, b.getF32Type());
  return NamedAttrList(ArrayRef<NamedAttribute>{
      {"codes",
       DenseElementsAttr::get(RankedTensorType::get({n, k}, b.getI8Type()),
                              ArrayRef(codes))},
      {"scales", DenseElementsAttr::get(perGroup, ArrayRef(scales))},
      {"offsets", DenseElementsAttr::get(perGroup, ArrayRef(zeros))}});
}

/// A resource's own name, or else the function's; with a number if that is
/// taken.
static std::string chooseName(const Matrix &matrix, Operation *op,
                              SymbolTable &symbols) {
  StringRef stem = findResourceName(matrix.constant);
  if (stem.empty())
    stem = op->getParentOfType<func::FuncOp>().getName();
  stem.consume_back(".weight");
  std::string name = stem.str();
  for (int number = 1;
       symbols.lookup(ParamOp::getSymbolFor(NameTemplate::single(name)));
       ++number)
    name = formatv("{0}.{1}", stem, number);
  return name;
}

static ParamOp buildParam(const Matrix &matrix, DenseElementsAttr bias,
                          Operation *op, SymbolTable &symbols) {
  ArrayRef<int64_t> shape =
      cast<ShapedType>(matrix.constant.getType()).getShape();
  int64_t n = shape[matrix.isTransposed], k = shape[!matrix.isTransposed];
  ImplicitLocOpBuilder b(op->getLoc(), op->getContext());
  auto type = RankedTensorType::get({n, k}, b.getF32Type());
  NamedAttrList values;
  if (matrix.quantized) {
    Scheme scheme;
    values = readQuantized(matrix, n, k, scheme);
    type = getWeightType(b.getContext(), n, k, scheme);
  } else {
    std::vector<float> floats =
        readRows<APFloat>(matrix, [](const APFloat &value, ArrayRef<int64_t>) {
          return toFloat(value);
        });
    values.set("floats", DenseElementsAttr::get(type, ArrayRef(floats)));
  }
  if (bias)
    values.set("bias", bias);
  auto param =
      ParamOp::create(b, NameTemplate::single(chooseName(matrix, op, symbols)),
                      LayerKind::Linear, type, bool(bias));
  param.setValuesAttr(values.getDictionary(b.getContext()));
  if (matrix.quantized)
    param.setReason("a constant in the IR");
  func::FuncOp layer = buildLayer(b, param);
  Block::iterator place = op->getParentOfType<func::FuncOp>()->getIterator();
  symbols.insert(param, place);
  symbols.insert(layer, place);
  return param;
}

//===----------------------------------------------------------------------===//
// The product
//===----------------------------------------------------------------------===//

/// The constant that `value` repeats in each row, where `map` reads `value` and
/// `n` is the loop of the columns.
static DenseElementsAttr matchBias(Value value, AffineMap map, AffineExpr n) {
  SmallVector<AffineExpr> axes(map.getResults());
  while (!value.getDefiningOp<arith::ExtFOp>() && seeThroughCopy(value, axes))
    ;
  return ArrayRef(axes) == ArrayRef(n) ? findElements(value) : nullptr;
}

/// If the product's only user adds a bias to it, that bias.
static DenseElementsAttr matchAddedBias(Value product) {
  Operation *user = product.hasOneUse() ? *product.user_begin() : nullptr;
  if (!user || user->getResultTypes() != TypeRange(product.getType()))
    return nullptr;
  unsigned own = product.use_begin()->getOperandNumber();
  SmallVector<AffineMap> maps(
      3,
      AffineMap::getMultiDimIdentityMap(
          cast<ShapedType>(product.getType()).getRank(), product.getContext()));
  if (auto formula = dyn_cast<linalg::LinalgOp>(user)) {
    Block &body = *formula.getBlock();
    auto add =
        body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
    if (user->getNumOperands() != 3 || own == 2 || !add ||
        !std::ranges::is_permutation(
            SmallVector<Value>(add.getOperands()),
            SmallVector<Value>{body.getArgument(0), body.getArgument(1)}))
      return nullptr;
    maps = formula.getIndexingMapsArray();
  } else if (!isa<arith::AddFOp>(user)) {
    return nullptr;
  }
  if (!maps[2].isIdentity() || maps[own] != maps[2])
    return nullptr;
  return matchBias(user->getOperand(1 - own), maps[1 - own],
                   maps[2].getResults().back());
}

static Value multiply(ImplicitLocOpBuilder &b, ParamOp param,
                      const Product &product) {
  auto type = cast<RankedTensorType>(product.init.getType());
  auto inputType = cast<RankedTensorType>(product.input.getType());
  int64_t k = widthOf(product.input), n = widthOf(product.init);
  int64_t rows = inputType.hasStaticShape() ? inputType.getNumElements() / k
                                            : ShapedType::kDynamic;
  Value input = buildReshape(b, product.input, {rows, k});
  Value weight = WeightOp::create(b, param.getType(), param.getSymName(),
                                  /*member=*/nullptr);
  Value bias;
  if (param.getBias())
    bias = BiasOp::create(b, type.clone({n}), param.getSymName(),
                          /*member=*/nullptr);
  Value result =
      MatmulOp::create(b, type.clone({rows, n}), input, weight, bias);
  return buildReshape(b, result, type.getShape());
}

LogicalResult qfuse::extractLayer(linalg::LinalgOp op, SymbolTable &symbols,
                                  llvm::DenseMap<Attribute, ParamOp> &layers) {
  std::optional<Product> product = matchProduct(op);
  if (!product || !RowCount::of(product->input) ||
      cast<ShapedType>(product->input.getType()).getShape().drop_back() !=
          cast<ShapedType>(product->init.getType()).getShape().drop_back() ||
      std::min(widthOf(product->input), widthOf(product->init)) < 1)
    return success();
  const Matrix &matrix = product->matrix;
  if (matrix.quantized) {
    auto type = cast<quant::QuantizedType>(matrix.quantized.getElementType());
    if (!isa<IntegerType>(type.getStorageType()) ||
        type.getStorageTypeIntegralWidth() > kMaxBits)
      return emitError(op.getLoc())
             << "the weight must have integer codes of 1 to " << kMaxBits
             << " bits";
  }

  Operation *last = op;
  AffineMap written = op.getIndexingMapsArray().back();
  DenseElementsAttr bias =
      matchBias(product->init, written, written.getResults().back());
  bool addsInit = !bias && !isZeros(product->init);
  if (!bias && !addsInit) {
    bias = matchAddedBias(op->getResult(0));
    last = bias ? *op->user_begin() : last;
  }

  ImplicitLocOpBuilder b(op.getLoc(), last);
  ParamOp &layer = layers[b.getArrayAttr(
      {matrix.constant.getDefiningOp<arith::ConstantOp>().getValue(),
       matrix.quantized ? Attribute(TypeAttr::get(matrix.quantized))
                        : b.getUnitAttr(),
       b.getBoolAttr(matrix.isTransposed),
       bias ? Attribute(bias) : b.getUnitAttr()})];
  if (!layer)
    layer = buildParam(matrix, bias, op, symbols);
  Value result = multiply(b, layer, *product);
  if (addsInit)
    result = arith::AddFOp::create(b, result, product->init);
  last->replaceAllUsesWith(ValueRange(result));
  return success();
}
