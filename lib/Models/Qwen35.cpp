//===- Qwen35.cpp - Qwen3.5 and Qwen3-Next --------------------------------===//
//
// Most decoder blocks mix tokens with a gated delta net; every few use gated
// attention. So does the block of the prediction head, under "mtp.".
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"
#include "qfuse/Models/Tower.h"

using namespace qfuse;
using mlir::Value;

static Step addMixture(Decoder &decoder, const std::string &prefix,
                       const Storage &storage) {
  Step routed =
      addQwenExperts(decoder, prefix, storage, /*normalizesByDefault=*/true);
  Step shared = decoder.addMlp(
      prefix + "shared_expert.",
      {decoder.config.dimension("shared_expert_intermediate_size")});
  Step gate = decoder.linear(prefix + "shared_expert_gate", 1, decoder.hidden);
  return [=](Graph &graph, Value x) {
    Value gates = gate(graph, x), always = shared(graph, x);
    always = graph.gatePieces(always, gates);
    return graph.add(routed(graph, x), always);
  };
}

/// Hugging Face stores most norms' gains less one. MLX adds the one, and as it
/// does so moves the convolution's axis of 1 to the end.
static bool hasGainsLessOne(const Storage &storage) {
  if (const Tensor *taps = storage.findTensor(".linear_attn.conv1d.weight"))
    return taps->shape.empty() || taps->shape.back() != 1;
  return !storage.findTensor("language_model.model.");
}

static void addFeedForward(Decoder &decoder, const std::string &block,
                           bool hasExperts, const Storage &storage) {
  decoder.addResidual(
      block + "mlp",
      hasExperts
          ? addMixture(decoder, block + "mlp.", storage)
          : decoder.addMlp(block + "mlp.",
                           {decoder.config.dimension("intermediate_size")}));
}

/// `decoder` has the model's settings and no modules yet.
static std::vector<Submodel>
declareQwenHead(Decoder decoder, const Decoder::Attention &attention,
                bool hasExperts, bool isTied, int64_t index,
                const Storage &storage) {
  decoder.config.refuse("mtp_use_dedicated_embeddings", "it");
  Decoder::PredictionHead head{.blockPrefix = "mtp.layers.",
                               .block = index,
                               .embeddingNorm = "mtp.pre_fc_norm_embedding",
                               .stateNorm = "mtp.pre_fc_norm_hidden",
                               .projection = "mtp.fc",
                               .finalNorm = "mtp.norm"};
  if (decoder.isGguf) {
    std::string first = formatv("model.layers.{0}.", decoder.blocks);
    head = {"model.layers.",   decoder.blocks + index,
            first + "enorm",   first + "hnorm",
            first + "eh_proj", first + "shared_head.norm"};
  }
  if (!decoder.addHeadEnds(head, isTied, storage))
    return {};
  decoder.forEachBlock(
      [&](const std::string &block, int64_t) {
        decoder.addResidual(block + "self_attn",
                            decoder.addAttention(block, attention));
        addFeedForward(decoder, block, hasExperts, storage);
      },
      decoder.nameLaterNorms());
  return {decoder.finish()};
}

static void declareText(const Storage &storage, bool hasExperts, bool isNext,
                        Decoder &decoder, bool isTied) {
  Keys &config = decoder.config;
  decoder.hasGainsLessOne = hasGainsLessOne(storage);
  decoder.rope = {.share = 0.25};
  if (!isNext)
    decoder.rope.sections = {11, 11, 10};
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{.heads = decoder.readHeads(256),
                               .inputBias = bias,
                               .outputBias = bias,
                               .hasNorms = true};
  if (config.boolean("attn_output_gate", true))
    attention.gates = Decoder::Attention::PerValue;
  std::vector<bool> recurs =
      readPattern(config, decoder.blocks, "linear_attention",
                  config.integer("full_attention_interval", 1, kMaxRepeats, 4));
  decoder.submodel.spares.emplace_back("mtp.");
  if (!isNext)
    config.refuse("mlp_only_layers", "it in this architecture");
  decoder.reserve({"intermediate_size", "linear_conv_kernel_dim",
                   "linear_num_key_heads", "linear_num_value_heads",
                   "linear_key_head_dim", "linear_value_head_dim"});

  decoder.headState = Decoder::AfterNorm;
  decoder.submodel.declareHead =
      std::bind_front(declareQwenHead, decoder, attention, hasExperts, isTied);

  decoder.addEnds(isTied);
  decoder.forEachBlock(
      [&](const std::string &block, int64_t index) {
        if (!recurs[index])
          decoder.addResidual(block + "self_attn",
                              decoder.addAttention(block, attention));
        else
          decoder.addResidual(
              block + "linear_attn",
              addDeltaNet(decoder, block + "linear_attn.", storage, isNext));
        addFeedForward(decoder, block,
                       isNext ? hasQwenExperts(config, index) : hasExperts,
                       storage);
      },
      decoder.nameLaterNorms());
}

std::vector<Submodel> qfuse::declareQwen35(Keys config,
                                           const Storage &storage) {
  bool hasExperts = StringRef(config.string("model_type")).contains("moe");
  return declareQwenMultimodal(
      config, 32768, [&](Decoder &decoder, bool isTied) {
        declareText(storage, hasExperts, /*isNext=*/false, decoder, isTied);
      });
}

std::vector<Submodel> qfuse::declareQwen3Next(Keys config,
                                              const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/32768);
  declareText(storage, /*hasExperts=*/true, /*isNext=*/true, decoder,
              config.boolean("tie_word_embeddings", false));
  return {decoder.finish()};
}
