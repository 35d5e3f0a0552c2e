//===- Rope.cpp - Rotary positions, and their scalings --------------------===//
//
// The variants differ only in their frequencies and in one factor, which are
// known now. Just dynamic scaling and LongRoPE need the length.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

#include <numbers>

using namespace qfuse;

namespace {

/// RoPE's keys, from both `rope_scaling` and its successor `rope_parameters`.
/// People add the first, as model cards advise, to a config that has the
/// second.
struct RopeKeys {
  /// The object that has `key`. If both do, they must agree.
  Keys &of(StringRef key) {
    const Json *value = scaling.peek(key);
    if (value)
      parameters.restates(key, *value, "'" + scaling.pathOf(key) + "'");
    return value || (!parameters.has(key) && !scaling.json().empty())
               ? scaling
               : parameters;
  }
  double real(StringRef key, std::optional<double> fallback = {}) {
    return of(key).real(key, fallback);
  }
  /// The type of scaling; empty if neither object names one.
  std::string readType();
  void refuseUnread(StringRef type);

  Keys scaling, parameters;
};

struct Rope {
  /// Slows frequency i by `factor`, all but its share `kept(i)`.
  void slow(double factor, function_ref<double(size_t)> kept) {
    for (auto [index, frequency] : llvm::enumerate(frequencies))
      frequency *=
          std::lerp(1 / factor, 1.0, std::clamp(kept(index), 0.0, 1.0));
  }
  void divide(RopeKeys &keys, StringRef key);
  void scaleAsLlama3(RopeKeys &keys, double original);
  void scaleAsYarn(RopeKeys &keys, double original, double maxPositions);

  double theta, scale = 1, temperature = 1;
  std::vector<double> frequencies = {};
};

} // namespace

std::string RopeKeys::readType() {
  auto read = [](Keys &keys) -> std::string {
    keys.provenance({"type", "rope_type"});
    StringRef key = keys.has("rope_type") ? "rope_type" : "type";
    if (!keys.has(key))
      return "";
    std::string type =
        keys.refuseOtherThan(key, {"default", "linear", "dynamic", "llama3",
                                   "yarn", "longrope", "su", "proportional"});
    return type == "su" ? "longrope" : type;
  };
  std::string added = read(scaling), own = read(parameters);
  if (!added.empty() && !own.empty() && own != "default" && own != added)
    parameters.reject("rope_type",
                      formatv("is \"{0}\", but '{1}' is \"{2}\"", own,
                              scaling.pathOf("rope_type"), added));
  return added.empty() ? own : added;
}

void RopeKeys::refuseUnread(StringRef type) {
  for (Keys *keys : {&scaling, &parameters}) {
    // transformers ignores the keys of other types, and vLLM's `attn_factor`.
    keys->provenance({"attention_factor", "attn_factor", "beta_fast",
                      "beta_slow", "extrapolation_factor", "finetuned",
                      "high_freq_factor", "low_freq_factor", "mscale",
                      "mscale_all_dim", "truncate", "max_position_embeddings"});
    for (const std::string &key : keys->findUnread())
      keys->refuse(key, formatv("that in '{0}' RoPE", type).str());
  }
}

/// Divides each frequency by its number in the list `key`.
void Rope::divide(RopeKeys &keys, StringRef key) {
  const Json *list = keys.of(key).any(key);
  if (!list || !list->is_array() || list->size() < frequencies.size() ||
      !llvm::all_of(*list,
                    [](const Json &one) { return one.is_number() && one > 0; }))
    return keys.of(key).reject(
        key, "must have a positive number for each frequency");
  for (auto [frequency, divisor] : llvm::zip(frequencies, *list))
    frequency /= divisor.get<double>();
}

/// Llama 3 slows each frequency according to how many turns it makes over the
/// original context.
void Rope::scaleAsLlama3(RopeKeys &keys, double original) {
  double low = keys.real("low_freq_factor"),
         high = keys.real("high_freq_factor");
  if (high < low)
    keys.of("high_freq_factor")
        .reject("high_freq_factor", "is less than 'low_freq_factor'");
  slow(keys.real("factor"), [&](size_t index) {
    double turns = original * frequencies[index] / (2 * std::numbers::pi);
    return turns >= high ? 1 : (turns - low) / (high - low);
  });
}

void Rope::scaleAsYarn(RopeKeys &keys, double original, double maxPositions) {
  double factor = keys.real("factor", maxPositions / original);
  auto warm = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  // Zero stands for absent.
  auto optional = [&](StringRef key, double fallback) {
    const Json *value = keys.of(key).any(key);
    return !value || *value == 0 ? fallback : keys.real(key);
  };
  double own = optional("mscale", 0), all = optional("mscale_all_dim", 0);
  scale = keys.real("attention_factor",
                    own > 0 && all > 0 ? warm(own) / warm(all) : warm(1));
  temperature = warm(all) * warm(all);

  auto half = double(frequencies.size());
  auto indexOf = [&](double turns) {
    return half * std::log(original / (2 * std::numbers::pi * turns)) /
           std::log(theta);
  };
  double first = indexOf(optional("beta_fast", 32)),
         last = indexOf(optional("beta_slow", 1));
  if (keys.of("truncate").boolean("truncate", true)) {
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
static SmallVector<int32_t> readAxes(RopeKeys &keys, ArrayRef<int64_t> defaults,
                                     int64_t count) {
  StringRef key = "mrope_section";
  Keys &owner = keys.of(key);
  std::vector<int64_t> sections = owner.integers(key, 0, kMaxDimension);
  if (sections.size() != 3 && owner.has(key))
    owner.reject(key, "must have three numbers");
  if (sections.size() != 3)
    sections = defaults;
  key = "mrope_interleaved";
  if (!keys.of(key).boolean(key, true))
    keys.of(key).reject(key, "is false, and qfuse does not support that");
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return int32_t(index / 3 < sections[index % 3] ? index % 3 : 0);
  });
}

/// How many of each head's values RoPE rotates.
static int64_t readTurnedSize(Keys &config, RopeKeys &keys, int64_t headSize,
                              const RopeSetting &setting) {
  StringRef key = "partial_rotary_factor";
  if (keys.readType() == "proportional")
    return headSize / 2 * 2;
  double share = keys.real(key, config.real(key, setting.share.value_or(1)));
  if (setting.theta && share != setting.share)
    config.reject(key, "contradicts the setting for each layer");
  for (Keys *owner : {&config, &keys.of(key)})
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

static RopeKeys findRopeKeys(Keys config, const RopeSetting &setting) {
  Keys none = config.object(/*key=*/"");
  RopeKeys keys = {config.object("rope_scaling"),
                   config.object("rope_parameters")};
  if (!setting.layerType.empty())
    keys.parameters = keys.parameters.object(setting.layerType);
  else if (!setting.isScaled)
    keys.parameters = none;
  if (!setting.isScaled)
    keys.scaling = none;
  return keys;
}

void qfuse::requireRope(Decoder &decoder) {
  Keys &config = decoder.config;
  if (!decoder.isGguf && !config.has("rope_parameters") &&
      !config.has("rope_scaling"))
    config.reject(
        "rope_parameters",
        "is missing, and this architecture's RoPE is not the plain one");
}

int64_t qfuse::extendPositions(Keys config, int64_t maxPositions) {
  RopeKeys keys = findRopeKeys(std::move(config), {});
  if (keys.readType() != "yarn")
    return maxPositions;
  auto own = double(maxPositions);
  double reach = keys.real("factor", 1) *
                 keys.real("original_max_position_embeddings", own);
  return int64_t(std::clamp<double>(reach, own, INT32_MAX));
}

/// LongRoPE divides the frequencies by one list while a sequence is within its
/// original length, and by another once it is beyond.
static mlir::Value buildLongRope(Graph &graph, RopeKeys &keys, Rope rope,
                                 double original, double maxPositions) {
  double factor = std::max(keys.real("factor", maxPositions / original), 1.0);
  double scale = keys.real(
      "attention_factor", std::sqrt(1 + std::log(factor) / std::log(original)));
  auto build = [&](StringRef key) {
    Rope own = rope;
    own.divide(keys, key);
    return graph.rotation(own.frequencies, {}, scale);
  };
  graph.longFrom =
      std::max<int64_t>(int64_t(std::min<double>(original, INT32_MAX)), 1);
  mlir::Value near = build("short_factor"), far = build("long_factor");
  Formula formula(graph, near, {widthOf(near)});
  auto [m, column] = formula.getLoops<2>();
  return formula.give(
      select(original < formula.read(graph.input(Port::Extent), {m}),
             formula.read(far, {m, column}), formula.read(near, {m, column})));
}

/// Ministral 3 sharpens its attention each time that it passes the original
/// length.
static mlir::Value buildQueryFactors(Graph &graph, RopeKeys &keys,
                                     double original) {
  StringRef key = "llama_4_scaling_beta";
  const Json *given = keys.of(key).any(key);
  if (!given || *given == 0)
    return nullptr;
  return graph.mapPositions([&, beta = keys.real(key)](Scalar position) {
    return log((position / std::max(original, 1.0)).to(graph.getF32Type()) +
               1) *
               beta +
           1;
  });
}

Rotation qfuse::buildRotation(Graph &graph, Keys config, int64_t headSize,
                              int64_t maxPositions,
                              const RopeSetting &setting) {
  RopeKeys keys = findRopeKeys(config, setting);
  int64_t half = readTurnedSize(config, keys, headSize, setting) / 2;
  StringRef thetaKey = "rope_theta";
  bool isInside = keys.of(thetaKey).has(thetaKey);
  Keys &owner = isInside ? keys.of(thetaKey) : config;
  thetaKey = isInside ? thetaKey : setting.thetaKey;
  Rope rope{setting.theta ? *setting.theta
                          : owner.real(thetaKey, setting.defaultTheta)};
  if (rope.theta <= 1)
    owner.reject(thetaKey, "must be over 1");
  rope.frequencies = listFrequencies(rope.theta, half);
  SmallVector<int32_t> axes;
  if (!setting.sections.empty())
    axes = readAxes(keys, setting.sections, half);

  std::string type = keys.readType();
  StringRef originalKey = "original_max_position_embeddings";
  double original =
      config.real(originalKey, keys.real(originalKey, double(maxPositions)));
  bool needsFactor = !llvm::is_contained(
      {"", "default", "yarn", "longrope", "proportional"}, type);
  double factor =
      keys.real("factor", needsFactor ? std::nullopt : std::optional(1.0));
  if (factor != 1 && (type.empty() || type == "default"))
    keys.of("factor").reject("factor",
                             "needs a 'rope_type' that says how it scales");
  if (type == "proportional") { // Only a share of the frequencies turns.
    auto turning = size_t(std::min(keys.real("partial_rotary_factor", 1), 1.0) *
                          double(half));
    llvm::fill(llvm::drop_begin(rope.frequencies, turning), 0);
  }
  if (type == "linear" || type == "proportional")
    rope.slow(factor, [](size_t) { return 0; });
  else if (type == "llama3")
    rope.scaleAsLlama3(keys, original);
  else if (type == "yarn")
    rope.scaleAsYarn(keys, original, double(maxPositions));
  if (keys.of("divisors").has("divisors")) // Only GGUF has them.
    rope.divide(keys, "divisors");

  Rotation rotation{
      type == "longrope"
          ? buildLongRope(graph, keys, rope, original, double(maxPositions))
          : graph.rotation(rope.frequencies, axes, rope.scale,
                           type == "dynamic" ? std::optional(factor)
                                             : std::nullopt,
                           maxPositions),
      setting.scalesQueries ? buildQueryFactors(graph, keys, original)
                            : nullptr,
      rope.temperature};
  keys.refuseUnread(type.empty() ? "default" : type);
  return rotation;
}
