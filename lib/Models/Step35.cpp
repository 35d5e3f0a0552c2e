//===- Step35.cpp - Step-3.5 ----------------------------------------------===//
//
// Many settings are lists with an entry for each block. They go on for the
// prediction layers after the last block, which decoding does not need.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace qfuse;
using mlir::Value;

/// One number for all blocks, or a list of them. Null is 0.
static double readForBlock(Keys config, StringRef key, int64_t block,
                           double byDefault) {
  const Json *value = config.any(key);
  if (!value || value->empty())
    return byDefault;
  if (value->is_array() && block < std::ssize(*value))
    value = &(*value)[block];
  if (value->is_number() && *value >= 0)
    return value->get<double>();
  if (!value->is_null())
    config.reject(key, "must have a number from 0 on for each layer");
  return 0;
}

static Decoder::Heads readHeads(Keys config, int64_t defaultSize) {
  Decoder::Heads heads = {
      config.integer("num_attention_heads", 1, kMaxRepeats),
      config.integer("num_attention_groups", 1, kMaxRepeats),
      config.dimension("head_dim", defaultSize)};
  if (heads.queries % heads.keyValues != 0)
    config.reject("num_attention_groups", "must divide 'num_attention_heads'");
  return heads;
}

static std::set<int64_t> readExpertBlocks(Keys &config) {
  if (const Json *list = config.peek("moe_layers_enum");
      list && list->is_array()) {
    std::vector<int64_t> numbers =
        config.integers("moe_layers_enum", 0, kMaxRepeats);
    return {numbers.begin(), numbers.end()};
  }
  std::set<int64_t> blocks;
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

/// Keys that every known config has at one value, which is all that we build.
static void checkConstants(Keys &config) {
  for (StringRef key :
       {"use_qk_norm", "zero_centered", "use_moe", "use_moe_router_bias"})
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
  config.provenance({"need_fp32_gate", "max_seq_len", "moe_layer_offset",
                     "moe_every_n_layer"});
}

static RopeSetting readRope(Keys config, int64_t block, int64_t blocks) {
  if (block == 0)
    checkConstants(config);
  // The references disagree on what a config without the types means.
  std::vector<std::string> types =
      readLayerTypes(config, blocks, {"full_attention", "sliding_attention"},
                     /*isOpenEnded=*/true);
  if (types.empty())
    return {};
  std::vector<std::string> scaled = config.strings("yarn_only_types");
  // Saved by transformers 5, the list moves in with the scaling.
  Keys inner = findRopeKeys(config);
  if (const Json *outer = config.peek("rope_theta"))
    inner.restates("rope_theta", *outer, "'rope_theta'");
  return {.theta = readForBlock(config.has("rope_theta") ? config : inner,
                                "rope_theta", block, 10000),
          .share = readForBlock(config, "partial_rotary_factors", block, 1),
          .isScaled =
              scaled.empty() || llvm::is_contained(scaled, types[block])};
}

/// MLX moves all of it under `mlp`. vLLM nests the shared expert in `moe`, and
/// configs use either name for that.
static Step addMixture(Decoder &decoder, const std::string &block,
                       int64_t index, const Storage &storage,
                       Decoder::Mlp mlp) {
  Keys config = decoder.config;
  bool isMlx = !decoder.hasGainsLessOne;
  std::string prefix = block + (isMlx ? "mlp." : "moe."),
              routing = isMlx ? prefix + "gate." : prefix;
  int64_t count = config.integer("moe_num_experts", 1, kMaxRepeats);
  Step router = decoder.linear(routing + "gate", count, decoder.hidden);
  Experts experts(decoder, prefix, storage, count,
                  config.dimension("moe_intermediate_size"));
  mlp.width = config.dimension("share_expert_dim");
  mlp.alias = prefix + "share_expert.";
  Step shared = decoder.addMlp(block + "share_expert.", mlp);

  return [=](Graph &graph, Value x) mutable {
    Value scores = graph.activate(Combiner::Sigmoid, router(graph, x)),
          always = shared(graph, x);
    Value routed =
        experts.apply(graph, x,
                      {.scores = scores,
                       .ranks = graph.add(
                           scores, graph.array(routing + "router_bias", count)),
                       .countKey = "moe_top_k",
                       .normalize = config.boolean("norm_expert_weight", true),
                       .scale = config.real("moe_router_scaling_factor")},
                      readForBlock(config, "swiglu_limits", index, 0));
    return graph.add(routed, always);
  };
}

std::vector<ModelPart> qfuse::declareStep35(Keys config,
                                            const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/262144);
  decoder.epsilon.byDefault = 1e-5;
  // MLX adds the one as it renames the tensors.
  decoder.hasGainsLessOne =
      !storage.expectsMlxNames && !storage.findTensor(".mlp.gate.gate.");
  Decoder::Heads full = readHeads(config, 128), sliding = full;
  if (config.has("attention_other_setting"))
    sliding = readHeads(config.object("attention_other_setting"), full.size);
  std::vector<std::string> types = config.strings("layer_types");
  std::set<int64_t> expertBlocks = readExpertBlocks(config);
  bool hasGates = config.boolean("use_head_wise_attn_gate", true);

  decoder.reserve({"sliding_window", "swiglu_limits", "moe_top_k",
                   "norm_expert_weight", "moe_router_scaling_factor"});

  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    bool isFull = index < std::ssize(types) ? types[index] == "full_attention"
                                            : index % 4 == 0;
    Decoder::Attention attention{
        .heads = isFull ? full : sliding,
        .hasNorms = true,
        .gates =
            hasGates ? Decoder::Attention::PerHead : Decoder::Attention::None,
        .readRope = std::bind_front(readRope, config, index, decoder.blocks)};
    if (!isFull)
      attention.readWindow = [config]() mutable {
        return config.integer("sliding_window", 1, INT32_MAX);
      };
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));

    Decoder::Mlp mlp{.width = config.dimension("intermediate_size"),
                     .readLimit =
                         std::bind_front(readForBlock, config,
                                         "swiglu_limits_shared", index, 0)};
    decoder.addResidual(block + "mlp",
                        expertBlocks.contains(index)
                            ? addMixture(decoder, block, index, storage, mlp)
                            : decoder.addMlp(block + "mlp.", mlp));
  });
  for (int64_t index :
       llvm::seq(config.integer("num_nextn_predict_layers", 0, kMaxRepeats, 0)))
    decoder.part.spares.push_back(
        formatv("model.layers.{0}.", decoder.blocks + index));
  return {decoder.finish()};
}
