//===- Registry.cpp - Recognising formats ---------------------------------===//

#include "qfuse/Formats/Format.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

namespace {

/// The key that gives a format away, in the order in which they are tried.
enum class Marker : uint8_t {
  Manifest,
  QuantMethod,
  Method,
  List,
  Quantization,
  Legacy,
  /// One of those keys in another letter case, which is an error.
  Misspelled
};

struct Format {
  StringRef name;
  Marker marker;
  /// A pattern for the method's value, for the markers that have one.
  StringRef method;
  QuantConfig (*import)(Keys);
  const Codec *usualCodec;
  /// A pattern for the keys that give away a config with no method.
  StringRef ownKeys = "";
  Record *record = nullptr;
};

} // namespace

static constexpr Format kFormats[] = {
    {"sdnq", Marker::QuantMethod, ".*sdnq.*", importSdnq, &kSdnqCodec, "",
     recordSdnq},
    {"autoround", Marker::QuantMethod, "(intel/)?auto.round", importAutoRound,
     &kGptqCodec, "", recordAutoRound},
    {"int8", Marker::Method, ".*int8.*", importInt8, &kInt8Codec, "",
     recordInt8},
    {"mlx", Marker::Quantization, "", importMlx, &kMlxCodec, "", recordMlx},
    {"mlx", Marker::List, "", importMlxAllowList, &kMlxCodec, "", recordMlx},
    {"mlx", Marker::Manifest, "", importMlxManifest, &kMlxCodec, "", recordMlx},
    {"compressed-tensors", Marker::QuantMethod, "compressed.tensors|sparseml",
     importCompressedTensors, &kCompressedTensorsCodec, "",
     recordCompressedTensors},
    {"bitsandbytes", Marker::QuantMethod, "bitsandbytes(_[48]bit)?",
     importBitsandbytes, &kBitsandbytesCodec, "load_in_[48]bit"},
    {"fp8", Marker::QuantMethod, "(fbgemm_)?fp8", importFp8, &kFp8Codec},
    {"mxfp4", Marker::QuantMethod, "mxfp4", importMxfp4, &kMxfp4Codec},
    {"modelopt", Marker::QuantMethod, "modelopt(_.*)?", importModelOpt,
     &kModelOptCodec, "quant_algo"},
    {"awq", Marker::QuantMethod, "awq", importAwq, &kAwqGemmCodec,
     "zero_point"},
    {"gptq", Marker::QuantMethod, "gptq", importGptq, &kGptqCodec,
     "desc_act|damp_percent|true_sequential|sym|wbits", recordGptq},
};

static constexpr const Codec *kCodecs[] = {
    &kDenseCodec,         &kInt8Codec,
    &kSdnqCodec,          &kMlxCodec,
    &kGptqCodec,          &kGptqV2Codec,
    &kAwqGemmCodec,       &kAwqGemvCodec,
    &kAwqFastCodec,       &kCompressedTensorsCodec,
    &kBitsandbytesCodec,  &kFp8Codec,
    &kFp8InverseCodec,    &kMxfp4Codec,
    &kModelOptCodec,      &kBareCodec,
    &kChannelsFirstCodec, &kChannelsLastCodec,
    &kTransposedCodec,    &kGgufCodec,
    &kBareTransposedCodec};

const Codec *qfuse::findCodec(StringRef name) {
  for (const Codec *codec : kCodecs)
    if (codec->name == name)
      return codec;
  return nullptr;
}

const Codec *qfuse::findUsualCodec(StringRef format) {
  for (const Format &known : kFormats)
    if (known.name == format)
      return known.usualCodec;
  return nullptr;
}

static const Json *findObject(const Json &parent, const char *key) {
  auto found = parent.find(key);
  return found != parent.end() && found->is_object() ? &*found : nullptr;
}

static const Json *follow(const Json &root, StringRef path) {
  const Json *object = &root;
  for (StringRef key : llvm::split(path, '.'))
    if (object && !key.empty())
      object = findObject(*object, key.str().c_str());
  return object;
}

std::string qfuse::locateSettings(const Json &root) {
  for (StringRef path :
       {"quantization_config", "text_config.quantization_config",
        "llm_config.quantization_config", "compression_config"})
    if (follow(root, path))
      return path.str();
  const Json *modelOpt = findObject(root, "quantization");
  return modelOpt && modelOpt->contains("quant_algo") ? "quantization" : "";
}

const Json &qfuse::findSettings(const Json &root) {
  return *follow(root, locateSettings(root));
}

/// What to say of a key that would give a format away in another letter case.
static std::optional<std::string> findMisspelling(const Json &root) {
  for (const Json *object :
       {&root, &findSettings(root), findObject(root, "quantization"),
        findObject(root, "text_config"), findObject(root, "llm_config")}) {
    if (!object || !object->is_object())
      continue;
    for (const auto &entry : object->items())
      for (StringRef key :
           {"method", "quant_method", "quantization", "quantization_config",
            "quantized", "resolvedMap", "schemaVersion"})
        if (key != entry.key() && key.equals_insensitive(entry.key()))
          return formatv("'{0}' must be spelled '{1}'", entry.key(), key);
  }
  return std::nullopt;
}

static std::optional<Marker> findMarker(const Json &root) {
  if (findMisspelling(root))
    return Marker::Misspelled;
  const Json &settings = findSettings(root);
  const Json *quantization = findObject(root, "quantization");
  if (root.contains("schemaVersion") && quantization &&
      quantization->contains("resolvedMap"))
    return Marker::Manifest;
  if (!settings.value("quant_method", Json()).is_null())
    return Marker::QuantMethod;
  if (settings.contains("method"))
    return Marker::Method;
  if (root.contains("quantized") && root["quantized"].is_array())
    return Marker::List;
  if (quantization && !quantization->contains("quant_algo"))
    return Marker::Quantization;
  if (quantization || &settings != &root || root.contains("bits") ||
      root.contains("w_bit") || root.contains("wbits"))
    return Marker::Legacy;
  return std::nullopt;
}

static const char *getMethodKey(std::optional<Marker> marker) {
  return marker == Marker::QuantMethod ? "quant_method" : "method";
}

static bool matches(StringRef pattern, StringRef text) {
  return Regex::matchesBuiltIn(("(?i)^(?:" + pattern + ")$").str(), text);
}

static bool isMarkedAs(const Format &format, const Json &root) {
  const Json &settings = findSettings(root);
  std::optional<Marker> marker = findMarker(root);
  if (marker == Marker::Legacy)
    return !format.ownKeys.empty() &&
           llvm::any_of(settings.get_ref<const Json::object_t &>(),
                        [&](const auto &entry) {
                          return matches(format.ownKeys, entry.first);
                        });
  Json method = settings.value(getMethodKey(marker), Json());
  return format.marker == marker &&
         (format.method.empty() ||
          (method.is_string() &&
           matches(format.method, method.get<std::string>())));
}

std::optional<int> qfuse::rankConfig(const Json &root) {
  std::optional<Marker> marker = findMarker(root);
  bool isKnown = llvm::any_of(
      kFormats, [&](const Format &format) { return isMarkedAs(format, root); });
  if (marker && !isKnown)
    return kUnknownRank;
  // It is the sidecar of a config that has a method, if there is one.
  if (marker == Marker::Legacy)
    return int(Marker::QuantMethod);
  return marker ? std::optional(int(*marker)) : std::nullopt;
}

static std::string listFormats() {
  SmallVector<StringRef> names;
  for (const Format &format : kFormats)
    names.push_back(format.name);
  names.erase(llvm::unique(names), names.end());
  return "note: the formats are " + llvm::join(names, ", ") +
         "; --format chooses one";
}

static Expected<const Format *> chooseFormat(const Document &document,
                                             StringRef forced) {
  if (std::optional<std::string> message = findMisspelling(document.root))
    return fail("{0}: {1}", document.path, *message);
  std::optional<Marker> marker = findMarker(document.root);
  const char *key = getMethodKey(marker);
  Json method = findSettings(document.root).value(key, Json());
  const Format *byName = nullptr;
  for (const Format &format : kFormats) {
    if (isMarkedAs(format, document.root) &&
        (forced.empty() || forced == format.name))
      return &format;
    if (!byName && forced == format.name)
      byName = &format;
  }
  if (byName)
    return byName;
  if (!forced.empty())
    return fail("cannot read the format '{0}'\n{1}", forced, listFormats());
  if (marker == Marker::QuantMethod || marker == Marker::Method)
    return fail("{0}: '{1}' is {2}, an unknown or unsupported method\n{3}",
                document.path, key, excerpt(method), listFormats());
  return fail(
      "{0}: not a quantization config that qfuse knows: it has no "
      "'quant_method', 'method', 'quantized' or MLX 'quantization'\n{1}",
      document.path, listFormats());
}

Expected<QuantConfig> qfuse::importConfig(const Document &document,
                                          StringRef forced, KeyLedger &ledger,
                                          Log &log) {
  QFUSE_ASSIGN(const Format *format, chooseFormat(document, forced));
  const Json &settings = findSettings(document.root);
  bool isNested = !format->method.empty();
  std::string path = isNested ? locateSettings(document.root) : "";
  QuantConfig config = format->import(
      Keys(ledger, isNested ? settings : document.root, path, path));
  QFUSE_TRY(ledger.takeError());
  for (const auto &[key, use] : ledger.uses)
    if (use == KeyUse::Unknown)
      log.warning(document.path + ": unknown key '" + key + "' is ignored");
  for (const std::string &warning : config.warnings)
    log.warning(document.path + ": " + warning);
  config.format = format->name;
  config.record = format->record;
  config.isWritable &= format->record && config.codec->declare;
  return config;
}
