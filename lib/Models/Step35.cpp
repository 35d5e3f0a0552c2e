//===- Step35.cpp - Step-3.5 ----------------------------------------------===//
//
// Experts are one linear each, as AutoRound saves them. The prediction layers
// after the last block are not declared.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace qfuse;

static Decoder::Heads readHeads(Keys config, int64_t defaultSize) {
  return {config.integer("num_attention_heads", 1, kMaxRepeats),
          config.integer("num_attention_groups", 1, kMaxRepeats),
          config.dimension("head_dim", defaultSize)};
}

static std::set<int64_t> readExpertBlocks(Keys &config) {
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

static void addExperts(Decoder &decoder, const std::string &block) {
  Keys &config = decoder.config;
  int64_t experts = config.integer("moe_num_experts", 1, kMaxRepeats);
  int64_t width = config.dimension("moe_intermediate_size");
  decoder.part.linear(block + "moe.gate", experts, decoder.hidden);
  for (int64_t expert = 0; expert < experts; ++expert)
    decoder.addMlp(formatv("{0}moe.experts.{1}.", block, expert), width);

  // vLLM nests the shared expert in `moe`, and configs use either name.
  size_t first = decoder.part.layers.size();
  decoder.addMlp(block + "share_expert.", config.dimension("share_expert_dim"));
  for (DeclaredLayer &layer : llvm::drop_begin(decoder.part.layers, first))
    layer.alias = block + "moe." + layer.name.substr(block.size());
}

std::vector<ModelPart> qfuse::declareStep35(Keys config) {
  Decoder decoder(config);
  Decoder::Heads full = readHeads(config, 128), sliding = full;
  if (config.has("attention_other_setting"))
    sliding = readHeads(config.object("attention_other_setting"), full.size);
  std::vector<std::string> types = config.strings("layer_types");
  std::set<int64_t> expertBlocks = readExpertBlocks(config);
  bool hasGates = config.boolean("use_head_wise_attn_gate", false);

  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    bool isFull = index < std::ssize(types) ? types[index] == "full_attention"
                                            : index % 4 == 0;
    Decoder::Heads heads = isFull ? full : sliding;
    decoder.addAttention(block, {.heads = heads, .hasNorms = true});
    if (hasGates)
      decoder.part.linear(block + "self_attn.g_proj", heads.queries,
                          decoder.hidden);
    if (expertBlocks.contains(index))
      addExperts(decoder, block);
    else
      decoder.addMlp(block + "mlp.", config.dimension("intermediate_size"));
  });
  return {decoder.part};
}
