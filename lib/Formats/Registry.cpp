//===- Registry.cpp - Recognising formats ---------------------------------===//

#include "qfuse/Formats/Format.h"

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
  Legacy
};

struct Format {
  StringRef name;
  Marker marker;
  /// What the method's value must contain, for the markers that have one.
  StringRef method;
  QuantConfig (*import)(Keys);
  const Codec *usualCodec;
};

} // namespace

static constexpr Format kFormats[] = {
    {"sdnq", Marker::QuantMethod, "sdnq", importSdnq, &kSdnqCodec},
    {"autoround", Marker::QuantMethod, "auto-round", importAutoRound,
     &kGptqCodec},
    {"int8", Marker::Method, "int8", importInt8, &kInt8Codec},
    {"mlx", Marker::Quantization, "", importMlx, &kMlxCodec},
    {"mlx", Marker::List, "", importMlxAllowList, &kMlxCodec},
    {"mlx", Marker::Manifest, "", importMlxManifest, &kMlxCodec},
};

static constexpr const Codec *kCodecs[] = {&kDenseCodec, &kInt8Codec,
                                           &kSdnqCodec,  &kMlxCodec,
                                           &kGptqCodec,  &kGptqV2Codec};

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

const Json &qfuse::findSettings(const Json &root) {
  const Json *settings = findObject(root, "quantization_config");
  if (const Json *text = findObject(root, "text_config"); text && !settings)
    settings = findObject(*text, "quantization_config");
  return *(settings ? settings : &root);
}

static std::optional<Marker> findMarker(const Json &root) {
  const Json &settings = findSettings(root);
  const Json *quantization = findObject(root, "quantization");
  if (root.contains("schemaVersion") && quantization &&
      quantization->contains("resolvedMap"))
    return Marker::Manifest;
  if (settings.contains("quant_method"))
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

static bool isMarkedAs(const Format &format, const Json &root) {
  Json method = findSettings(root).value(getMethodKey(format.marker), Json());
  return format.marker == findMarker(root) &&
         StringRef(method.dump()).contains_insensitive(format.method);
}

std::optional<int> qfuse::rankConfig(const Json &root) {
  std::optional<Marker> marker = findMarker(root);
  // All sorts of files have a "method".
  if (marker == Marker::Method &&
      llvm::none_of(kFormats, [&](const Format &format) {
        return isMarkedAs(format, root);
      }))
    return int(Marker::Legacy) + 1;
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
  bool isNested = !format->method.empty() && &settings != &document.root;
  std::string path = isNested ? "quantization_config" : "";
  QuantConfig config = format->import(
      Keys(ledger, isNested ? settings : document.root, path, path));
  QFUSE_TRY(ledger.takeError());
  for (const auto &[key, use] : ledger.uses)
    if (use == KeyUse::Unknown)
      log.warning(document.path + ": unknown key '" + key + "' is ignored");
  config.format = format->name;
  return config;
}
