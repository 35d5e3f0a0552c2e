//===- Decoder.cpp - What transformer decoders share ----------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

Decoder::Decoder(Keys keys, int64_t defaultMaxPositions)
    : SubmodelBuilder{std::move(keys),
                      {"language model",
                       {{"", ""},
                        {"model.", ""},
                        {"", "language_model."},
                        {"model.", "language_model."},
                        // Some versions of transformers 5 save Qwen3.5 with the
                        // prefix doubled.
                        {"model.", "model.language_model.language_model."
                                   "language_model."},
                        {"model.", "model.language_model."}}}},
      hidden(config.dimension("hidden_size")),
      blocks(config.integer("num_hidden_layers", 1, kMaxRepeats)),
      defaultMaxPositions(defaultMaxPositions) {
  // GGUF numbers its prediction heads as further blocks.
  if (!isGguf)
    return;
  for (int64_t head :
       llvm::seq(config.integer("num_nextn_predict_layers", 0, kMaxRepeats, 0)))
    submodel.spares.push_back(formatv("blk.{0}.", blocks + head));
}

static int64_t readMaxPositions(Keys config, int64_t byDefault) {
  return config.integer("max_position_embeddings", 1, INT32_MAX, byDefault);
}

/// Dual chunk attention equals plain attention within its first chunk, so the
/// model's positions are limited to that chunk.
static int64_t limitToFirstChunk(Keys config, int64_t positions,
                                 const ForwardPass::Setting &setting) {
  Keys chunks = config.object("dual_chunk_attention_config");
  if (chunks.json().empty())
    return positions;
  int64_t limit = chunks.integer("chunk_size", 1, INT32_MAX);
  limit = std::min(limit, chunks.integer("original_max_position_embeddings", 1,
                                         INT32_MAX, limit));
  if (limit < positions)
    setting.log.note(formatv("{0}: without dual chunk attention, the model has "
                             "{1:N} positions and not {2:N}",
                             setting.source, limit, positions));
  return std::min(limit, positions);
}

std::vector<std::string> qfuse::readLayerTypes(Keys config, int64_t blocks,
                                               ArrayRef<StringRef> known,
                                               bool isOpenEnded) {
  std::vector<std::string> types = config.strings("layer_types");
  if (isOpenEnded ? std::ssize(types) < blocks
                  : !types.empty() && std::ssize(types) != blocks) {
    config.reject("layer_types", "must have one entry for each layer");
    return {};
  }
  // transformers still takes these older names.
  llvm::replace(types, std::string("attention"), std::string("full_attention"));
  llvm::replace(types, std::string("mamba"), std::string("linear_attention"));
  for (const std::string &type : ArrayRef(types).take_front(blocks))
    if (!llvm::is_contained(known, type))
      config.reject("layer_types",
                    "has \"" + type +
                        "\", which this model has no settings for");
  return types;
}

Decoder::Heads Decoder::readHeads(std::optional<int64_t> defaultSize) {
  int64_t queries = config.integer("num_attention_heads", 1, kMaxRepeats);
  int64_t keyValues =
      config.integer("num_key_value_heads", 1, kMaxRepeats, queries);
  if (queries % keyValues != 0)
    config.reject("num_key_value_heads", "must divide 'num_attention_heads'");
  return {queries, keyValues,
          config.dimension("head_dim", defaultSize.value_or(hidden / queries))};
}

Step Decoder::norm(const std::string &name, int64_t size) {
  return rmsNorm(name, size, epsilon, hasGainsLessOne && !isGguf);
}

void Decoder::addEnds(bool isTied, StringRef embedding, StringRef head) {
  int64_t vocabulary = config.dimension("vocab_size");
  embeddingName = embedding;
  headName = head;
  submodel.layers.push_back({embeddingName, LayerKind::Embedding, vocabulary,
                             hidden,
                             /*bias=*/false, /*isVocabulary=*/true});
  submodel.layers.back().tiedTo = isTied ? head : "";
  finalNorm = norm(finalNormName, hidden);
  if (isTied)
    return submodel.other("", {head});
  submodel.layers.push_back({headName, LayerKind::Linear, vocabulary, hidden,
                             /*bias=*/false, /*isVocabulary=*/true});
  submodel.layers.back().depth = blocks + 1;
}

void Decoder::forEachBlock(
    function_ref<void(const std::string &, int64_t)> body,
    ArrayRef<StringRef> norms) {
  for (currentBlock = 0; currentBlock < blocks; ++currentBlock) {
    int64_t number = firstBlock + currentBlock;
    std::string block = formatv("{0}{1}.", blockPrefix, number);
    pendingNorms.clear();
    for (StringRef name : llvm::reverse(norms))
      pendingNorms.push_back(norm(block + name.str(), hidden));
    size_t first = submodel.layers.size();
    body(block, number);
    for (DeclaredLayer &layer : llvm::drop_begin(submodel.layers, first))
      layer.depth = currentBlock + 1;
  }
}

void Decoder::addResidual(const std::string &name, Step step) {
  residuals.push_back(
      {currentBlock, name, pendingNorms.back(), std::move(step)});
  pendingNorms.pop_back();
}

Decoder::Attend Decoder::attend(const Attention &attention) {
  reserve({"rope_theta", "rope_scaling", "rope_parameters",
           "partial_rotary_factor"});
  return [attention, config = config, rope = rope,
          name = formatv("model.layers.{0}.cache", currentBlock).str(),
          byDefault = defaultMaxPositions](Graph &graph, Value queries,
                                           Value keys, Value values) -> Value {
    int64_t size = attention.heads.size;
    Keys(config).restates("query_pre_attn_scalar", size, "the heads' size");
    Value rotation =
        buildRotation(graph, config, size, readMaxPositions(config, byDefault),
                      attention.readRope ? attention.readRope() : rope);
    std::optional<int64_t> window =
        attention.readWindow ? attention.readWindow() : std::nullopt;
    queries = graph.rotate(queries, rotation, size, attention.isInterleaved);
    keys = graph.rotate(keys, rotation, size, attention.isInterleaved);
    return graph.attend(queries, keys, values, size, name, window);
  };
}

Step Decoder::addAttention(const std::string &block,
                           const Attention &attention) {
  std::string prefix = block + "self_attn.";
  int64_t size = attention.heads.size, queries = attention.heads.queries * size,
          keys = attention.heads.keyValues * size;
  bool holdsGates = attention.gates == Attention::PerValue;
  Step q = linear(prefix + "q_proj", holdsGates ? 2 * queries : queries, hidden,
                  attention.inputBias);
  Step k = linear(prefix + "k_proj", keys, hidden, attention.inputBias);
  Step v = linear(prefix + "v_proj", keys, hidden, attention.inputBias);
  Step o = linear(prefix + "o_proj", hidden, queries, attention.outputBias);
  Step g, qNorm, kNorm;
  if (attention.gates == Attention::PerHead)
    g = linear(prefix + "g_proj", attention.heads.queries, hidden);
  if (attention.hasNorms) {
    qNorm = norm(prefix + "q_norm", size);
    kNorm = norm(prefix + "k_norm", size);
  }

  return [=, config = config, attend = attend(attention)](Graph &graph,
                                                          Value x) mutable {
    for (StringRef key : {"use_qk_norm", "qk_norm"})
      config.restates(key, attention.hasNorms, "the architecture");
    Value queries = q(graph, x), keys = k(graph, x), values = v(graph, x);
    Value gates = g ? g(graph, x) : nullptr;
    if (holdsGates) { // Each head's follow its query.
      gates = graph.columns(queries, size, size, 2 * size);
      queries = graph.columns(queries, 0, size, 2 * size);
    }
    if (qNorm) {
      queries = qNorm(graph, queries);
      keys = kNorm(graph, keys);
    }
    Value y = attend(graph, queries, keys, values);
    return o(graph, gates ? graph.gatePieces(y, gates) : y);
  };
}

Step Decoder::addMlp(const std::string &prefix, const Mlp &mlp) {
  auto add = [&](StringRef name, int64_t n, int64_t k) {
    return linear(prefix + name.str(), n, k, mlp.bias,
                  mlp.alias.empty() ? "" : mlp.alias + name.str());
  };
  Step gate = add(mlp.names[0], mlp.width, hidden),
       up = add(mlp.names[1], mlp.width, hidden);
  Step down = add(mlp.names[2], hidden, mlp.width);
  return [gate, up, down, readLimit = mlp.readLimit,
          config = config](Graph &graph, Value x) {
    Value gates = gate(graph, x), values = up(graph, x);
    return down(graph, graph.gate(readActivation(config), gates, values,
                                  readLimit ? readLimit() : 0));
  };
}

// As in transformers, the last state has been through the final norm, and the
// others are taken before their deepstack embeddings are added. After the last
// comes the same state before that norm.
std::vector<Value> Decoder::buildStates(Graph &graph, ParamOp table,
                                        const Outputs &outputs) {
  Value tokens = graph.input(Port::Tokens),
        given = graph.input(Port::Embeddings);
  Value x = EmbedOp::create(graph, given.getType(), tokens,
                            combine ? Value() : given, graph.weight(table));
  if (combine)
    x = combine(graph, x, given);
  Value deep = deepstack > 0 ? graph.input(Port::Deepstack) : nullptr;
  if (deep)
    deep = graph.row<MaskOp>(deep.getType(), deep,
                             graph.input(Port::HasDeepstack));
  bool needsAllRows =
      llvm::any_of(outputs.hidden,
                   [&](int32_t state) { return state >= blocks; }) ||
      deepstack >= blocks;
  int64_t depth = outputs.getDepth(blocks);

  std::vector<Value> states = {x};
  for (auto [index, residual] : llvm::enumerate(residuals)) {
    if (residual.block >= depth)
      return states;
    // Rows do not interact after the last attention, so only those whose
    // outputs are wanted go on.
    bool isLast = index + 1 == residuals.size();
    if (isLast && !needsAllRows)
      x = graph.takeWanted(x);
    x = graph.call(residual.name, x, [&](Value input) {
      return graph.add(residual.step(graph, residual.norm(graph, input)),
                       input);
    });
    if (!isLast && residuals[index + 1].block == residual.block)
      continue;
    states.push_back(x);
    if (residual.block < deepstack)
      x = graph.add(x, graph.columns(deep, residual.block * hidden, hidden));
  }
  Value normalized = states.back() = finalNorm(graph, x);
  states.push_back(x);
  if (outputs.logits) // The head's input.
    states.push_back(needsAllRows ? graph.takeWanted(normalized) : normalized);
  return states;
}

void Decoder::buildForward(Graph &graph, const ForwardPass::Setting &setting) {
  const Outputs &outputs = setting.outputs;
  graph.start("forward", hidden, deepstack);
  ParamOp table = graph.findLayer({embeddingName, headName});
  std::vector<Value> states = buildStates(graph, table, outputs);

  SmallVector<Value> results;
  if (outputs.logits)
    results.push_back(graph.linear(graph.findLayer({headName, embeddingName}),
                                   states.back()));
  int64_t vocabulary = table.getType().getDimSize(0);
  if (outputs.logits && widthOf(results.front()) != vocabulary)
    config.reject(
        "vocab_size",
        formatv("cannot hold: the embedding has {0} rows and the head {1}",
                vocabulary, widthOf(results.front())));
  for (int32_t index : outputs.hidden)
    results.push_back(states[index]);

  int64_t positions = limitToFirstChunk(
      config,
      extendPositions(config, readMaxPositions(config, defaultMaxPositions)),
      setting);
  SmallVector<Port> ports(outputs.logits, Port::Logits);
  ports.append(outputs.hidden.size(), Port::Hidden);
  graph.finish(results, ports,
               graph.getAttr<LanguageAttr>(
                   hidden, vocabulary, positions,
                   graph.getDenseI32ArrayAttr(outputs.hidden),
                   graph.getDenseI32ArrayAttr(setting.stopTokens),
                   !rope.sections.empty(), deepstack));

  if (!config.boolean("is_causal", true))
    config.reject("is_causal",
                  "is false, and qfuse supports only causal attention");
  // A prediction head leaves unread the keys of its model's other blocks.
  if (outputs.getDepth(blocks) > 0 && !combine)
    checkUnreadKeys(config, setting.source, setting.log);
}

Submodel Decoder::finish() {
  Submodel result = std::move(submodel);
  submodel = {};
  result.forward = {
      [self = *this](Graph &graph,
                     const ForwardPass::Setting &setting) mutable {
        self.buildForward(graph, setting);
      },
      blocks};
  if (headState != NoHeads)
    result.forward.headState = blocks + (headState == BeforeNorm);
  return result;
}
