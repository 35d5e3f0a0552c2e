//===- Rope.cpp - Rotary positions, and their scalings --------------------===//
//
// The variants differ only in their frequencies and in one factor, which are
// known now. Just dynamic scaling needs the length, and so has its own terms.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

#include <numbers>

using namespace qfuse;

namespace {

struct Rope {
  /// Slows frequency i by `factor`, all but its share `kept(i)`.
  void slow(double factor, function_ref<double(size_t)> kept) {
    for (auto [index, frequency] : llvm::enumerate(frequencies))
      frequency *=
          std::lerp(1 / factor, 1.0, std::clamp(kept(index), 0.0, 1.0));
  }
  void scaleAsLlama3(Keys &keys, double original);
  void scaleAsYarn(Keys &keys, double original, double maxPositions);

  double theta, scale = 1;
  std::vector<double> frequencies = {};
};

} // namespace

/// By how many turns a frequency makes over the original context.
void Rope::scaleAsLlama3(Keys &keys, double original) {
  double low = keys.real("low_freq_factor"),
         high = keys.real("high_freq_factor");
  if (high < low)
    keys.reject("high_freq_factor", "is less than 'low_freq_factor'");
  slow(keys.real("factor"), [&](size_t index) {
    double turns = original * frequencies[index] / (2 * std::numbers::pi);
    return turns >= high ? 1 : (turns - low) / (high - low);
  });
}

void Rope::scaleAsYarn(Keys &keys, double original, double maxPositions) {
  double factor = keys.real("factor", maxPositions / original);
  auto temperature = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  // Zero stands for absent.
  auto optional = [&](StringRef key, double fallback) {
    const Json *value = keys.any(key);
    return !value || *value == 0 ? fallback : keys.real(key);
  };
  double own = optional("mscale", 0), all = optional("mscale_all_dim", 0);
  scale = keys.real("attention_factor",
                    own > 0 && all > 0 ? temperature(own) / temperature(all)
                                       : temperature(1));

  auto half = double(frequencies.size());
  auto indexOf = [&](double turns) {
    return half * std::log(original / (2 * std::numbers::pi * turns)) /
           std::log(theta);
  };
  double first = indexOf(optional("beta_fast", 32)),
         last = indexOf(optional("beta_slow", 1));
  if (keys.boolean("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * half - 1);
  double span = last == first ? 1e-3 : last - first;
  slow(factor,
       [&](size_t index) { return 1 - (double(index) - first) / span; });
}

std::vector<double> qfuse::listFrequencies(double theta, int64_t count) {
  std::vector<double> frequencies;
  for (int64_t index : llvm::seq(count))
    frequencies.push_back(std::pow(theta, -double(index) / double(count)));
  return frequencies;
}

/// Rows and columns take every third frequency, as far as their sections reach,
/// and time takes the rest.
static SmallVector<int32_t> readAxes(Keys &keys, ArrayRef<int64_t> defaults,
                                     int64_t count) {
  std::vector<int64_t> sections =
      keys.integers("mrope_section", 0, kMaxDimension);
  if (sections.size() != 3 && keys.has("mrope_section"))
    keys.reject("mrope_section", "must have three numbers");
  if (sections.size() != 3)
    sections = defaults;
  if (!keys.boolean("mrope_interleaved", true))
    keys.reject("mrope_interleaved",
                "is false, and qfuse does not support that");
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return int32_t(index / 3 < sections[index % 3] ? index % 3 : 0);
  });
}

/// How much of each head turns.
static int64_t readTurnedSize(Keys &config, Keys &keys, int64_t headSize,
                              const RopeSetting &setting) {
  StringRef key = "partial_rotary_factor";
  double share = keys.real(key, config.real(key, setting.share.value_or(1)));
  if (setting.theta && share != setting.share)
    config.reject(key, "contradicts the setting for each layer");
  for (Keys *owner : {&config, &keys})
    if (!setting.share && owner->real(key, 1) != 1)
      owner->refuse(key, "rotating only part of a head in this architecture");
  auto size = int64_t(double(headSize) * std::min(share, 2.0));
  if (size % 2 == 0 && size >= 4 && size <= headSize)
    return size;
  config.reject("head_dim", formatv("is {0}, of which {1} would turn, but RoPE "
                                    "needs an even size from 4 on",
                                    headSize, size));
  return 4;
}

Keys qfuse::findRopeKeys(Keys config) {
  const Json *old = config.any("rope_scaling");
  return config.object(old && !old->empty() ? "rope_scaling"
                                            : "rope_parameters");
}

mlir::Value qfuse::buildRotation(Graph &graph, Keys config, int64_t headSize,
                                 int64_t maxPositions,
                                 const RopeSetting &setting) {
  Keys keys =
      setting.isScaled ? findRopeKeys(config) : config.object(/*key=*/"");
  int64_t half = readTurnedSize(config, keys, headSize, setting) / 2;
  Rope rope{setting.theta
                ? *setting.theta
                : keys.real("rope_theta",
                            config.real("rope_theta", setting.defaultTheta))};
  if (rope.theta <= 1)
    config.reject("rope_theta", "must be over 1");
  rope.frequencies = listFrequencies(rope.theta, half);
  SmallVector<int32_t> axes;
  if (!setting.sections.empty())
    axes = readAxes(keys, setting.sections, half);

  keys.any("type");
  std::string type =
      keys.refuseOtherThan(keys.has("rope_type") ? "rope_type" : "type",
                           {"default", "linear", "dynamic", "llama3", "yarn"});
  StringRef originalKey = "original_max_position_embeddings";
  double original =
      config.real(originalKey, keys.real(originalKey, double(maxPositions)));
  double factor = keys.real("factor", type == "default" || type == "yarn"
                                          ? std::optional(1.0)
                                          : std::nullopt);
  if (type == "default" && factor != 1)
    keys.reject("factor", "needs a 'rope_type' that says how it scales");
  if (type == "linear")
    rope.slow(factor, [](size_t) { return 0; });
  else if (type == "llama3")
    rope.scaleAsLlama3(keys, original);
  else if (type == "yarn")
    rope.scaleAsYarn(keys, original, double(maxPositions));
  keys.provenance({"rope_type", "finetuned"});
  for (const std::string &key : keys.findUnread())
    keys.refuse(key, "that in '" + type + "' RoPE");

  return graph.rotation(
      rope.frequencies, axes, rope.scale,
      type == "dynamic" ? std::optional(factor) : std::nullopt, maxPositions);
}
