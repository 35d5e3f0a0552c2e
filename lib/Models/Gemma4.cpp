//===- Gemma4.cpp - Gemma 4 -----------------------------------------------===//
//
// Gemma 3's decoder block, with plain gains and scores that are not scaled.
// Full attention has its own heads, and the last blocks read earlier blocks'
// caches. Small models give each block an embedding of its own; large ones have
// experts.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"
#include "qfuse/Models/Gemma.h"

using namespace qfuse;
using mlir::Value;

/// The experts run beside the dense MLP, and each has norms of its own.
static Step addGemmaMixture(Decoder &decoder, const std::string &block,
                            const Step &mlp, const Storage &storage) {
  Keys config = decoder.config;
  int64_t hidden = decoder.hidden, count = readExpertCount(config);
  auto norm = [&](const char *name) {
    return decoder.norm(block + name, hidden);
  };
  Step dense = chain({norm("pre_feedforward_layernorm"), mlp,
                      norm("post_feedforward_layernorm_1")});
  Step before = norm("pre_feedforward_layernorm_2"),
       after = norm("post_feedforward_layernorm_2");
  Step last = norm("post_feedforward_layernorm"),
       router = decoder.linear(block + "router.proj", count, hidden);
  Experts experts(
      decoder, block + (decoder.isGguf ? "mlp." : ""), storage, count,
      config.dimension("moe_intermediate_size"),
      {.usualNaming = ExpertNaming::Fused, .mlxNaming = ExpertNaming::MlxGlu});
  return [=, epsilon = decoder.epsilon](Graph &graph, Value x) mutable {
    Value gains = graph.array(block + "router.scale", hidden);
    Value input = graph.row<RmsNormOp>(x.getType(), x, gains,
                                       graph.real(epsilon.read(config)));
    Value scores =
        graph.scale(router(graph, input), 1 / std::sqrt(double(hidden)));
    Value routed = experts.apply(
        graph, before(graph, x),
        {.scores = graph.row<SoftmaxOp>(scores.getType(), scores),
         .countKey =
             chooseSynonym(config, {"top_k_experts", "num_experts_per_tok"}),
         .factors = graph.array(block + "router.per_expert_scale", count)});
    routed = after(graph, routed);
    return last(graph, graph.add(dense(graph, x), routed));
  };
}

/// Each block's `size` inputs are looked up, and also projected from the
/// token's embedding.
static Step addBlockInputs(Decoder &decoder, const Keys &outer, int64_t size) {
  Keys config = decoder.config;
  std::string table = "model.embed_tokens_per_layer";
  int64_t width = decoder.blocks * size,
          vocabulary = config.dimension("vocab_size", 262144);
  config.restates("vocab_size_per_layer_input", vocabulary, "'vocab_size'");
  decoder.table(table, vocabulary, width);
  Step project =
      decoder.linear("model.per_layer_model_projection", width, decoder.hidden);
  Step norm = decoder.norm("model.per_layer_projection_norm", size);
  return [=, scale = findEmbeddingScale(outer, size)](Graph &graph,
                                                      Value x) mutable {
    Value tokens = graph.input(Port::Tokens);
    Formula formula(graph, tokens, {1});
    Scalar token = formula.read(tokens, {formula.getLoops<1>()[0]});
    auto padding = double(config.integer("pad_token_id", 0, vocabulary - 1, 0));
    tokens = formula.give(
        select(token < 0, padding, min(token, double(vocabulary - 1))));
    Value found =
        EmbedOp::create(graph, graph.rowsOf(width), tokens, /*given=*/nullptr,
                        graph.weight(graph.findLayer(table)));
    Value projected =
        norm(graph,
             graph.scale(project(graph, x), 1 / std::sqrt(double(widthOf(x)))));
    return graph.map({found, projected}, [&](ArrayRef<Scalar> own) {
      return (own[0] * scale + own[1]) * std::sqrt(0.5);
    });
  };
}

/// `block` ends with a gate on its own inputs, if it has any, and then with one
/// factor.
static void addBlockEnd(Decoder &decoder, const std::string &block,
                        const Step &mlp, int64_t size) {
  Step scale = [=](Graph &graph, Value x) {
    return graph.scale(x, graph.array(block + "layer_scalar", 1));
  };
  if (size == 0)
    return decoder.addStep(block + "mlp", chain({residual(mlp), scale}));
  Step gate =
      decoder.linear(block + "per_layer_input_gate", size, decoder.hidden);
  Step output = chain(
      {decoder.linear(block + "per_layer_projection", decoder.hidden, size),
       decoder.norm(block + "post_per_layer_input_norm", decoder.hidden)});
  decoder.addStep(block + "mlp", [=, activation = decoder.activation](
                                     Graph &graph, Value x, Value input) {
    x = residual(mlp)(graph, x);
    return scale(
        graph,
        graph.add(
            output(graph, graph.gate(activation(), gate(graph, x), input)), x));
  });
}

/// transformers saves the heads of full attention for each block, and Google
/// for all.
static Decoder::Heads readGemmaHeads(Decoder &decoder, int64_t index,
                                     bool slides, bool valuesAreKeys) {
  Keys &config = decoder.config;
  Decoder::Heads heads = decoder.readHeads(256, 8, 4);
  std::map<int64_t, Keys> overrides = readOverrides(config);
  if (auto own = overrides.find(index); own != overrides.end()) {
    heads.size = own->second.dimension("head_dim", heads.size);
    heads.keyValues = own->second.integer("num_key_value_heads", 1, kMaxRepeats,
                                          heads.keyValues);
    for (const std::string &key : own->second.findUnread())
      own->second.refuse(key, "it for single layers");
  } else if (!slides && !config.has("per_layer_config")) {
    heads.size = config.dimension("global_head_dim", 512);
    if (valuesAreKeys)
      heads.keyValues = config.integer("num_global_key_value_heads", 1,
                                       kMaxRepeats, heads.keyValues);
  }
  if (heads.queries % heads.keyValues != 0)
    config.reject("num_attention_heads",
                  "must be a multiple of each layer's heads of keys");
  return heads;
}

static Submodel declareGemma4Text(const Keys &outer, const Storage &storage,
                                  Keys config, bool isTied) {
  Decoder decoder(config, /*defaultMaxPositions=*/131072);
  setUpGemma(decoder, outer);
  decoder.reserve({"global_head_dim", "num_global_key_value_heads",
                   "vocab_size_per_layer_input", "rope_local_base_freq",
                   "num_experts", "top_k_experts", "moe_intermediate_size",
                   "expert_intermediate_size"});
  std::vector<bool> slides =
      readPattern(config, decoder.blocks, "sliding_attention", 6);
  slides.back() = false;
  int64_t firstReader =
      decoder.blocks -
      config.integer("num_kv_shared_layers", 0, decoder.blocks - 1, 0);
  int64_t inputSize =
      config.integer("hidden_size_per_layer_input", 0, kMaxDimension, 256);
  bool bias = config.boolean("attention_bias", false),
       isJoined = config.boolean("attention_k_eq_v", false);
  bool sees = config.has("use_bidirectional_attention") &&
              config.refuseOtherThan("use_bidirectional_attention",
                                     {"vision"}) == "vision";
  bool isDoubled = config.boolean("use_double_wide_mlp", false);

  decoder.addEnds(isTied);
  if (inputSize != 0)
    decoder.blockInputs = addBlockInputs(decoder, outer, inputSize);
  decoder.isDivisible = inputSize == 0 && firstReader == decoder.blocks;
  std::optional<int64_t> writers[2];
  auto addBlock = [&](const std::string &block, int64_t index) {
    bool isSliding = slides[index], reads = index >= firstReader;
    std::optional<int64_t> &writer = writers[isSliding];
    writer = reads ? writer : index;
    if (!writer)
      config.reject("num_kv_shared_layers",
                    "leaves a type of layer without a cache");
    RopeSetting rope = {
        .defaultTheta = 1e6, .share = 1, .layerType = "full_attention"};
    if (isSliding)
      rope = {.isScaled = false,
              .layerType = "sliding_attention",
              .thetaKey = "rope_local_base_freq"};
    Step attention = decoder.addAttention(
        block, {.heads = readGemmaHeads(decoder, index, isSliding, isJoined),
                .inputBias = bias,
                .outputBias = bias,
                .hasNorms = true,
                .readWindow = isSliding ? slideBy(config, 512) : ReadWindow(),
                .readRope = [=] { return rope; },
                .readScale = [] { return 1; },
                .seesImages = sees && isSliding && outer.has("vision_config"),
                .normalizesValues = true,
                .valuesAreKeys = isJoined && !isSliding,
                .cacheOf = reads ? writer : std::nullopt});
    decoder.addStep(block + "self_attn",
                    residual(wrapAttention(decoder, block, attention)));
    Step mlp =
        decoder.addMlp(block + "mlp.", {config.dimension("intermediate_size") *
                                        (reads && isDoubled ? 2 : 1)});
    addBlockEnd(decoder, block,
                config.boolean("enable_moe_block", false)
                    ? addGemmaMixture(decoder, block, mlp, storage)
                    : wrapMlp(decoder, block, mlp),
                inputSize);
  };
  decoder.forEachBlock(addBlock, /*norms=*/{});
  requireRope(decoder);
  return decoder.finish();
}

std::vector<Submodel> qfuse::declareGemma4(Keys config,
                                           const Storage &storage) {
  config.provenance({"audio_config", "vision_soft_tokens_per_image"});
  std::vector<Submodel> submodels = {declareNested(
      config, storage, std::bind_front(declareGemma4Text, config, storage),
      {"audio_tower.", "embed_audio."}, /*isTiedByDefault=*/true)};
  if (config.has("vision_config"))
    submodels.push_back(
        declareGemma4Tower(config, submodels.front().layers.front().k));
  return submodels;
}
