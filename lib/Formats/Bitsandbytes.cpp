//===- Bitsandbytes.cpp - NF4, FP4 and LLM.int8() -------------------------===//
//
//     W[n, k] = quant_map[code[i]] * absmax[i / blocksize],  i = n * K + k
//     W[n, k] = weight[n, k] * SCB[n] / 127
//
// At 4 bits the matrix is flattened, with even codes in the high nibbles, and a
// tensor of JSON text gives its shape. Blocks ignore rows, so a group is what
// divides both K and the block size.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Formats/Matrix.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace qfuse;

static constexpr StringRef kNf4State = "weight.quant_state.bitsandbytes__nf4",
                           kFp4State = "weight.quant_state.bitsandbytes__fp4";

QuantConfig qfuse::importBitsandbytes(Keys keys) {
  QuantConfig config{.codec = &kBitsandbytesCodec, .scaleType = FloatKind::F32};
  keys.string("quant_method", "");
  bool isNarrow = keys.boolean(
      chooseSynonym(keys, {"load_in_4bit", "_load_in_4bit"}), false);
  if (keys.boolean(chooseSynonym(keys, {"load_in_8bit", "_load_in_8bit"}),
                   false) == isNarrow)
    keys.reject("load_in_4bit", "or 'load_in_8bit' must be true, and not both");
  bool isNf4 =
      keys.refuseOtherThan("bnb_4bit_quant_type", {"fp4", "nf4"}) == "nf4";
  keys.provenance({"bnb_4bit_compute_dtype", "bnb_4bit_quant_storage",
                   "bnb_4bit_use_double_quant",
                   "llm_int8_enable_fp32_cpu_offload",
                   "llm_int8_has_fp16_weight", "llm_int8_threshold"});
  if (!isNarrow)
    keys.unreproduced("load_in_8bit");

  skipModules(keys, "llm_int8_skip_modules", config);
  config.rules.push_back(guessDense(kHead));
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "default",
                          .kind = LayerKind::Linear});
  // Each tensor has its own block size.
  addDefaults(config, isNarrow
                          ? Rule{.bits = 4,
                                 .group = 64,
                                 .table = {isNf4 ? Table::Nf4 : Table::BnbFp4},
                                 .strength = Strength::Guess}
                          : Rule{.bits = 8, .group = kPerChannel});
  return config;
}

static bool isInt8(const Checkpoint &checkpoint, StringRef layer) {
  const Tensor *weight = checkpoint.find(getTensorName(layer, "weight"));
  return checkpoint.has(layer, "SCB") ||
         (weight && weight->dtype == "I8" &&
          !checkpoint.has(layer, "weight.absmax"));
}

static Expected<Matrix> locateInt8(const Checkpoint &checkpoint,
                                   StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "SCB"));
  QFUSE_TRY(weight.expectDtype({"I8"}));
  QFUSE_TRY(scales.expectDtype({"F32"}));
  if (checkpoint.has(layer, "weight_format")) {
    QFUSE_ASSIGN(Tensor format, checkpoint.get(layer, "weight_format"));
    QFUSE_ASSIGN(std::vector<uint8_t> value, format.readBytes(0, 1));
    if (value.front() != 0)
      return format.reject("is not 0, and qfuse does not support the tiled "
                           "layouts of old GPUs");
  }
  return Matrix::of(weight, scales);
}

namespace {

struct State {
  Table table;
  int64_t n = 0, k = 0, block = 0;
  /// Under double quantization, `absmax` holds codes with blocks of their own.
  int64_t nestedBlock = 0;
  float nestedOffset = 0;
};

} // namespace

static Expected<State> readState(const Checkpoint &checkpoint,
                                 StringRef layer) {
  bool isNf4 = !checkpoint.has(layer, kFp4State);
  QFUSE_ASSIGN(Tensor tensor,
               checkpoint.get(layer, isNf4 ? kNf4State : kFp4State));
  QFUSE_ASSIGN(std::vector<uint8_t> text,
               tensor.readBytes(0, std::min(tensor.bytes, kMaxJsonBytes)));
  KeyLedger ledger(tensor.file->path + ": '" + tensor.name + "'");
  QFUSE_ASSIGN(Json root,
               parseSortedJson(llvm::toStringRef(text), ledger.file));
  Keys keys(ledger, root);
  keys.restates("quant_type", isNf4 ? "nf4" : "fp4", "its name");
  std::vector<int64_t> shape = keys.integers("shape", 1, kMaxDimension);
  if (shape.size() != 2)
    keys.reject("shape", "must have two sizes");
  shape.resize(2);
  State state{{isNf4 ? Table::Nf4 : Table::BnbFp4},
              shape[0],
              shape[1],
              keys.dimension("blocksize")};
  if (keys.has("nested_blocksize") ||
      checkpoint.has(layer, "weight.nested_absmax")) {
    state.nestedBlock = keys.dimension("nested_blocksize");
    if (const Json *offset = keys.any("nested_offset");
        offset && offset->is_number())
      state.nestedOffset = offset->get<float>();
    else
      keys.reject("nested_offset", "must be a number");
  }
  QFUSE_TRY(ledger.takeError());
  return state;
}

static Expected<StoredLayer> describeBnb(const Checkpoint &checkpoint,
                                         StringRef layer) {
  if (isInt8(checkpoint, layer))
    return describeMatrix<locateInt8>(checkpoint, layer);
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(State state, readState(checkpoint, layer));
  std::string why = formatv("for {0} x {1} codes in blocks of {2}", state.n,
                            state.k, state.block);
  // The bytes may be labelled as any dtype.
  if (int64_t bytes = llvm::divideCeilSigned(state.n * state.k, 2);
      weight.bytes != bytes)
    return weight.reject(
        formatv("has {0} bytes, expected {1} {2}", weight.bytes, bytes, why));

  int64_t bytes = weight.bytes;
  auto expect = [&](StringRef part, StringRef dtype, int64_t size) -> Error {
    QFUSE_ASSIGN(Tensor tensor, checkpoint.get(layer, part));
    bytes += tensor.bytes;
    QFUSE_TRY(tensor.expectDtype({dtype}));
    return tensor.expectShape(size, why);
  };
  int64_t blocks = llvm::divideCeilSigned(state.n * state.k, state.block);
  QFUSE_TRY(expect("weight.quant_map", "F32", 16));
  QFUSE_TRY(expect("weight.absmax", state.nestedBlock ? "U8" : "F32", blocks));
  if (state.nestedBlock) {
    QFUSE_TRY(expect("weight.nested_quant_map", "F32", 256));
    QFUSE_TRY(expect("weight.nested_absmax", "F32",
                     llvm::divideCeilSigned(blocks, state.nestedBlock)));
  }
  int64_t group = std::gcd(state.k, state.block);
  return StoredLayer{state.n,
                     {{{.bits = 4, .group = group, .table = state.table},
                       state.k,
                       state.k / group,
                       bytes}},
                     weight};
}

static Expected<std::vector<float>> readAll(const RowRequest &request,
                                            StringRef part) {
  QFUSE_ASSIGN(Tensor tensor, request.checkpoint.get(request.layer, part));
  return tensor.readFloats(0, tensor.shape.front());
}

static Expected<std::vector<float>> readAbsmax(const RowRequest &request,
                                               const State &state,
                                               int64_t first, int64_t count) {
  QFUSE_ASSIGN(Tensor absmax,
               request.checkpoint.get(request.layer, "weight.absmax"));
  if (state.nestedBlock == 0)
    return absmax.readFloats(first, count);
  QFUSE_ASSIGN(std::vector<uint8_t> codes, absmax.readBytes(first, count));
  QFUSE_ASSIGN(std::vector<float> map,
               readAll(request, "weight.nested_quant_map"));
  QFUSE_ASSIGN(std::vector<float> scales,
               readAll(request, "weight.nested_absmax"));
  std::vector<float> values;
  for (uint8_t code : codes) {
    // Rounded by itself, as bitsandbytes does.
    float product = map[code] * scales[first++ / state.nestedBlock];
    values.push_back(product + state.nestedOffset);
  }
  return values;
}

/// Kernels have the table built in.
static Error checkMap(const RowRequest &request, const Table &table) {
  QFUSE_ASSIGN(Tensor tensor,
               request.checkpoint.get(request.layer, "weight.quant_map"));
  QFUSE_ASSIGN(std::vector<float> map, tensor.readFloats(0, 16));
  for (auto [code, value] : llvm::enumerate(map))
    if (value != float(table.valueOf(code)))
      return tensor.reject(
          formatv("gives code {0} the value {1:e8}, but in {2} "
                  "it is {3:e8}",
                  code, value, table.name(), table.valueOf(code)));
  return Error::success();
}

static Error readBnb(const RowRequest &request, Rows &rows) {
  if (isInt8(request.checkpoint, request.layer)) {
    QFUSE_TRY(readMatrix<locateInt8>(request, rows));
    for (float &scale : rows.scales)
      scale /= INT8_MAX;
    return Error::success();
  }
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  QFUSE_ASSIGN(State state, readState(request.checkpoint, request.layer));
  QFUSE_TRY(checkMap(request, state.table));
  int64_t begin = request.first * state.k,
          end = begin + request.count * state.k;
  QFUSE_ASSIGN(std::vector<uint8_t> bytes,
               weight.readBytes(begin / 2, (end + 1) / 2 - begin / 2));
  rows.codes.resize(end - begin);
  for (int64_t index = begin; index < end; ++index)
    rows.codes[index - begin] =
        bytes[index / 2 - begin / 2] >> (index % 2 ? 0 : 4) & 15;

  int64_t first = begin / state.block;
  QFUSE_ASSIGN(std::vector<float> absmax,
               readAbsmax(request, state, first,
                          llvm::divideCeilSigned(end, state.block) - first));
  for (int64_t index = begin; index < end;
       index += request.scheme.groupSize(state.k))
    rows.scales.push_back(absmax[index / state.block - first]);
  return Error::success();
}

static constexpr StringRef kBnbParts[] = {"weight",
                                          "weight.absmax",
                                          "weight.quant_map",
                                          "weight.nested_absmax",
                                          "weight.nested_quant_map",
                                          kNf4State,
                                          kFp4State,
                                          "SCB",
                                          "weight_format"};
constexpr Codec qfuse::kBitsandbytesCodec = {.name = "bitsandbytes",
                                             .parts = kBnbParts,
                                             .describe = describeBnb,
                                             .read = readBnb};
