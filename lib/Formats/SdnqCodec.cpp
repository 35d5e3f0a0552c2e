//===- SdnqCodec.cpp - SDNQ's tensors -------------------------------------===//
//
//     W = (T[code] * scale + zero_point + svd_up * svd_down) * Hadamard
//
// Despite its name `zero_point` is a float that is added. Signed types have
// none, and packed integers store code + 2^(bits - 1), as we do. With a
// codebook, `scale` holds each group's values.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Sdnq.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;
using sdnq::Form;
using sdnq::Packing;

static Expected<StoredLayer> describeSdnq(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Form form, Form::of(checkpoint, layer));
  return form.describe();
}

/// Elements `first` to `first + count` of the flattened weight.
template <typename Word>
static Expected<std::vector<Word>> readSdnqWords(const Tensor &weight,
                                                 const Packing &packing,
                                                 int64_t first, int64_t count) {
  int64_t firstRun = first / packing.codes;
  int64_t runs =
      llvm::divideCeilSigned(first + count, packing.codes) - firstRun;
  int64_t runBytes = packing.words * (weight.dtype == "I64" ? 8 : sizeof(Word));
  QFUSE_ASSIGN(std::vector<uint8_t> bytes,
               weight.readBytes(firstRun * runBytes, runs * runBytes));
  if (weight.dtype == "I64") {
    for (int64_t run = 0; run < runs; ++run)
      bytes[run] = bytes[run * runBytes];
    bytes.resize(runs);
  }
  std::vector<Word> codes = packing.unpack<Word>(bytes);
  codes.erase(codes.begin(), codes.begin() + first % packing.codes);
  codes.resize(count);
  return codes;
}

static Expected<std::vector<float>> readWideValues(const Tensor &weight,
                                                   const Scheme &scheme,
                                                   int64_t first,
                                                   int64_t count) {
  if (weight.floatKind())
    return weight.readFloats(first, count);
  std::vector<float> values;
  if (scheme.bits == kMaxStoredBits) {
    QFUSE_ASSIGN(std::vector<uint8_t> bytes,
                 weight.readBytes(4 * first, 4 * count));
    for (size_t at = 0; at < bytes.size(); at += 4) {
      uint32_t word = llvm::support::endian::read32le(&bytes[at]);
      values.push_back(weight.dtype == "I32" ? float(int32_t(word))
                                             : float(word));
    }
    return values;
  }
  QFUSE_ASSIGN(
      std::vector<uint16_t> codes,
      readSdnqWords<uint16_t>(weight, Packing::of(scheme.bits), first, count));
  bool isTwosComplement = scheme.bits == 16 && weight.dtype == "I16";
  double zero =
      scheme.offset == OffsetKind::None ? double(scheme.symmetricZero()) : 0;
  for (uint16_t code : codes)
    values.push_back(isTwosComplement
                         ? float(int16_t(code))
                         : float(scheme.table.valueOf(code) - zero));
  return values;
}

/// The requested rows of an N x `length` matrix, which `readFlat` gives by
/// element, and which may be stored transposed.
template <typename T>
static Expected<std::vector<T>>
readRows(int64_t first, int64_t count, int64_t n, int64_t length,
         bool isTransposed,
         function_ref<Expected<std::vector<T>>(int64_t, int64_t)> readFlat) {
  if (!isTransposed)
    return readFlat(first * length, count * length);
  return readTransposed(first, count, n, length, readFlat);
}

static Error readSdnqCodes(const RowRequest &request, const Form &form,
                           Rows &rows) {
  const Scheme &scheme = request.scheme;
  const Tensor &weight = form.weight;
  bool isNative = scheme.bits % 8 == 0, isSigned = weight.dtype[0] == 'I';
  if (isNative && !isSigned && scheme.table.isInteger() && !form.zero)
    return request.checkpoint.get(request.layer, "zero_point").takeError();
  if (isNative && isSigned && (form.zero || !scheme.table.isInteger()))
    return weight.reject("holds signed integers, and not " + scheme.str());
  bool isTransposed = form.kind == Form::Transposed;
  if (scheme.isWide()) {
    QFUSE_ASSIGN(
        rows.values,
        readRows<float>(request.first, request.count, request.n, request.k,
                        isTransposed, [&](int64_t first, int64_t count) {
                          return readWideValues(weight, scheme, first, count);
                        }));
    return Error::success();
  }
  Packing packing = Packing::of(scheme.bits);
  QFUSE_ASSIGN(
      rows.codes,
      readRows<uint8_t>(request.first, request.count, request.n, request.k,
                        isTransposed, [&](int64_t first, int64_t count) {
                          return readSdnqWords<uint8_t>(weight, packing, first,
                                                        count);
                        }));
  if (weight.dtype == "I8")
    rows.codes = encodeSignedBytes(rows.codes); // It is its own inverse.
  return Error::success();
}

static Expected<std::vector<float>> readPerGroup(const RowRequest &request,
                                                 const Form &form,
                                                 const Tensor &tensor) {
  int64_t perRow = form.groups * form.taps * form.levels;
  if (form.kind != Form::ByTensor)
    return tensor.readFloats(request.first * perRow, request.count * perRow);
  QFUSE_ASSIGN(std::vector<float> row, tensor.readFloats(0, perRow));
  std::vector<float> values;
  for (int64_t left = request.count; left > 0; --left)
    llvm::append_range(values, row);
  return values;
}

static Error readFactors(const RowRequest &request, const Form &form,
                         Rows &rows) {
  if (!form.up || !form.down)
    return Error::success();
  bool isTransposed = form.areFactorsTransposed(request.k) == true;
  int64_t rank = request.scheme.sides.rank;
  auto from = [](const Tensor &tensor) {
    return [&tensor](int64_t first, int64_t count) {
      return tensor.readFloats(first, count);
    };
  };
  QFUSE_ASSIGN(rows.up, readRows<float>(request.first, request.count, request.n,
                                        rank, isTransposed, from(*form.up)));
  QFUSE_ASSIGN(rows.down, readRows<float>(0, rank, rank, request.k,
                                          isTransposed, from(*form.down)));
  return Error::success();
}

/// Each tap of a convolution has its own scales, but taps are its innermost
/// axis. This moves them outward.
static void groupByTap(const Form &form, int64_t k, Rows &rows) {
  auto byTap = [&](int64_t size) {
    std::vector<int32_t> order;
    for (int64_t tap = 0; tap < form.taps; ++tap)
      for (int64_t index = tap; index < size; index += form.taps)
        order.push_back(int32_t(index));
    return order;
  };
  rows.order = byTap(k);
  reorderColumns(rows.order, rows.codes);
  for (std::vector<float> *matrix : {&rows.values, &rows.down})
    reorderColumns(rows.order, *matrix);
  for (std::vector<float> *matrix : {&rows.scales, &rows.offsets})
    reorderColumns(byTap(form.groups * form.taps), *matrix);
}

static Error readSdnq(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Form form, Form::of(request.checkpoint, request.layer));
  if (!form.shape.empty() && request.scheme.sides.rotation != 0)
    return form.weight.reject("is a convolution's, and qfuse does not support "
                              "'use_hadamard' for those");
  QFUSE_TRY(readSdnqCodes(request, form, rows));
  QFUSE_ASSIGN(rows.scales, readPerGroup(request, form, form.scale));
  if (form.zero) {
    QFUSE_ASSIGN(rows.offsets, readPerGroup(request, form, *form.zero));
  }
  QFUSE_TRY(readFactors(request, form, rows));
  if (form.taps > 1)
    groupByTap(form, request.k, rows);
  return Error::success();
}

static Expected<std::vector<Tensor>> declareSdnq(const Scheme &scheme,
                                                 int64_t n, int64_t k) {
  Packing packing = Packing::of(scheme.bits);
  int64_t group = scheme.groupSize(k), groups = k / group,
          runs = n * k / packing.codes;
  bool isUnsigned = scheme.offset == OffsetKind::Bias;
  if (k % group != 0 || n * k % packing.codes != 0 ||
      scheme.offset == OffsetKind::Zero || (scheme.bits == 1 && !isUnsigned))
    return fail("SDNQ takes groups that divide K, whole runs of {0} codes, no "
                "integer zero point, and at 1 bit a bias",
                packing.codes);
  auto perGroup = [&](int64_t size) {
    return groups > 1 ? Shape{n, groups, size} : Shape{n, size};
  };
  Tensor weight{"weight", scheme.bits == 1 ? "I64" : "U8", {runs}};
  if (packing.words > 1)
    weight.shape.push_back(packing.words);
  if (scheme.bits == 8)
    weight = {"weight", isUnsigned ? "U8" : "I8", perGroup(group)};
  std::vector<Tensor> tensors = {
      weight, {"scale", dtypeOf(scheme.floats), perGroup(1)}};
  if (isUnsigned)
    tensors.push_back({"zero_point", dtypeOf(scheme.floats), perGroup(1)});
  return tensors;
}

static std::vector<uint8_t> encodeCodes(const Scheme &scheme,
                                        ArrayRef<uint8_t> codes) {
  if (scheme.bits == 8 && scheme.offset == OffsetKind::None)
    return encodeSignedBytes(codes);
  std::vector<uint8_t> bytes = Packing::of(scheme.bits).pack(codes);
  if (scheme.bits > 1)
    return bytes;
  std::vector<uint8_t> wide(8 * bytes.size());
  for (auto [index, byte] : llvm::enumerate(bytes))
    wide[8 * index] = byte;
  return wide;
}

static Buffers encodeSdnq(const Scheme &scheme, int64_t, const Rows &rows) {
  return {encodeCodes(scheme, rows.codes),
          encodeAll(scheme.floats, rows.scales),
          encodeAll(scheme.floats, rows.offsets)};
}

static constexpr StringRef kSdnqParts[] = {"weight", "scale", "zero_point",
                                           "svd_up", "svd_down"};
constexpr Codec qfuse::kSdnqCodec = {.name = "sdnq",
                                     .parts = kSdnqParts,
                                     .describe = describeSdnq,
                                     .read = readSdnq,
                                     .declare = declareSdnq,
                                     .encode = encodeSdnq};
