//===- InternLm2.cpp - InternLM2 ------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

/// For each key head, `wqkv` holds its query heads, then the key head, then the
/// value head.
static Step addAttention(Decoder &decoder, const std::string &prefix,
                         Decoder::Heads heads, bool bias) {
  int64_t size = heads.size, queries = heads.queries / heads.keyValues * size,
          period = queries + 2 * size;
  Step input = decoder.linear(prefix + "wqkv", heads.keyValues * period,
                              decoder.hidden, bias);
  Step output =
      decoder.linear(prefix + "wo", decoder.hidden, heads.queries * size, bias);
  return [=, attend = decoder.attend({heads})](Graph &graph, Value x) {
    Value all = input(graph, x), q = graph.columns(all, 0, queries, period);
    Value k = graph.columns(all, queries, size, period);
    Value v = graph.columns(all, queries + size, size, period);
    return output(graph, attend(graph, q, k, v));
  };
}

std::vector<Submodel> qfuse::declareInternLm2(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/2048);
  Decoder::Heads heads = decoder.readHeads();
  int64_t width = config.dimension("intermediate_size");
  bool bias = config.boolean("bias", true);
  decoder.addEnds(config.boolean("tie_word_embeddings", false),
                  "model.tok_embeddings", "output");
  auto addBlock = [&](const std::string &block, int64_t) {
    decoder.addResidual(
        block + "attention",
        addAttention(decoder, block + "attention.", heads, bias));
    decoder.addResidual(
        block + "feed_forward",
        decoder.addMlp(block + "feed_forward.",
                       {.width = width, .names = {"w1", "w3", "w2"}}));
  };
  decoder.forEachBlock(addBlock, {"attention_norm", "ffn_norm"});
  return {decoder.finish()};
}
