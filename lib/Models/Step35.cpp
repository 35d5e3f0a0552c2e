//===- Step35.cpp - Step-3.5 ----------------------------------------------===//
//
// Many settings are lists with an entry for each decoder block. They go on for
// the prediction heads, which are numbered as further decoder blocks.
//
// transformers saves most keys under other names than StepFun's, and RoPE's
// for each type of decoder block. It moves the heads' types to lists of their
// own, and drops their clamps.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <set>

using namespace qfuse;
using mlir::Value;

/// Reads a key that holds one number for all decoder blocks, or a list of them.
/// Null is 0.
static double readForBlock(Keys config, StringRef key, int64_t block,
                           double byDefault) {
  const Json *value = config.any(key);
  if (!value || value->empty())
    return byDefault;
  if (value->is_array() && block < std::ssize(*value))
    value = &(*value)[block];
  if (value->is_number() && *value >= 0 && *value < INFINITY)
    return value->get<double>();
  if (!value->is_null())
    config.reject(key, "must have a number from 0 on for each layer");
  return 0;
}

/// The clamp under `key`; 0 is none.
static double readClamp(Keys config, StringRef key, int64_t block) {
  const Json *list = config.peek(key);
  bool isDropped = list && list->is_array() && block >= std::ssize(*list) &&
                   block >= config.integer("num_hidden_layers", 1, kMaxRepeats);
  return isDropped ? 0 : readForBlock(config, key, block, 0);
}

/// The list under `key`, with the prediction heads' entries at its end.
static std::vector<std::string> readWithHeads(Keys config, StringRef key) {
  std::vector<std::string> types = config.strings(key);
  llvm::append_range(types, config.strings(("mtp_" + key).str()));
  return types;
}

static Decoder::Heads readHeads(Keys config,
                                std::optional<Decoder::Heads> inherited = {}) {
  StringRef key =
      chooseSynonym(config, {"num_attention_groups", "num_key_value_heads"});
  return {config.integer("num_attention_heads", 1, kMaxRepeats),
          config.integer(key, 1, kMaxRepeats,
                         inherited ? std::optional(inherited->keyValues)
                                   : std::nullopt),
          config.dimension("head_dim", inherited ? inherited->size : 128)};
}

static std::vector<Decoder::Heads> readHeadsOfBlocks(Keys config,
                                                     ArrayRef<bool> areFull) {
  Decoder::Heads full = readHeads(config), sliding = full;
  if (config.has("attention_other_setting"))
    sliding = readHeads(config.object("attention_other_setting"), full);
  sliding.queries = config.integer("num_sliding_attention_heads", 1,
                                   kMaxRepeats, sliding.queries);
  std::map<int64_t, Keys> overrides = readOverrides(config);
  std::vector<Decoder::Heads> all;
  for (auto [block, isFull] : llvm::enumerate(areFull)) {
    Decoder::Heads &heads = all.emplace_back(isFull ? full : sliding);
    if (auto own = overrides.find(int64_t(block)); own != overrides.end())
      heads.queries = own->second.integer("num_attention_heads", 1, kMaxRepeats,
                                          heads.queries);
    if (heads.queries % heads.keyValues != 0)
      config.reject("num_attention_groups",
                    "must divide 'num_attention_heads'");
  }
  return all;
}

static std::set<int64_t> readExpertBlocks(Keys &config) {
  std::set<int64_t> blocks;
  if (config.has("mlp_layer_types")) {
    config.provenance({"moe_layers_enum"});
    std::vector<std::string> types = readWithHeads(config, "mlp_layer_types");
    for (auto [block, type] : llvm::enumerate(types)) {
      if (type == "sparse")
        blocks.insert(int64_t(block));
      else if (type != "dense")
        config.reject("mlp_layer_types", "must have \"dense\" or \"sparse\"");
    }
    return blocks;
  }
  if (const Json *list = config.peek("moe_layers_enum");
      list && list->is_array()) {
    std::vector<int64_t> numbers =
        config.integers("moe_layers_enum", 0, kMaxRepeats);
    return {numbers.begin(), numbers.end()};
  }
  std::string list = config.string("moe_layers_enum");
  for (StringRef number : llvm::split(list, ',')) {
    int64_t block = 0;
    if (number.trim().getAsInteger(10, block))
      config.reject("moe_layers_enum",
                    "must be numbers with commas between them");
    blocks.insert(block);
  }
  return blocks;
}

/// Refuses other values of the keys that every known config has at one value,
/// since only that one is implemented.
static void checkConstants(Keys &config) {
  for (StringRef key : {"zero_centered", "use_moe", "use_moe_router_bias"})
    config.restates(key, true, "the Step-3.5 that qfuse supports");
  for (StringRef key : {"sink", "use_rope_layers"})
    config.refuse(key, "it in this architecture");
  config.refuseOtherThan("moe_router_activation", {"sigmoid"});
  config.refuseOtherThan("att_impl_type", {"GQA"});
  Keys sliding = config.object("attention_other_setting");
  sliding.refuseOtherThan("attention_type", {"sliding_attention"});
  sliding.restates(
      "true_head_dim",
      sliding.dimension("head_dim", config.dimension("head_dim", 128)),
      "'head_dim'");
  for (const std::string &key : sliding.findUnread())
    sliding.refuse(key, "it in this architecture");
  for (auto &[block, own] : readOverrides(config))
    for (const std::string &key : own.findUnread())
      own.refuse(key, "it for single layers");
  config.provenance(
      {"need_fp32_gate", "moe_layer_offset", "moe_every_n_layer"});
}

static RopeSetting readRope(Keys config, int64_t block, int64_t blocks) {
  if (block == 0)
    checkConstants(config);
  // `layer_types` is required, since the reference implementations disagree on
  // its default.
  std::vector<std::string> types =
      readLayerTypes(config, blocks, {"full_attention", "sliding_attention"},
                     /*isOpenEnded=*/true);
  if (types.empty())
    return {};
  if (block >= blocks) {
    types = readWithHeads(config, "layer_types");
    if (block >= std::ssize(types) || (types[block] != "full_attention" &&
                                       types[block] != "sliding_attention")) {
      config.reject("layer_types",
                    "must have a known type for each prediction head");
      return {};
    }
  }
  std::vector<std::string> scaled = config.strings("yarn_only_types");
  Keys parameters = config.object("rope_parameters");
  if (parameters.has(types[block])) {
    config.provenance({"partial_rotary_factors"});
    if (scaled.empty())
      scaled = {"full_attention"};
    return {.share = 1,
            .isScaled = llvm::is_contained(scaled, types[block]),
            .layerType = types[block]};
  }
  // With StepFun's own code, transformers 5 moves `rope_theta` into the object
  // that holds the scaling.
  Keys owner = config;
  for (Keys inner : {config.object("rope_scaling"), parameters}) {
    if (const Json *list = owner.peek("rope_theta"))
      inner.restates("rope_theta", *list, "'rope_theta'");
    else
      owner = inner;
  }
  return {.theta = readForBlock(owner, "rope_theta", block, 10000),
          .share = readForBlock(config, "partial_rotary_factors", block, 1),
          .isScaled =
              scaled.empty() || llvm::is_contained(scaled, types[block])};
}

namespace {
/// The names of a mixture's modules, within its decoder block.
struct Names {
  StringRef experts, router, routerBias, shared;
};
} // namespace

static constexpr Names kStepFun = {"moe.", "moe.gate", "moe.router_bias",
                                   "share_expert."},
                       kMlx = {"mlp.", "mlp.gate.gate", "mlp.gate.router_bias",
                               "share_expert."},
                       kTransformers = {"mlp.", "mlp.gate",
                                        "mlp.gate.e_score_correction_bias",
                                        "mlp.shared_experts."};

static Step addMixture(Decoder &decoder, const std::string &block,
                       int64_t index, const Storage &storage,
                       Decoder::Mlp mlp) {
  Keys config = decoder.config;
  Names names = decoder.hasGainsLessOne && !decoder.isGguf ? kStepFun : kMlx;
  if (storage.hasTensorUnder(decoder.submodel,
                             block + kTransformers.routerBias.str()))
    names = kTransformers;
  std::string prefix = block + names.experts.str(),
              routerBias = block + names.routerBias.str();
  int64_t count = config.integer(
      chooseSynonym(
          config, {"moe_num_experts", "n_routed_experts", "num_local_experts"}),
      1, kMaxRepeats);
  Step router =
      decoder.linear(block + names.router.str(), count, decoder.hidden);
  Experts experts(decoder, prefix, storage, count,
                  config.dimension("moe_intermediate_size"));
  mlp.width = config.dimension(
      chooseSynonym(config, {"share_expert_dim", "share_expert_dims"}));
  // MLX and vLLM nest the shared expert, and configs use either name for it.
  mlp.alias = prefix + "share_expert.";
  Step shared = decoder.addMlp(block + names.shared.str(), mlp);

  return [=](Graph &graph, Value x) mutable {
    Value scores = graph.activate(Activation::Sigmoid, router(graph, x)),
          always = shared(graph, x);
    Value routed = experts.apply(
        graph, x,
        {.scores = scores,
         .ranks = graph.add(scores, graph.array(routerBias, count)),
         .countKey =
             chooseSynonym(config, {"moe_top_k", "num_experts_per_tok"}),
         .normalize = config.boolean("norm_expert_weight", true),
         .scale = config.real("moe_router_scaling_factor")},
        readClamp(config, "swiglu_limits", index));
    return graph.add(routed, always);
  };
}

/// Adds the decoder's blocks, whose numbers are under `end`. The model itself
/// has `modelBlocks`.
static void addBlocks(Decoder &decoder, int64_t end, int64_t modelBlocks,
                      const Storage &storage) {
  Keys config = decoder.config;
  std::vector<std::string> types = readWithHeads(config, "layer_types");
  auto areFull = llvm::map_to_vector(llvm::seq(end), [&](int64_t index) {
    return index < std::ssize(types) ? types[index] != "sliding_attention"
                                     : index % 4 == 0;
  });
  std::vector<Decoder::Heads> heads = readHeadsOfBlocks(config, areFull);
  std::set<int64_t> expertBlocks = readExpertBlocks(config);
  bool hasGates = config.boolean("use_head_wise_attn_gate", true);

  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    Decoder::Attention attention{
        .heads = heads[index],
        .hasNorms = true,
        .gates =
            hasGates ? Decoder::Attention::PerHead : Decoder::Attention::None,
        .readRope = std::bind_front(readRope, config, index, modelBlocks)};
    if (!areFull[index])
      attention.readWindow = [config]() mutable {
        return config.integer("sliding_window", 1, INT32_MAX);
      };
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));

    Decoder::Mlp mlp{.width = config.dimension("intermediate_size"),
                     .readLimit = std::bind_front(
                         readClamp, config, "swiglu_limits_shared", index)};
    decoder.addResidual(block + "mlp",
                        expertBlocks.contains(index)
                            ? addMixture(decoder, block, index, storage, mlp)
                            : decoder.addMlp(block + "mlp.", mlp));
  });
}

/// `decoder` has the model's settings and no modules yet.
static std::vector<Submodel> declareStepHead(Decoder decoder, bool isTied,
                                             int64_t index,
                                             const Storage &storage) {
  int64_t modelBlocks = decoder.blocks, number = modelBlocks + index;
  std::string block = formatv("model.layers.{0}.", number);
  // StepFun nests the ends one level deeper than transformers reads them.
  std::string ends = block + "transformer.shared_head.";
  if (!storage.hasTensorUnder(decoder.submodel, ends))
    ends = block + "shared_head.";
  Decoder::PredictionHead head{.blockPrefix = "model.layers.",
                               .block = number,
                               .embeddingNorm = block + "enorm",
                               .stateNorm = block + "hnorm",
                               .projection = block + "eh_proj",
                               .finalNorm = ends + "norm"};
  if (storage.hasTensorUnder(decoder.submodel, ends + "output."))
    head.output = ends + "output";
  if (!decoder.addHeadEnds(head, isTied, storage))
    return {};
  addBlocks(decoder, number + 1, modelBlocks, storage);
  return {decoder.finish()};
}

std::vector<Submodel> qfuse::declareStep35(Keys config,
                                           const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/262144);
  decoder.epsilon.byDefault = 1e-5;
  // The norms' gains are stored less one, except by MLX, which adds the one and
  // also renames the router.
  decoder.hasGainsLessOne =
      !storage.expectsMlxNames && !storage.findTensor(".mlp.gate.gate.");
  decoder.reserve({"sliding_window", "swiglu_limits", "moe_top_k",
                   "num_experts_per_tok", "norm_expert_weight",
                   "moe_router_scaling_factor"});
  bool isTied = config.boolean("tie_word_embeddings", false);
  decoder.headState = Decoder::BeforeNorm;
  decoder.submodel.declareHead =
      std::bind_front(declareStepHead, decoder, isTied);

  decoder.addEnds(isTied);
  addBlocks(decoder, decoder.blocks, decoder.blocks, storage);
  return {decoder.finish()};
}

/// transformers gives this decoder a head only inside Step-3.7, whose vision
/// tower has no forward pass here.
std::vector<Submodel> qfuse::declareStep37(Keys config,
                                           const Storage &storage) {
  Keys text = config.object("text_config");
  std::vector<Submodel> submodels = declareStep35(text, storage);
  config.provenance(
      {"projector_bias", "understand_projector_stride", "vision_config"});
  llvm::append_range(submodels.front().spares,
                     ArrayRef<const char *>{
                         "vision_model.", "model.vision_model.",
                         "vit_large_projector", "model.multi_modal_projector"});
  checkOuterKeys(submodels.front(), config, text);
  return submodels;
}
