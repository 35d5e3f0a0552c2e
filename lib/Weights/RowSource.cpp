//===- RowSource.cpp - Where weights come from ----------------------------===//

#include "qfuse/Weights/RowSource.h"

#include "qfuse/Weights/Rounding.h"

#include <cmath>

using namespace qfuse;

static constexpr StringLiteral kNotFinite = "holds a NaN or an infinity";

bool qfuse::isStored(const Layer &layer) {
  ParamOp param = layer.param;
  return param.getCodec() || param.getValuesAttr();
}

const Codec *qfuse::findRoundingCodec(mlir::Operation *module) {
  mlir::StringAttr name =
      getDialect(module).getRoundingAttrHelper().getAttr(module);
  return name ? findCodec(name) : nullptr;
}

RoundingMethod qfuse::getRoundingMethod(mlir::Operation *module) {
  mlir::StringAttr method =
      getDialect(module).getRoundingMethodAttrHelper().getAttr(module);
  return symbolizeRoundingMethod(method ? method.getValue() : "")
      .value_or(RoundingMethod::Search);
}

template <typename T>
static std::vector<T> sliceRows(mlir::DenseElementsAttr values, int64_t first,
                                int64_t count) {
  if (!values)
    return {};
  int64_t perRow = values.size() / values.getType().getDimSize(0);
  auto begin = values.value_begin<T>() + first * perRow;
  return {begin, begin + count * perRow};
}

/// The IR may have been edited, and the files replaced, since they were read.
static Expected<Tensor> checkTensors(const Codec &codec,
                                     const RowRequest &request) {
  QFUSE_ASSIGN(StoredLayer stored,
               codec.describe(request.checkpoint, request.layer));
  if (stored.n == 0)
    assumeShape(stored.n = request.n, request.k, stored.readings);
  const Scheme &wanted = request.scheme;
  auto fits = [&](const Reading &reading) {
    const Scheme &found = reading.scheme;
    Sides sides = found.sides;
    sides.rotation = wanted.sides.rotation;
    return reading.k == request.k && found.bits == wanted.bits &&
           reading.groups == wanted.groupCount(request.k) &&
           (codec.hasShortGroups ||
            found.groupSize(request.k) == wanted.groupSize(request.k)) &&
           found.floats == wanted.floats && found.levels == wanted.levels &&
           sides == wanted.sides &&
           (found.table == wanted.table ||
            (reading.isOpen && wanted.scalesPerGroup() == 1)) &&
           (found.offset == wanted.offset ||
            (found.offset == OffsetKind::Zero &&
             wanted.offset == OffsetKind::None));
  };
  if (stored.n == request.n && llvm::any_of(stored.readings, fits))
    return stored.weight;
  return stored.weight.reject(formatv("is not {0} x {1} as planned ({2})",
                                      request.n, request.k, wanted.str()));
}

/// Kernels take a float's bits as they come, and would make numbers of these.
static Error checkCodes(const Table &table, ArrayRef<uint8_t> codes,
                        const Tensor &weight) {
  if (table.specials == Table::None)
    return Error::success();
  std::array<bool, 256> isUsed = {};
  for (uint8_t code : codes)
    isUsed[code] = true;
  for (auto [code, used] : llvm::enumerate(isUsed))
    if (used && std::isnan(table.valueOf(code)))
      return weight.reject(kNotFinite);
  return Error::success();
}

static bool areFinite(ArrayRef<float> values) {
  return llvm::all_of(values, [](float value) { return std::isfinite(value); });
}

Expected<std::vector<float>> qfuse::readFiniteFloats(const Tensor &tensor) {
  QFUSE_ASSIGN(std::vector<float> values,
               tensor.readFloats(0, llvm::product_of(tensor.shape)));
  if (!areFinite(values))
    return tensor.reject(kNotFinite);
  return values;
}

static Error checkFloats(const Rows &rows, const Tensor &weight) {
  if (!areFinite(rows.values))
    return weight.reject(kNotFinite);
  for (const std::vector<float> *values :
       {&rows.scales, &rows.offsets, &rows.outerScales, &rows.outerOffsets,
        &rows.up, &rows.down, &rows.gains})
    if (!areFinite(*values))
      return weight.reject(
          "has a NaN or an infinity among its scales, offsets or sides");
  return Error::success();
}

/// From the IR itself. Floats are rounded if rules have quantized their layer.
static Expected<Rows> readValues(const Layer &layer, const Codec *rounding,
                                 int64_t first, int64_t count) {
  ParamOp param = layer.param;
  auto slice = [&](StringRef name) {
    return sliceRows<float>(param.getValue(name), first, count);
  };
  Rows rows{.count = count};
  rows.codes = sliceRows<uint8_t>(param.getValue("codes"), first, count);
  rows.values = slice("floats");
  rows.scales = slice("scales");
  rows.offsets = slice("offsets");
  rows.bias = slice("bias");
  const Scheme &scheme = layer.scheme();
  if (!areFinite(rows.values) || !areFinite(rows.scales))
    return fail("'{0}' {1}", layer.names[0], kNotFinite);
  if (rows.values.empty() || scheme.isDense())
    return rows;
  if (!scheme.table.isInteger() || scheme.sides != Sides())
    return fail(
        "'{0}' would be {1}, but qfuse rounds floats only to plain integers",
        layer.names[0], scheme.str());
  if (Error error =
          roundRows(rounding ? *rounding : kDenseCodec, scheme, layer.layout.k,
                    rows, getRoundingMethod(param->getParentOp())))
    return fail("'{0}' {1}", layer.names[0], toString(std::move(error)));
  return rows;
}

static Error readAndRound(const Codec &floats, const Codec &target,
                          RoundingMethod method, const RowRequest &request,
                          Rows &rows) {
  QFUSE_ASSIGN(Tensor weight,
               request.checkpoint.get(request.layer, floats.parts.front()));
  QFUSE_TRY(weight.expectFloat().takeError());
  QFUSE_TRY(weight.expectShape(&floats == &kTransposedCodec ||
                                       &floats == &kBareTransposedCodec
                                   ? Shape{request.k, request.n}
                                   : Shape{request.n, request.k},
                               "as planned"));
  QFUSE_TRY(floats.read(request, rows));
  if (Error error = roundRows(target, request.scheme, request.k, rows, method))
    return weight.reject(toString(std::move(error)));
  return Error::success();
}

ArraySource qfuse::readStoredArrays(const Checkpoint *checkpoint,
                                    std::vector<Array> arrays) {
  return [checkpoint, arrays = std::move(arrays)](
             const Array &wanted) -> Expected<std::vector<float>> {
    auto array = std::ranges::find(arrays, wanted.name, &Array::name);
    if (array != arrays.end() && array->values && array->size == wanted.size)
      return std::vector<float>(array->values.value_begin<float>(),
                                array->values.value_end<float>());
    if (!checkpoint)
      return fail("nothing gives the values of '{0}'", wanted.name);
    QFUSE_ASSIGN(Tensor tensor, checkpoint->get(wanted.name, ""));
    if (array == arrays.end())
      return tensor.reject(
          "is wanted, but is no part of this input's forward pass");
    QFUSE_TRY(tensor.expectFloat().takeError());
    if (llvm::product_of(tensor.shape) != wanted.size)
      QFUSE_TRY(tensor.expectShape(wanted.size, "as planned"));
    QFUSE_ASSIGN(std::vector<float> values, readFiniteFloats(tensor));
    if (array->isLessOne)
      for (float &value : values)
        value += 1;
    return values;
  };
}

RowSource qfuse::readStoredRows(const Checkpoint *checkpoint, Log &log) {
  return [checkpoint, &log](const Layer &layer, size_t member, int64_t first,
                            int64_t count) -> Expected<Rows> {
    ParamOp param = layer.param;
    const Codec *target = findRoundingCodec(param->getParentOp());
    if (param.getValuesAttr())
      return readValues(layer, target, first, count);
    std::string name = layer.names[member];
    const Codec *codec = findCodec(param.getCodec().value_or(""));
    if (!checkpoint || !codec)
      return fail("'{0}' has no stored weights", name);

    std::optional<mlir::RankedTensorType> wide = param.getExpands();
    RowRequest request{*checkpoint,
                       name,
                       wide ? getScheme(*wide) : layer.scheme(),
                       param.getType().getDimSize(0),
                       layer.layout.k,
                       first,
                       count,
                       log};
    Rows rows{.count = count};
    if (target &&
        llvm::is_contained({&kDenseCodec, &kTransposedCodec, &kBareCodec,
                            &kBareTransposedCodec},
                           codec) &&
        !layer.scheme().isDense()) {
      QFUSE_TRY(readAndRound(*codec, *target,
                             getRoundingMethod(param->getParentOp()), request,
                             rows));
    } else {
      QFUSE_ASSIGN(Tensor weight, checkTensors(*codec, request));
      QFUSE_TRY(codec->read(request, rows));
      QFUSE_TRY(checkCodes(request.scheme.table, rows.codes, weight));
      QFUSE_TRY(checkFloats(rows, weight));
    }
    // The packer takes dense f32 rows for codes too wide.
    if (wide)
      rows = {.count = rows.count,
              .values = dequantizeRows(request.scheme, request.k, rows)};
    if (param.getBias()) {
      QFUSE_ASSIGN(rows.bias, readFloatRows(request, codec->biasPart, 1));
      if (!areFinite(rows.bias))
        return cantFail(checkpoint->get(name, codec->biasPart))
            .reject(kNotFinite);
    }
    return rows;
  };
}

RowSource qfuse::readHeadsThrough(RowSource source) {
  return [source = std::move(source)](const Layer &layer, size_t member,
                                      int64_t first,
                                      int64_t count) -> Expected<Rows> {
    ParamOp param = layer.param;
    HeadsAttr heads = param.getHeadsAttr();
    if (!heads)
      return source(layer, member, first, count);
    auto of = mlir::SymbolTable::lookupNearestSymbolFrom<ParamOp>(
        param, heads.getOf());
    if (!of || !layer.names.isStack())
      return fail("'{0}' is no stack of another layer's rows",
                  layer.names.str());
    Layer whole = Layer::of(of);
    bool isTransposed = heads.getTransposed();
    int64_t start =
        heads.getFirst() + layer.names.numbers[member] * heads.getPeriod();
    int64_t rows = isTransposed ? layer.layout.k : layer.n;
    if (start < 0 || start + rows > whole.n ||
        whole.layout.k != (isTransposed ? layer.n : layer.layout.k) ||
        (isTransposed ? !layer.scheme().isDense()
                      : layer.scheme() != whole.scheme()))
      return fail("'{0}' does not fit the rows of '{1}'", layer.names[member],
                  whole.names.str());
    if (!isTransposed)
      return source(whole, 0, start + first, count);
    QFUSE_ASSIGN(Rows stored, source(whole, 0, start, rows));
    std::vector<float> all = dequantizeRows(whole.scheme(), layer.n, stored);
    Rows result{.count = count};
    for (int64_t row : llvm::seq(first, first + count))
      for (int64_t column : llvm::seq(rows))
        result.values.push_back(all[column * layer.n + row]);
    return result;
  };
}

Error qfuse::forEachBatch(const RowSource &source, const Layer &layer,
                          size_t member,
                          function_ref<Error(const Rows &)> body) {
  constexpr int64_t kBatchWeights = 4 << 20, kWidestStrip = 64;
  int64_t batch = roundUp(ceilDiv(kBatchWeights, layer.layout.k), kWidestStrip);
  for (int64_t first = 0; first < layer.n; first += batch) {
    QFUSE_ASSIGN(Rows rows, source(layer, member, first,
                                   std::min(batch, layer.n - first)));
    QFUSE_TRY(body(rows));
  }
  return Error::success();
}
