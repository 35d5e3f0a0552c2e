//===- GgufEncoder.cpp - The config of an encoder in a GGUF file ----------===//

#include "qfuse/Models/Architecture.h"

using namespace qfuse;

/// A file must have each of these, less "bert.".
static constexpr std::pair<StringRef, StringRef> kEncoderKeys[] = {
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.layer_norm_epsilon", "layer_norm_eps"}};

Expected<Document> qfuse::describeGgufEncoder(const Checkpoint &checkpoint) {
  auto get = [&](StringRef key) {
    return Json(
        checkpoint.metadata->value(("bert." + key).str(), SortedJson()));
  };
  Json config = {{"model_type", "bert"},
                 {kLayoutKey, "gguf"},
                 {"is_decoder", get("attention.causal")}};
  for (auto [from, to] : kEncoderKeys) {
    const Json &value = config[to.str()] = get(from);
    if (!value.is_number())
      return fail("{0}: 'bert.{1}' is {2}; expected a number", checkpoint.path,
                  from, value.is_null() ? "missing" : excerpt(value));
  }
  for (auto [name, key] : {std::pair("token_embd.weight", "vocab_size"),
                           {"token_types.weight", "type_vocab_size"},
                           {"cls.output.weight", "num_labels"}})
    if (const Tensor *table = checkpoint.find(name);
        table && !table->shape.empty())
      config[key] = table->shape.front();
  if (config.contains("num_labels") != checkpoint.has("cls", "weight"))
    return fail("{0}: its head lacks a layer, such as BERT's pooler, which "
                "llama.cpp's converter drops\nnote: compile the reranker's "
                "safetensors",
                checkpoint.path);
  if (config.contains("num_labels"))
    config["architectures"] = Json::array({"BertForSequenceClassification"});
  return Document{checkpoint.path, std::move(config)};
}
