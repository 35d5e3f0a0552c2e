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
      hidden(
          config.dimension(chooseSynonym(config, {"hidden_size", "n_embd"}))),
      blocks(config.integer(
          chooseSynonym(config, {"num_hidden_layers", "n_layer"}), 1,
          kMaxRepeats)),
      defaultMaxPositions(defaultMaxPositions),
      activation([config = config] { return readActivation(config); }) {
  // GGUF and most models number their prediction heads as further blocks.
  for (int64_t head :
       llvm::seq(config.integer("num_nextn_predict_layers", 0, kMaxRepeats, 0)))
    submodel.spares.push_back(formatv("{0}{1}.", blockPrefix, blocks + head));
}

int64_t qfuse::readMaxPositions(Keys config, int64_t byDefault) {
  return config.integer(
      chooseSynonym(config, {"max_position_embeddings", "n_positions"}), 1,
      INT32_MAX, byDefault);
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

std::map<int64_t, Keys> qfuse::readOverrides(Keys config) {
  std::map<int64_t, Keys> overrides;
  config.forEachEntry("per_layer_config", [&](StringRef name, Keys entry) {
    int64_t block = 0;
    if (name.getAsInteger(10, block))
      entry.reject(name, "must be the number of a layer");
    overrides.emplace(block, entry.object(name));
  });
  return overrides;
}

std::vector<bool> qfuse::readPattern(Keys config, int64_t blocks,
                                     StringRef other, int64_t period) {
  std::vector<std::string> types =
      readLayerTypes(std::move(config), blocks, {"full_attention", other});
  std::vector<bool> pattern;
  for (int64_t index : llvm::seq(blocks))
    pattern.push_back(types.empty() ? (index + 1) % period != 0
                                    : types[index] == other);
  return pattern;
}

Step Decoder::norm(const std::string &name, int64_t size) {
  if (hasLayerNorms)
    return layerNorm(name, size, epsilon);
  return rmsNorm(name, size, epsilon, hasGainsLessOne && !isGguf);
}

void Decoder::addEnds(bool isTied, StringRef embedding, StringRef head) {
  int64_t vocabulary = config.dimension("vocab_size", defaultVocabulary);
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

void Decoder::addStep(const std::string &name, Step step) {
  steps.push_back({currentBlock, name,
                   [step = std::move(step)](Graph &graph, Value x, Value) {
                     return step(graph, x);
                   },
                   /*takesInput=*/false});
}

void Decoder::addStep(const std::string &name, StepWithInput step) {
  steps.push_back({currentBlock, name, std::move(step), /*takesInput=*/true});
}

void Decoder::addResidual(const std::string &name, Step step) {
  addStep(name, residual(chain({pendingNorms.back(), std::move(step)})));
  pendingNorms.pop_back();
}

Step Decoder::addMlp(const std::string &prefix, const Mlp &mlp) {
  auto add = [&](StringRef name, int64_t n, int64_t k) {
    return linear(prefix + name.str(), n, k, mlp.bias,
                  mlp.alias.empty() ? "" : mlp.alias + name.str());
  };
  bool isJoined = mlp.names[0] == mlp.names[1];
  Step gate = add(mlp.names[0], (isJoined ? 2 : 1) * mlp.width, hidden);
  Step up = isJoined ? Step() : add(mlp.names[1], mlp.width, hidden);
  Step down = add(mlp.names[2], hidden, mlp.width);
  return [gate, up, down, mlp, activation = activation](Graph &graph, Value x) {
    Value gates = gate(graph, x);
    Value values =
        up ? up(graph, x) : graph.columns(gates, mlp.width, mlp.width);
    if (!up)
      gates = graph.columns(gates, 0, mlp.width);
    return down(graph, graph.gate(activation(), gates, values,
                                  mlp.readLimit ? mlp.readLimit() : 0));
  };
}

Value Decoder::embed(Graph &graph) {
  Value tokens = graph.input(Port::Tokens),
        given = graph.input(Port::Embeddings);
  Value table = graph.weight(graph.findLayer({embeddingName, headName}));
  Value x = EmbedOp::create(graph, given.getType(), tokens,
                            combine ? Value() : given, table);
  if (afterEmbedding)
    x = afterEmbedding(graph, x);
  return combine ? combine(graph, x, given) : x;
}

// As in transformers, the last state has been through the final norm, and the
// others are taken before their deepstack embeddings are added. After the last
// comes the same state before that norm.
std::vector<Value> Decoder::buildStates(Graph &graph, const Outputs &outputs) {
  int64_t first = outputs.getFirstBlock();
  Value x = first == 0 ? embed(graph) : graph.input(Port::Embeddings);
  Value deep = deepstack > 0 ? graph.input(Port::Deepstack) : nullptr;
  if (deep)
    deep = graph.row<MaskOp>(deep.getType(), deep,
                             graph.input(Port::HasDeepstack));
  bool needsAllRows =
      llvm::any_of(outputs.hidden,
                   [&](int32_t state) { return state >= blocks; }) ||
      deepstack >= blocks;
  int64_t depth = outputs.getDepth(blocks);

  auto addDeepstack = [&](int64_t block) {
    if (block >= 0 && block < deepstack)
      x = graph.add(x, graph.columns(deep, block * hidden, hidden));
  };

  std::vector<Value> states(first + 1, x);
  addDeepstack(first - 1);
  Value inputs = blockInputs && depth > 0 ? blockInputs(graph, x) : nullptr;
  for (auto [index, step] : llvm::enumerate(steps)) {
    if (step.block >= depth)
      return states;
    if (step.block < first)
      continue;
    // Rows do not interact after the last attention, so only those whose
    // outputs are wanted go on.
    bool isLast = index + 1 == steps.size();
    int64_t share = step.takesInput ? widthOf(inputs) / blocks : 0;
    Value own =
        share != 0 ? graph.columns(inputs, step.block * share, share) : nullptr;
    if (isLast && !needsAllRows) {
      x = graph.takeWanted(x);
      own = own ? graph.takeWanted(own) : nullptr;
    }
    x = graph.call(step.name, x,
                   [&](Value input) { return step.apply(graph, input, own); });
    if (!isLast && steps[index + 1].block == step.block)
      continue;
    states.push_back(x);
    addDeepstack(step.block);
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
  int64_t first = outputs.getFirstBlock();
  if (first != 0 && !isDivisible) {
    config.reject("model_type",
                  "has decoder blocks that need more than the hidden state "
                  "before them, so --blocks cannot cut it");
    return;
  }
  std::vector<Value> states = buildStates(graph, outputs);

  SmallVector<Value> results;
  if (outputs.logits)
    results.push_back(graph.linear(graph.findLayer({headName, embeddingName}),
                                   states.back()));
  if (outputs.logits && afterHead)
    results.front() = afterHead(graph, results.front());
  int64_t vocabulary = config.dimension("vocab_size", defaultVocabulary);
  if (first == 0)
    vocabulary =
        graph.findLayer({embeddingName, headName}).getType().getDimSize(0);
  else if (outputs.logits)
    vocabulary = widthOf(results.front());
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
  EntryOp entry =
      graph.finish(results, ports,
                   graph.getAttr<LanguageAttr>(
                       hidden, vocabulary, positions,
                       graph.getDenseI32ArrayAttr(outputs.hidden),
                       graph.getDenseI32ArrayAttr(setting.stopTokens),
                       !rope.sections.empty(), deepstack));

  if (outputs.blocks)
    entry.setBlocks({{first, outputs.blocks->second}});

  if (!config.boolean("is_causal", true))
    config.reject("is_causal",
                  "is false, and qfuse supports only causal attention");
  // A prediction head leaves unread the keys of its model's other blocks, and a
  // later range those of earlier blocks.
  if (outputs.getDepth(blocks) > 0 && !combine && first == 0)
    checkUnreadKeys(config, setting.source, setting.log);
}

Submodel Decoder::finish() {
  Submodel result = std::move(submodel);
  submodel = {};
  result.forward.build =
      [self = *this](Graph &graph,
                     const ForwardPass::Setting &setting) mutable {
        self.buildForward(graph, setting);
      };
  result.forward.blocks = blocks;
  if (headState != NoHeads)
    result.forward.headState = blocks + (headState == BeforeNorm);
  return result;
}

// Most nested models default to "model.language_model.". Tools disagree on
// where `tie_word_embeddings` belongs, so a stored head decides if neither has
// it.
Submodel qfuse::declareNested(Keys config, const Storage &storage,
                              function_ref<Submodel(Keys, bool)> declare,
                              ArrayRef<StringRef> spares,
                              bool isTiedByDefault) {
  bool isNested = config.has("text_config");
  Keys text = isNested ? config.object("text_config") : config;
  bool isTied =
      text.boolean("tie_word_embeddings",
                   isTiedByDefault && !storage.findTensor("lm_head."));
  Submodel submodel =
      declare(text, config.boolean("tie_word_embeddings", isTied));
  for (StringRef name : spares)
    submodel.spares.insert(submodel.spares.end(),
                           {name.str(), ("model." + name).str()});
  if (isNested) {
    std::ranges::reverse(submodel.spellings);
    checkOuterKeys(submodel, config, text);
  }
  return submodel;
}
