//===- Decoder.cpp - What transformer decoders share ----------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

Decoder::Decoder(Keys keys)
    : config(std::move(keys)), hidden(config.dimension("hidden_size")),
      blocks(config.integer("num_hidden_layers", 1, kMaxRepeats)),
      part{"language model",
           {{"", ""},
            {"", "language_model."},
            {"model.", "model.language_model."}}} {}

Decoder::Heads Decoder::readHeads() {
  int64_t queries = config.integer("num_attention_heads", 1, kMaxRepeats);
  return {queries,
          config.integer("num_key_value_heads", 1, kMaxRepeats, queries),
          config.dimension("head_dim", hidden / queries)};
}

void Decoder::addEnds(bool isTied, StringRef embedding, StringRef head) {
  int64_t vocabulary = config.dimension("vocab_size");
  part.layers.push_back({embedding.str(), LayerKind::Embedding, vocabulary,
                         hidden,
                         /*bias=*/false, /*isVocabulary=*/true});
  part.layers.back().tiedTo = isTied ? head : "";
  part.other("model.", {"norm"});
  if (isTied)
    part.other("", {head});
  else
    part.layers.push_back({head.str(), LayerKind::Linear, vocabulary, hidden,
                           /*bias=*/false, /*isVocabulary=*/true});
}

void Decoder::forEachBlock(
    function_ref<void(const std::string &, int64_t)> body,
    ArrayRef<StringRef> norms) {
  for (int64_t index = 0; index < blocks; ++index) {
    std::string block = formatv("model.layers.{0}.", index);
    part.other(block, norms);
    body(block, index);
  }
}

void Decoder::addAttention(const std::string &block,
                           const Attention &attention) {
  std::string prefix = block + "self_attn.";
  int64_t queries = attention.heads.queries * attention.heads.size;
  int64_t keys = attention.heads.keyValues * attention.heads.size;
  part.linear(prefix + "q_proj", attention.isGated ? 2 * queries : queries,
              hidden, attention.inputBias);
  part.linear(prefix + "k_proj", keys, hidden, attention.inputBias);
  part.linear(prefix + "v_proj", keys, hidden, attention.inputBias);
  part.linear(prefix + "o_proj", hidden, queries, attention.outputBias);
  if (attention.hasNorms)
    part.other(prefix, {"q_norm", "k_norm"});
}

void Decoder::addMlp(const std::string &prefix, int64_t width, bool bias) {
  part.linear(prefix + "gate_proj", width, hidden, bias);
  part.linear(prefix + "up_proj", width, hidden, bias);
  part.linear(prefix + "down_proj", hidden, width, bias);
}
