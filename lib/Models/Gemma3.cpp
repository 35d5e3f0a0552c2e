//===- Gemma3.cpp - Gemma 3 -----------------------------------------------===//
//
// Each branch has a norm after it too. Most decoder blocks slide, and have
// their own theta. An image's tokens see each other.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Gemma.h"

using namespace qfuse;
using mlir::Value;

double qfuse::findEmbeddingScale(const Keys &outer, int64_t size) {
  return roundTo(findModelType(outer.json()).value_or(FloatKind::F32),
                 std::sqrt(float(size)));
}

void qfuse::setUpGemma(Decoder &decoder, const Keys &outer) {
  Keys config = decoder.config;
  decoder.reserve({"hidden_act", "hidden_activation", "cache_implementation",
                   "final_logit_softcapping", "sliding_window"});
  decoder.activation = [=] {
    return readActivation(config, "gelu_pytorch_tanh", "hidden_activation");
  };
  // An image's embeddings come scaled.
  decoder.afterEmbedding = [scale = findEmbeddingScale(outer, decoder.hidden)](
                               Graph &graph, Value x) {
    Formula formula(graph, x, {widthOf(x)});
    auto [m, column] = formula.getLoops<2>();
    Scalar own = formula.read(x, {m, column});
    return formula.give(select(formula.read(graph.input(Port::Tokens), {m}) < 0,
                               own, own * scale));
  };
  if (config.has("final_logit_softcapping"))
    decoder.afterHead = [=](Graph &graph, Value logits) mutable {
      double cap = config.real("final_logit_softcapping");
      return graph.map(
          logits, [&](ArrayRef<Scalar> x) { return tanh(x[0] / cap) * cap; });
    };
}

Step qfuse::wrapAttention(Decoder &decoder, const std::string &block,
                          const Step &step) {
  const char *after =
      decoder.isGguf ? "post_attention_norm" : "post_attention_layernorm";
  return chain({decoder.norm(block + "input_layernorm", decoder.hidden), step,
                decoder.norm(block + after, decoder.hidden)});
}

Step qfuse::wrapMlp(Decoder &decoder, const std::string &block,
                    const Step &step) {
  return chain(
      {decoder.norm(block + "pre_feedforward_layernorm", decoder.hidden), step,
       decoder.norm(block + "post_feedforward_layernorm", decoder.hidden)});
}

static Submodel declareGemma3Text(const Keys &outer, Keys config, bool isTied) {
  Decoder decoder(config, /*defaultMaxPositions=*/131072);
  setUpGemma(decoder, outer);
  decoder.hasGainsLessOne = true;
  decoder.defaultVocabulary = 262208;
  decoder.reserve({"rope_local_base_freq", "query_pre_attn_scalar"});
  std::vector<bool> slides = readPattern(
      config, decoder.blocks, "sliding_attention",
      config.integer(chooseSynonym(config, {"sliding_window_pattern",
                                            "_sliding_window_pattern"}),
                     1, kMaxRepeats, 6));
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{
      .heads = decoder.readHeads(256, 8, 4),
      .inputBias = bias,
      .outputBias = bias,
      .hasNorms = true,
      .readScale =
          [=]() mutable {
            return 1 / std::sqrt(config.real("query_pre_attn_scalar", 256));
          },
      .seesImages = outer.has("vision_config")};

  decoder.addEnds(isTied);
  auto addBlock = [&](const std::string &block, int64_t index) {
    RopeSetting rope = {.defaultTheta = 1e6, .layerType = "full_attention"};
    if (slides[index])
      rope = {.isScaled = false,
              .layerType = "sliding_attention",
              .thetaKey = "rope_local_base_freq"};
    attention.readRope = [=] { return rope; };
    attention.readWindow = slides[index] ? slideBy(config, 4096) : ReadWindow();
    Step mlp =
        decoder.addMlp(block + "mlp.", {config.dimension("intermediate_size")});
    decoder.addStep(
        block + "self_attn",
        residual(wrapAttention(decoder, block,
                               decoder.addAttention(block, attention))));
    decoder.addStep(block + "mlp", residual(wrapMlp(decoder, block, mlp)));
  };
  decoder.forEachBlock(addBlock, /*norms=*/{});
  return decoder.finish();
}

std::vector<Submodel> qfuse::declareGemma3(Keys config,
                                           const Storage &storage) {
  config.provenance(
      {"boi_token_index", "eoi_token_index", "mm_tokens_per_image"});
  std::vector<Submodel> submodels = {
      declareNested(config, storage, std::bind_front(declareGemma3Text, config),
                    {}, /*isTiedByDefault=*/true)};
  if (config.has("vision_config"))
    submodels.push_back(
        declareSigLip(config, submodels.front().layers.front().k));
  return submodels;
}
