//===- Attention.cpp - A decoder's attention ------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

ReadWindow qfuse::slideBy(Keys config, int64_t byDefault) {
  return [config = std::move(config),
          byDefault]() mutable -> std::optional<int64_t> {
    StringRef key = "sliding_window";
    int64_t window = config.integer(
        key, 0, INT32_MAX, config.json().contains(key) ? 0 : byDefault);
    return window != 0 ? std::optional(window) : std::nullopt;
  };
}

Decoder::Heads Decoder::readHeads(std::optional<int64_t> defaultSize,
                                  std::optional<int64_t> defaultQueries,
                                  std::optional<int64_t> defaultKeyValues) {
  int64_t queries =
      config.integer(chooseSynonym(config, {"num_attention_heads", "n_head"}),
                     1, kMaxRepeats, defaultQueries);
  int64_t keyValues = config.integer("num_key_value_heads", 1, kMaxRepeats,
                                     defaultKeyValues.value_or(queries));
  if (queries % keyValues != 0)
    config.reject("num_key_value_heads", "must divide 'num_attention_heads'");
  return {queries, keyValues,
          config.dimension("head_dim", defaultSize.value_or(hidden / queries))};
}

std::string Decoder::nameCache(int64_t block) const {
  return formatv("{0}{1}.cache", blockPrefix, firstBlock + block);
}

Decoder::Attend Decoder::attend(const Attention &attention,
                                const std::string &sinks) {
  reserve({"rope_theta", "rope_scaling", "rope_parameters",
           "partial_rotary_factor"});
  return [attention, sinks, config = config, rope = rope,
          name = nameCache(attention.cacheOf.value_or(currentBlock)),
          byDefault = defaultMaxPositions](Graph &graph, Value queries,
                                           Value keys, Value values) -> Value {
    int64_t size = attention.heads.size;
    Graph::Scoring scoring = {};
    if (attention.readScale)
      scoring.scale = attention.readScale();
    else
      Keys(config).restates("query_pre_attn_scalar", size, "the heads' size");
    if (attention.hasRope) {
      Rotation rotation = buildRotation(
          graph, config, size, readMaxPositions(config, byDefault),
          attention.readRope ? attention.readRope() : rope);
      queries =
          graph.rotate(queries, rotation.angles, size, attention.isInterleaved);
      if (rotation.queryFactors)
        queries = graph.scale(queries, rotation.queryFactors);
      if (keys)
        keys =
            graph.rotate(keys, rotation.angles, size, attention.isInterleaved);
    }
    if (attention.hasSinks)
      scoring.sinks = graph.array(sinks, attention.heads.queries);
    if (attention.seesImages)
      scoring.ahead = graph.input(Port::Ahead);
    return graph.attend(
        queries, keys, values, size, name,
        attention.readWindow ? attention.readWindow() : std::nullopt, scoring);
  };
}

using Triple = std::array<Value, 3>;

/// Declares the layers that give the queries, the keys and the values. The last
/// two are null if the attention reads another's cache.
static std::function<Triple(Graph &, Value)>
addInputs(Decoder &decoder, const std::string &prefix,
          const Decoder::Attention &attention) {
  auto [heads, keyHeads, size] = attention.heads;
  int64_t queries = (attention.gates == Decoder::Attention::PerValue ? 2 : 1) *
                    heads * size,
          keys = keyHeads * size;
  auto add = [&](StringRef name, int64_t n) {
    return decoder.linear(prefix + name.str(), n, decoder.hidden,
                          attention.inputBias);
  };
  if (!attention.names.joined.empty())
    return [=, joined = add(attention.names.joined, queries + 2 * keys)](
               Graph &graph, Value x) {
      Value all = joined(graph, x);
      return Triple{graph.columns(all, 0, queries),
                    graph.columns(all, queries, keys),
                    graph.columns(all, queries + keys, keys)};
    };
  Step q = add("q_proj", queries),
       k = attention.cacheOf ? Step() : add("k_proj", keys);
  Step v = !k || attention.valuesAreKeys ? Step() : add("v_proj", keys);
  return [=](Graph &graph, Value x) {
    Triple rows = {q(graph, x), k ? k(graph, x) : nullptr};
    rows[2] = v ? v(graph, x) : rows[1];
    return rows;
  };
}

Step Decoder::addAttention(const std::string &block,
                           const Attention &attention) {
  const Attention::Names &names = attention.names;
  std::string prefix = block + names.module.str();
  int64_t size = attention.heads.size;
  auto inputs = addInputs(*this, prefix, attention);
  Step o = linear(prefix + names.output.str(), hidden,
                  attention.heads.queries * size, attention.outputBias);
  Step g, qNorm, kNorm;
  if (attention.gates == Attention::PerHead)
    g = linear(prefix + "g_proj", attention.heads.queries, hidden);
  if (attention.hasNorms)
    qNorm = norm(prefix + names.queryNorm.str(), size);
  if (attention.hasNorms && !attention.cacheOf)
    kNorm = norm(prefix + names.keyNorm.str(), size);
  // Published checkpoints keep the modules that a shared cache makes idle.
  if (attention.cacheOf)
    for (const char *name : {"k_proj", "v_proj", "k_norm", "v_norm"})
      submodel.spares.push_back(prefix + name);

  return [=, config = config, epsilon = epsilon,
          attend = attend(attention, prefix + "sinks")](Graph &graph,
                                                        Value x) mutable {
    for (StringRef key : {"use_qk_norm", "qk_norm"})
      config.restates(key, attention.hasNorms, "the architecture");
    auto [queries, keys, values] = inputs(graph, x);
    Value gates = g ? g(graph, x) : nullptr;
    if (attention.gates ==
        Attention::PerValue) { // Each head's follow its query.
      gates = graph.columns(queries, size, size, 2 * size);
      queries = graph.columns(queries, 0, size, 2 * size);
    }
    if (qNorm)
      queries = qNorm(graph, queries);
    if (kNorm)
      keys = kNorm(graph, keys);
    if (values && attention.normalizesValues)
      values = graph.normalize(values, size, epsilon.read(config));
    Value y = attend(graph, queries, keys, values);
    return o(graph, gates ? graph.gatePieces(y, gates) : y);
  };
}
