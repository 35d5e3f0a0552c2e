//===- GptOss.cpp - gpt-oss -----------------------------------------------===//
//
// Every other decoder block slides, and each head has a sink. The router and
// the experts have biases.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;
using mlir::Value;

static Value combineClamped(Keys config, Graph &graph, Value gates,
                            Value values) {
  double limit = config.real("swiglu_limit", 7),
         alpha = config.real("swiglu_alpha", 1.702);
  return graph.map({gates, values}, [&](ArrayRef<Scalar> x) {
    Scalar gate = min(x[0], limit), value = max(min(x[1], limit), -limit);
    return (value + 1) * gate / (exp(min(gate * -alpha, 80)) + 1);
  });
}

std::vector<Submodel> qfuse::declareGptOss(Keys config,
                                           const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/131072);
  decoder.epsilon.byDefault = 1e-5;
  decoder.rope.defaultTheta = 150000;
  requireRope(decoder);
  decoder.reserve({"hidden_act", "experts_per_token", "initial_context_length",
                   "sliding_window"});
  std::vector<bool> slides =
      readPattern(config, decoder.blocks, "sliding_attention", 2);
  bool bias = config.boolean("attention_bias", true);
  Decoder::Attention attention{.heads = decoder.readHeads(64),
                               .inputBias = bias,
                               .outputBias = bias,
                               .hasSinks = true};
  ExpertForm form{.usualNaming = ExpertNaming::Fused,
                  .mlxNaming = ExpertNaming::Stacked,
                  .bias = true,
                  .alternates = true,
                  .combine = std::bind_front(combineClamped, config)};

  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  auto addBlock = [&](const std::string &block, int64_t index) {
    attention.readWindow = slides[index] ? slideBy(config, 128) : ReadWindow();
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    Experts experts(decoder, block + "mlp.", storage, readExpertCount(config),
                    config.dimension("intermediate_size"), form);
    decoder.addResidual(block + "mlp",
                        addSoftmaxExperts(decoder, block + "mlp.router",
                                          /*bias=*/true, experts));
  };
  decoder.forEachBlock(addBlock, decoder.nameLaterNorms());
  return {decoder.finish()};
}
