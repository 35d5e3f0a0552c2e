//===- Gpt2.cpp - GPT-2 ---------------------------------------------------===//
//
// It has layer norms, biases and a table of positions, and no RoPE and no gate.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

static Step addPositionTable(Decoder &decoder, const std::string &name) {
  int64_t positions =
      readMaxPositions(decoder.config, decoder.defaultMaxPositions);
  decoder.table(name, positions, decoder.hidden);
  return [=](Graph &graph, Value x) {
    graph.hasPositionTable = true;
    Value entries = graph.mapPositions(
        [&](Scalar position) { return min(position, double(positions - 1)); });
    Value table = graph.weight(graph.findLayer(name));
    return graph.add(x, EmbedOp::create(graph, x.getType(), entries,
                                        /*given=*/nullptr, table));
  };
}

std::vector<Submodel> qfuse::declareGpt2(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/1024);
  if (!decoder.isGguf)
    decoder.submodel.spellings = {
        {"", ""}, {"transformer.", ""}, {"transformer.", "model."}};
  decoder.blockPrefix = "transformer.h.";
  decoder.finalNormName = "transformer.ln_f";
  decoder.hasLayerNorms = true;
  decoder.epsilon = {"layer_norm_epsilon", 1e-5};
  decoder.reserve({"n_ctx", "n_special", "predict_special_tokens",
                   "reorder_and_upcast_attn", "summary_activation",
                   "summary_proj_to_labels", "summary_type",
                   "summary_use_proj"});
  int64_t hidden = decoder.hidden,
          width = config.dimension(
              chooseSynonym(config, {"n_inner", "intermediate_size"}),
              4 * hidden);
  Decoder::Attention attention{
      .heads = decoder.readHeads(),
      .inputBias = true,
      .outputBias = true,
      .hasRope = false,
      .names = {.module = "attn.", .output = "c_proj", .joined = "c_attn"}};
  Step activate = [=](Graph &graph, Value x) {
    return graph.activate(
        readActivation(config, "gelu_new", "activation_function"), x);
  };

  decoder.addEnds(config.boolean("tie_word_embeddings", true),
                  "transformer.wte");
  decoder.afterEmbedding = addPositionTable(decoder, "transformer.wpe");
  auto addBlock = [&](const std::string &block, int64_t index) {
    attention.readScale = [=, size = attention.heads.size]() mutable {
      double scale = config.boolean("scale_attn_weights", true)
                         ? 1 / std::sqrt(double(size))
                         : 1;
      return config.boolean("scale_attn_by_inverse_layer_idx", false)
                 ? scale / double(index + 1)
                 : scale;
    };
    // Old checkpoints store the causal mask.
    for (const char *mask : {"attn.bias", "attn.masked_bias"})
      decoder.submodel.spares.push_back(block + mask);
    decoder.addResidual(block + "attn", decoder.addAttention(block, attention));
    decoder.addResidual(
        block + "mlp",
        chain({decoder.linear(block + "mlp.c_fc", width, hidden, /*bias=*/true),
               activate,
               decoder.linear(block + "mlp.c_proj", hidden, width,
                              /*bias=*/true)}));
  };
  decoder.forEachBlock(addBlock, {"ln_1", "ln_2"});
  return {decoder.finish()};
}
