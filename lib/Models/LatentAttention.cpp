//===- LatentAttention.cpp - Attention over one small cache ---------------===//
//
// A token's keys and values for all heads are linear in one "latent" row,
// through `kv_b_proj`. So the cache holds only that row, and one rotated key
// that the heads share. Each head takes its query back through its keys' rows
// of that layer, attends to the latent rows, and takes the result through its
// values'.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

/// These norms ignore the config's epsilon, as in the models' own code.
static constexpr SubmodelBuilder::Epsilon kLatentEpsilon = {"", 1e-6};

static Step addQueries(Decoder &decoder, const std::string &prefix,
                       int64_t width, bool bias) {
  Keys &config = decoder.config;
  bool isNull = config.json().contains("q_lora_rank");
  int64_t rank = config.integer("q_lora_rank", 0, kMaxDimension,
                                isNull ? std::optional(0) : std::nullopt);
  if (rank == 0)
    return decoder.linear(prefix + "q_proj", width, decoder.hidden);
  Step down = decoder.linear(prefix + "q_a_proj", rank, decoder.hidden, bias);
  Step norm = decoder.rmsNorm(prefix + "q_a_layernorm", rank, kLatentEpsilon);
  Step up = decoder.linear(prefix + "q_b_proj", width, rank);
  return chain({down, norm, up});
}

/// Returns the names of the two stacks. llama.cpp and MLX store them as such,
/// and others only the layer whose rows they are.
static std::array<std::string, 2>
addHeadStacks(Decoder &decoder, const std::string &prefix,
              const Storage &storage, int64_t heads, int64_t latent,
              int64_t keySize, int64_t valueSize) {
  Submodel &submodel = decoder.submodel;
  std::string keys = prefix + "embed_q", values = prefix + "unembed_out",
              whole = prefix + "kv_b_proj";
  if (storage.hasTensorUnder(submodel, keys)) {
    for (int64_t head : llvm::seq(heads)) {
      submodel.linear(formatv("{0}[{1}]", keys, head), latent, keySize);
      submodel.linear(formatv("{0}[{1}]", values, head), valueSize, latent);
    }
    return {keys, values};
  }
  int64_t period = keySize + valueSize;
  submodel.linear(whole, heads * period, latent);
  std::vector<HeadStack> &stacks = submodel.forward.headStacks;
  stacks.push_back(
      {keys, whole, heads, keySize, 0, period, /*isTransposed=*/true});
  stacks.push_back({values, whole, heads, valueSize, keySize, period,
                    /*isTransposed=*/false});
  return {keys, values};
}

Step Decoder::addLatentAttention(const std::string &block,
                                 const Storage &storage) {
  std::string prefix = block + "self_attn.";
  int64_t heads = config.integer("num_attention_heads", 1, kMaxRepeats);
  int64_t latent = config.dimension("kv_lora_rank"),
          turned = config.dimension("qk_rope_head_dim");
  int64_t plain = config.dimension("qk_nope_head_dim"), size = plain + turned;
  int64_t valueSize = config.dimension("v_head_dim");
  bool bias = config.boolean("attention_bias", false);
  Step q = addQueries(*this, prefix, heads * size, bias);
  Step kv =
      linear(prefix + "kv_a_proj_with_mqa", latent + turned, hidden, bias);
  Step kvNorm = rmsNorm(prefix + "kv_a_layernorm", latent, kLatentEpsilon);
  auto stacks =
      addHeadStacks(*this, prefix, storage, heads, latent, plain, valueSize);
  Step o = linear(prefix + "o_proj", hidden, heads * valueSize, bias);
  reserve({"head_dim", "qk_head_dim", "num_key_value_heads"});

  return [=, config = config, rope = rope, name = nameCache(currentBlock),
          byDefault = defaultMaxPositions](Graph &graph, Value x) mutable {
    Rotation rotation = buildRotation(
        graph, config, turned, readMaxPositions(config, byDefault), rope);
    bool isInterleaved = config.boolean("rope_interleave", true);
    auto turn = [&](Value rows, int64_t first, int64_t period) {
      return graph.rotate(graph.columns(rows, first, turned, period),
                          rotation.angles, turned, isInterleaved);
    };
    Value queries = q(graph, x), both = kv(graph, x);
    Value keys = kvNorm(graph, graph.columns(both, 0, latent));
    keys = graph.join(keys, turn(both, latent, latent + turned));
    Value taken = graph.headLinear(
        stacks[0], graph.columns(queries, 0, plain, size), heads);
    queries = graph.join(taken, turn(queries, plain, size), heads);
    Value mixed = graph.attend(
        queries, keys, /*values=*/nullptr, latent + turned, name, /*window=*/{},
        {.scale = rotation.temperature / std::sqrt(double(size)),
         .latent = latent});
    return o(graph, graph.headLinear(stacks[1], mixed, heads));
  };
}
