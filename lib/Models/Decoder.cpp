//===- Decoder.cpp - What transformer decoders share ----------------------===//

#include "qfuse/Models/Decoder.h"

#include "qfuse/Models/Graph.h"

using namespace qfuse;
using mlir::Value;

Decoder::Decoder(Keys keys)
    : config(std::move(keys)), hidden(config.dimension("hidden_size")),
      blocks(config.integer("num_hidden_layers", 1, kMaxRepeats)),
      part{"language model",
           {{"", ""},
            {"model.", ""},
            {"", "language_model."},
            {"model.", "model.language_model."}}} {}

Decoder::Heads Decoder::readHeads(std::optional<int64_t> defaultSize) {
  int64_t queries = config.integer("num_attention_heads", 1, kMaxRepeats);
  int64_t keyValues =
      config.integer("num_key_value_heads", 1, kMaxRepeats, queries);
  if (queries % keyValues != 0)
    config.reject("num_key_value_heads", "must divide 'num_attention_heads'");
  return {queries, keyValues,
          config.dimension("head_dim", defaultSize.value_or(hidden / queries))};
}

Step Decoder::linear(const std::string &name, int64_t n, int64_t k, bool bias) {
  part.linear(name, n, k, bias);
  return [name](Graph &graph, Value x) {
    return graph.linear(graph.findLayer(name), x);
  };
}

Step Decoder::norm(const std::string &name, int64_t size) {
  part.others.push_back(name);
  return [name, size, config = config](Graph &graph, Value x) mutable {
    return graph.rmsNorm(name, x, size, config.real("rms_norm_eps", 1e-6));
  };
}

void Decoder::addEnds(bool isTied, StringRef embedding, StringRef head) {
  int64_t vocabulary = config.dimension("vocab_size");
  embeddingName = embedding;
  headName = head;
  part.layers.push_back({embeddingName, LayerKind::Embedding, vocabulary,
                         hidden,
                         /*bias=*/false, /*isVocabulary=*/true});
  part.layers.back().tiedTo = isTied ? head : "";
  finalNorm = norm("model.norm", hidden);
  if (isTied)
    return part.other("", {head});
  part.layers.push_back({headName, LayerKind::Linear, vocabulary, hidden,
                         /*bias=*/false, /*isVocabulary=*/true});
  part.layers.back().depth = blocks + 1;
}

void Decoder::forEachBlock(
    function_ref<void(const std::string &, int64_t)> body,
    ArrayRef<StringRef> norms) {
  for (currentBlock = 0; currentBlock < blocks; ++currentBlock) {
    std::string block = formatv("model.layers.{0}.", currentBlock);
    pendingNorms.clear();
    for (StringRef name : llvm::reverse(norms))
      pendingNorms.push_back(norm(block + name.str(), hidden));
    size_t first = part.layers.size();
    body(block, currentBlock);
    for (DeclaredLayer &layer : llvm::drop_begin(part.layers, first))
      layer.depth = currentBlock + 1;
  }
}

void Decoder::addResidual(const std::string &name, Step step) {
  residuals.push_back(
      {currentBlock, name, pendingNorms.back(), std::move(step)});
  pendingNorms.pop_back();
}

Value qfuse::attend(Graph &graph, Value queries, Value keys, Value values,
                    int64_t headSize, std::optional<int64_t> window) {
  queries = graph.rotate(queries);
  return AttentionOp::create(
      graph, queries, graph.rotate(keys), values, graph.visible, headSize,
      window ? graph.getI32IntegerAttr(int32_t(*window)) : nullptr);
}

Step Decoder::addAttention(const std::string &block,
                           const Attention &attention) {
  std::string prefix = block + "self_attn.";
  int64_t size = attention.heads.size, queries = attention.heads.queries * size,
          keys = attention.heads.keyValues * size;
  Step q = linear(prefix + "q_proj", attention.isGated ? 2 * queries : queries,
                  hidden, attention.inputBias);
  Step k = linear(prefix + "k_proj", keys, hidden, attention.inputBias);
  Step v = linear(prefix + "v_proj", keys, hidden, attention.inputBias);
  Step o = linear(prefix + "o_proj", hidden, queries, attention.outputBias);
  Step qNorm, kNorm;
  if (attention.hasNorms) {
    qNorm = norm(prefix + "q_norm", size);
    kNorm = norm(prefix + "k_norm", size);
  }
  return [=, readWindow = attention.readWindow](Graph &graph, Value x) {
    Value queries = q(graph, x), keys = k(graph, x), values = v(graph, x);
    if (qNorm) {
      queries = qNorm(graph, queries);
      keys = kNorm(graph, keys);
    }
    return o(graph, attend(graph, queries, keys, values, size,
                           readWindow ? readWindow() : std::nullopt));
  };
}

static Combiner readActivation(Keys config) {
  std::string name = config.refuseOtherThan(
      "hidden_act", {"silu", "swish", "gelu_pytorch_tanh", "gelu_new", "relu"});
  if (name == "relu")
    return Combiner::Relu;
  return name.starts_with("gelu") ? Combiner::Gelu : Combiner::Silu;
}

Step Decoder::addMlp(const std::string &prefix, int64_t width, bool bias,
                     std::array<StringRef, 3> names) {
  Step gate = linear(prefix + names[0].str(), width, hidden, bias);
  Step up = linear(prefix + names[1].str(), width, hidden, bias);
  Step down = linear(prefix + names[2].str(), hidden, width, bias);
  return [gate, up, down, config = config](Graph &graph, Value x) {
    Value gates = gate(graph, x), values = up(graph, x);
    return down(graph, graph.combine(readActivation(config), gates, values));
  };
}

void Decoder::buildForward(Graph &graph, const Heads &heads,
                           int64_t defaultMaxPositions,
                           const ForwardPass::Setting &setting) {
  const Outputs &outputs = graph.outputs;
  int64_t maxPositions = config.integer("max_position_embeddings", 1, INT32_MAX,
                                        defaultMaxPositions);
  ParamOp table = graph.findLayer({embeddingName, headName});
  Value x = graph.embed(table);
  int64_t depth = outputs.getDepth(blocks);
  graph.rotation = buildRotation(graph, config, heads.size, maxPositions);

  // As in transformers, the last hidden state has been through the final norm.
  std::vector<Value> states = {x};
  bool needsAllRows = llvm::is_contained(outputs.hidden, blocks);
  for (const Residual &residual : residuals) {
    if (residual.block >= depth)
      break;
    // Nothing attends after the last attention, so only some rows need go on.
    if (&residual == &residuals.back() && !needsAllRows)
      x = TailOp::create(graph, x, graph.logitRows);
    x = graph.call(residual.name, x, [&](Value input) {
      return graph.combine(Combiner::Add,
                           residual.step(graph, residual.norm(graph, input)),
                           input);
    });
    states.resize(residual.block + 2);
    states.back() = x;
  }
  if (depth >= blocks)
    x = states.back() = finalNorm(graph, x);

  SmallVector<Value> results;
  if (outputs.logits)
    results.push_back(graph.linear(
        graph.findLayer({headName, embeddingName}),
        needsAllRows ? TailOp::create(graph, x, graph.logitRows) : x));
  int64_t vocabulary = table.getType().getDimSize(0);
  if (outputs.logits && widthOf(results.front()) != vocabulary)
    config.reject(
        "vocab_size",
        formatv("cannot hold: the embedding has {0} rows and the head {1}",
                vocabulary, widthOf(results.front())));
  for (int32_t index : outputs.hidden)
    results.push_back(states[index]);

  std::vector<int32_t> stopTokens = setting.stopTokens;
  for (int32_t token : readStopTokens(config))
    if (!llvm::is_contained(stopTokens, token))
      stopTokens.push_back(token);
  graph.finish(results, vocabulary, maxPositions, stopTokens);
  if (depth > 0)
    checkUnreadKeys(config, setting.source, setting.log);
}

ModelPart Decoder::finish(const Heads &heads, int64_t defaultMaxPositions) {
  ModelPart result = part;
  result.forward = ForwardPass{
      hidden, blocks,
      [self = *this, heads, defaultMaxPositions](
          Graph &graph, const ForwardPass::Setting &setting) mutable {
        self.buildForward(graph, heads, defaultMaxPositions, setting);
      }};
  return result;
}
