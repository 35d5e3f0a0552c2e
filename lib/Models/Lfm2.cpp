//===- Lfm2.cpp - LFM2 ----------------------------------------------------===//
//
// Most decoder blocks mix tokens with a short gated convolution.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

static Step addShortConvolution(Decoder &decoder, const std::string &prefix) {
  Keys config = decoder.config;
  int64_t hidden = decoder.hidden;
  bool bias = config.boolean("conv_bias", false);
  Step input = decoder.linear(prefix + "in_proj", 3 * hidden, hidden, bias);
  Step output = decoder.linear(prefix + "out_proj", hidden, hidden, bias);
  decoder.submodel.other(prefix, {"conv"});
  return [=](Graph &graph, Value x) mutable {
    Value all = input(
        graph, graph.row<MaskOp>(x.getType(), x, graph.input(Port::Unmasked)));
    auto third = [&](int64_t index) {
      return graph.columns(all, index * hidden, hidden);
    };
    Value gates = third(0);
    Value y =
        graph.convolve(graph.multiply(gates, third(2)), prefix + "conv.weight",
                       config.integer("conv_L_cache", 1, kMaxTaps, 3));
    if (bias)
      y = graph.add(y, graph.array(prefix + "conv.bias", hidden));
    return output(graph, graph.multiply(third(1), y));
  };
}

static int64_t readAdjustedWidth(Keys config) {
  int64_t width = config.dimension(
      config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  int64_t multiple = config.dimension("block_multiple_of", 256);
  StringRef key = "block_ffn_dim_multiplier";
  double factor = std::min(config.real(key, 1), double(kMaxRepeats));
  if (!config.boolean("block_auto_adjust_ff_dim", true))
    return width;
  width = 2 * width / 3;
  bool isNull = config.json().contains(key) && !config.has(key);
  return isNull ? width : roundUp(int64_t(factor * double(width)), multiple);
}

std::vector<Submodel> qfuse::declareLfm2(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/128000);
  decoder.epsilon = {decoder.isGguf ? "rms_norm_eps" : "norm_eps", 1e-5};
  decoder.rope.defaultTheta = 1e6;
  decoder.finalNormName = "model.embedding_norm";
  // Liquid's own training code reads most of these, and transformers none.
  decoder.reserve({"block_dim", "block_mlp_init_scale", "block_norm_eps",
                   "block_out_init_scale", "block_use_swiglu",
                   "block_use_xavier_init", "conv_dim", "conv_dim_out",
                   "conv_use_xavier_init", "num_heads", "theta", "use_pos_enc",
                   "conv_L_cache", "intermediate_size"});
  std::vector<std::string> types =
      readLayerTypes(config, decoder.blocks, {"full_attention", "conv"});
  std::vector<int64_t> listed =
      config.integers("full_attn_idxs", 0, kMaxRepeats);
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .hasNorms = true,
                               .names = {.output = "out_proj",
                                         .queryNorm = "q_layernorm",
                                         .keyNorm = "k_layernorm"}};
  Decoder::Mlp mlp{.width = readAdjustedWidth(config),
                   .names = {"w1", "w3", "w2"}};

  decoder.addEnds(config.boolean("tie_embedding",
                                 config.boolean("tie_word_embeddings", true)));
  auto addBlock = [&](const std::string &block, int64_t index) {
    if (types.empty()
            ? !config.has("full_attn_idxs") || llvm::is_contained(listed, index)
            : types[index] != "conv")
      decoder.addResidual(block + "self_attn",
                          decoder.addAttention(block, attention));
    else
      decoder.addResidual(block + "conv",
                          addShortConvolution(decoder, block + "conv."));
    decoder.addResidual(block + "feed_forward",
                        decoder.addMlp(block + "feed_forward.", mlp));
  };
  decoder.forEachBlock(addBlock, {"operator_norm", "ffn_norm"});
  return {decoder.finish()};
}
