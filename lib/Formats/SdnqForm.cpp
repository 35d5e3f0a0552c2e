//===- SdnqForm.cpp - What the shapes of SDNQ's tensors say ---------------===//

#include "qfuse/Formats/Sdnq.h"

using namespace qfuse;
using sdnq::Form;
using sdnq::Packing;

/// Whether `weight` keeps its own shape, with one code in each element.
static bool isLogical(const Tensor &weight) {
  constexpr int64_t kMostWords = 15;
  bool packs = weight.dtype == "U8" || weight.dtype == "I16";
  return weight.shape.size() > 2 ||
         (weight.shape.size() == 2 && (!packs || weight.shape[1] > kMostWords));
}

static Error classifyPerTensor(Form &form, const Tensor *bias) {
  const Tensor &weight = form.weight;
  form.kind = Form::ByTensor;
  form.levels = form.scale.shape[0];
  if (isLogical(weight)) {
    form.n = weight.shape[0];
    if (weight.shape.size() > 2)
      form.shape = weight.shape;
  } else if (form.scale.shape.size() > 2) {
    return form.scale.reject("is the one scale of a convolution whose packed "
                             "codes do not tell its shape");
  } else if (bias && bias->shape.size() == 1) {
    form.n = bias->shape[0];
  } else if (form.up) {
    form.n = *llvm::max_element(form.up->shape);
  }
  return Error::success();
}

static Error classify(Form &form, const Tensor *bias) {
  ArrayRef<int64_t> shape = form.scale.shape;
  size_t rank = shape.size();
  QFUSE_TRY(form.scale.expectRank(std::clamp<size_t>(rank, 1, 6)));
  if (rank == 1 || llvm::product_of(shape) == 1)
    return classifyPerTensor(form, bias);

  const Tensor &weight = form.weight;
  bool isTransposed = rank == 2 ? weight.shape.size() == 2 &&
                                      weight.shape[1] == shape[1] &&
                                      (form.zero || weight.dtype != "U8")
                                : shape[1] > 1 && (rank > 3 || shape[2] > 1);
  form.n = shape[0];
  if (shape[0] == 1 && isTransposed) {
    form.kind = Form::Transposed;
    form.n = llvm::product_of(shape);
    if (rank > 2) {
      form.shape = Shape(shape);
      form.shape[0] = kRestOfK;
    }
  } else if (rank == 2 || (rank == 3 && shape[1] > 1)) {
    form.groups = rank == 2 ? 1 : shape[1];
    form.levels = shape.back();
  } else if (shape[1] == 1 || shape[2] == 1) {
    form.groups = shape[1];
    ArrayRef<int64_t> taps = shape.drop_front(form.groups == 1 ? 2 : 3);
    form.taps = llvm::product_of(taps);
    form.shape = {form.n, kRestOfK};
    llvm::append_range(form.shape, taps);
  } else {
    return form.scale.reject("has shape " + printShape(shape) +
                             ", and qfuse does not support the codebooks of "
                             "convolutions");
  }
  return Error::success();
}

Expected<Form> Form::of(const Checkpoint &checkpoint, StringRef layer) {
  Form form;
  QFUSE_ASSIGN(form.weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(form.scale, checkpoint.get(layer, "scale"));
  if (checkpoint.has(layer, "zero_point")) {
    QFUSE_ASSIGN(Tensor zero, checkpoint.get(layer, "zero_point"));
    QFUSE_TRY(zero.expectDtype({form.scale.dtype}));
    QFUSE_TRY(zero.expectShape(form.scale.shape,
                               "to match '" + form.scale.name + "'"));
    QFUSE_TRY(form.weight.expectDtype({"U8", "I64", "I16", "U16", "U32"}));
    form.zero = zero;
  }
  if (checkpoint.has(layer, "svd_up") || checkpoint.has(layer, "svd_down")) {
    QFUSE_ASSIGN(Tensor up, checkpoint.get(layer, "svd_up"));
    QFUSE_ASSIGN(Tensor down, checkpoint.get(layer, "svd_down"));
    for (const Tensor *factor : {&up, &down}) {
      QFUSE_TRY(factor->expectFloat().takeError());
      QFUSE_TRY(factor->expectRank(2));
    }
    form.up = up;
    form.down = down;
  }
  QFUSE_TRY(classify(form, checkpoint.find(getTensorName(layer, "bias"))));
  // A transposed convolution's matrix is the transpose of their product.
  if (form.kind == Transposed && !form.shape.empty())
    std::swap(form.up, form.down);
  return form;
}

std::optional<bool> Form::areFactorsTransposed(int64_t k) const {
  if (!up || !down)
    return std::nullopt;
  bool isPlain = up->shape[0] == n && down->shape == Shape{up->shape[1], k};
  bool isTransposed =
      up->shape[1] == n && down->shape == Shape{k, up->shape[0]};
  return isPlain != isTransposed ? std::optional(isTransposed) : std::nullopt;
}

/// How many codes the weight holds if they have `bits`; 0 if it cannot.
static int64_t countCodes(const Form &form, int64_t bits) {
  const Tensor &weight = form.weight;
  const Shape &shape = weight.shape;
  if (bits % 8 == 0) {
    bool fits =
        form.kind == Form::ByTensor ? isLogical(weight) : shape.size() >= 2;
    if (form.kind == Form::ByRow)
      fits = shape.size() == form.scale.shape.size() && shape[0] == form.n &&
             (form.groups == 1 || shape[1] == form.groups);
    return fits && tensorBytes(weight.dtype, 1) == bits / 8
               ? weight.bytes * 8 / bits
               : 0;
  }
  // At 1 bit torch widens each byte to an I64.
  bool hasWords = weight.dtype == (bits > 8 ? "I16" : "U8") ||
                  (bits == 1 && weight.dtype == "I64");
  Packing packing = Packing::of(bits);
  bool isRuns = packing.words == 1
                    ? shape.size() == 1
                    : shape.size() == 2 && shape[1] == packing.words;
  return hasWords && isRuns ? shape[0] * packing.codes : 0;
}

/// What all readings of a layer have in common.
static Expected<Reading> startReading(const Form &form) {
  Reading reading{.groups = form.groups * form.taps,
                  .bytes = form.weight.bytes + form.scale.bytes};
  for (const std::optional<Tensor> &part : {form.zero, form.up, form.down})
    reading.bytes += part ? part->bytes : 0;
  StringRef dtype = form.weight.dtype;
  Scheme &scheme = reading.scheme;
  QFUSE_ASSIGN(scheme.floats, form.scale.expectFloat());
  scheme.offset = form.zero ? OffsetKind::Bias : OffsetKind::None;
  scheme.table = tableOfDtype(dtype).value_or(Table());
  scheme.sides.order = form.taps > 1;
  if (scheme.table.isInteger())
    QFUSE_TRY(form.weight.expectDtype(
        {"U8", "I8", "I64", "I16", "U16", "I32", "U32"}));
  if (form.levels > 1) {
    QFUSE_TRY(form.weight.expectDtype({"U8", "I64"}));
    scheme.table = {Table::Codebook};
    scheme.floats = FloatKind::F32;
    return reading;
  }
  reading.isOpen = llvm::is_contained({"U8", "I64", "I16", "U16"}, dtype);
  if (!form.zero && (reading.isOpen || dtype == "U32"))
    reading.lacks = "zero_point";
  return reading;
}

Expected<StoredLayer> Form::describe() const {
  QFUSE_ASSIGN(Reading reading, startReading(*this));
  StoredLayer stored{n, {}, weight, shape};
  int64_t rows = std::max<int64_t>(n, 1);
  for (int64_t bits = 1; bits <= kMaxStoredBits; bits += bits < 16 ? 1 : 16) {
    int64_t codes = countCodes(*this, bits);
    reading.k = codes / rows;
    if (codes == 0 || codes % (rows * reading.groups) != 0 ||
        (levels > 1 && levels != int64_t(1) << bits) ||
        (n != 0 && std::max(n, reading.k) > kMaxDimension))
      continue;
    reading.scheme.bits = bits;
    reading.scheme.group =
        reading.groups == 1 ? kPerChannel : reading.k / reading.groups;
    stored.readings.push_back(reading);
  }
  if (stored.readings.empty())
    return weight.reject(formatv("has shape {0}, which is not {1} rows of {2} "
                                 "equal groups at any width, as '{3}' implies",
                                 printShape(weight.shape), rows, reading.groups,
                                 scale.name));
  if (!up || !down)
    return stored;

  llvm::erase_if(stored.readings,
                 [&](const Reading &r) { return !areFactorsTransposed(r.k); });
  for (Reading &each : stored.readings)
    each.scheme.sides.rank =
        up->shape[areFactorsTransposed(each.k) == true ? 0 : 1];
  if (stored.readings.empty())
    return up->reject(formatv("has shape {0} and '{1}' {2}, which are not in "
                              "just one way the factors of '{3}'",
                              printShape(up->shape), down->name,
                              printShape(down->shape), weight.name));
  return stored;
}
