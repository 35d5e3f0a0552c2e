//===- Int8.cpp - "method": "pytorch_int8" --------------------------------===//
//
// The config lists its layers with their shapes, and that list alone decides.
//
//     W[n, k] = weight_int8[n, k] * scale[n, k / group]
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Format.h"

using namespace qfuse;

QuantConfig qfuse::importInt8(Keys keys) {
  QuantConfig config{.codec = &kInt8Codec, .scaleType = FloatKind::F16};
  keys.string("method", "");
  config.defaultBits = keys.as(KeyUse::Checked).oneOf("quant_bits", {8}, 8);
  const Json *group = keys.peek("group_size");
  if (group && group->is_string())
    keys.refuseOtherThan("group_size", {"per_channel"});
  else
    config.defaultGroup = keys.dimension("group_size", kPerChannel);
  keys.provenance({"family", "model_id", "skip_vision_quant"});

  keys.forEachEntry("int8_layers", [&](StringRef name, Keys entry) {
    Keys layer = entry.object(name);
    config.layers.push_back({name.str(), layer.dimension("out_features"),
                             layer.dimension("in_features"),
                             layer.boolean("has_bias", false)});
    config.rules.push_back({.action = RuleAction::Quantize,
                            .origin = "int8_layers",
                            .name = name.str()});
  });
  if (config.layers.empty())
    keys.reject("int8_layers", "is missing or empty");
  keys.restates("n_linear_quantized", config.layers.size(), "'int8_layers'");

  config.rules.push_back({.action = RuleAction::Set,
                          .origin = "default",
                          .bits = config.defaultBits,
                          .group = config.defaultGroup,
                          .offset = OffsetKind::None,
                          .ragged = Ragged::Short});
  return config;
}

static Expected<StoredLayer> describeInt8(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight_int8"));
  QFUSE_ASSIGN(Tensor scale, checkpoint.get(layer, "scale"));
  QFUSE_TRY(weight.expectDtype({"I8"}));
  QFUSE_TRY(weight.expectRank(2));
  QFUSE_ASSIGN(FloatKind floats, scale.expectFloat());
  if (scale.shape.size() == 1)
    scale.shape.push_back(1);
  QFUSE_TRY(scale.expectRank(2));
  int64_t n = weight.shape[0], k = weight.shape[1], groups = scale.shape[1];
  QFUSE_TRY(scale.expectShape({n, groups}, "to match '" + weight.name + "'"));

  int64_t group = groups == 1 ? kPerChannel : k % groups == 0 ? k / groups : 0;
  return StoredLayer{n,
                     {{{8, group, OffsetKind::None, floats},
                       k,
                       groups,
                       weight.bytes + scale.bytes}},
                     weight};
}

static Error readInt8(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(rows.codes, readSignedBytes(request, "weight_int8"));
  QFUSE_ASSIGN(
      rows.scales,
      readFloatRows(request, "scale", request.scheme.groupCount(request.k)));
  return Error::success();
}

static Expected<std::vector<Tensor>> declareInt8(const Scheme &scheme,
                                                 int64_t n, int64_t k) {
  if (scheme.bits != 8 || scheme.offset != OffsetKind::None ||
      k % scheme.groupSize(k) != 0)
    return fail(
        "the int8 format takes 8 symmetric bits, in groups that divide K");
  return std::vector<Tensor>{
      {"weight_int8", "I8", {n, k}},
      {"scale", dtypeOf(scheme.floats), {n, scheme.groupCount(k)}}};
}

static Buffers encodeInt8(const Scheme &scheme, int64_t, const Rows &rows) {
  return {encodeSignedBytes(rows.codes), encodeAll(scheme.floats, rows.scales)};
}

Error qfuse::recordInt8(Written &written) {
  Json settings = written.policy, layers = Json::object();
  Json group = settings.value("group_size", Json());
  for (const Written::Layer &layer : written.layers) {
    if (layer.scheme.isDense())
      continue;
    if (layer.kind != LayerKind::Linear)
      return fail("'{0}' is an embedding, which the int8 format cannot store",
                  layer.name);
    layers[layer.name] = {{"in_features", layer.k},
                          {"out_features", layer.n},
                          {"has_bias", layer.bias}};
    // Without the key, the reader takes each group from the scale's shape.
    if (group != layer.scheme.group && layer.scheme.group != kPerChannel)
      settings.erase("group_size");
  }
  settings["n_linear_quantized"] = layers.size();
  settings["int8_layers"] = std::move(layers);
  written.files["quant_config.json"] = std::move(settings);
  return Error::success();
}

static constexpr StringRef kInt8Parts[] = {"weight_int8", "scale"};
constexpr Codec qfuse::kInt8Codec = {.name = "int8",
                                     .parts = kInt8Parts,
                                     .hasShortGroups = true,
                                     .describe = describeInt8,
                                     .read = readInt8,
                                     .declare = declareInt8,
                                     .encode = encodeInt8};
