//===- Bert.cpp - BERT, RoBERTa and XLM-R ---------------------------------===//

#include "qfuse/Models/SubmodelBuilder.h"

using namespace qfuse;
using mlir::Value;

/// Adds to each token a row of `table`: one of its coordinates, plus `offset`.
static Value addRows(Graph &graph, Value x, StringRef table, int axis,
                     int64_t offset = 0) {
  Value places = graph.input(Port::Coordinates);
  Formula formula(graph, places, 1);
  Scalar row = formula.getIndex(formula.getLoops<1>()[0]);
  Value entry =
      formula.give(formula.extract(places, {row, axis}) + double(offset));
  Value weight = graph.weight(graph.findLayer(table.str()));
  return graph.add(x,
                   EmbedOp::create(graph, x.getType(), entry, Value(), weight));
}

std::vector<Submodel> qfuse::declareBert(Keys config, const Storage &storage) {
  bool isBert = config.string("model_type") == "bert";
  SubmodelBuilder b(
      config, {"encoder", {{"bert.", ""}, {"", ""}, {"bert.", "roberta."}}});
  int64_t hidden = config.dimension("hidden_size"),
          width = config.dimension("intermediate_size"),
          blocks = config.integer("num_hidden_layers", 1, kMaxRepeats),
          heads = config.integer("num_attention_heads", 1, kMaxRepeats),
          positions = config.dimension("max_position_embeddings", 512),
          types = config.dimension("type_vocab_size", 2), labels = 0;
  // RoBERTa's positions start after its padding's id. GGUF drops those rows.
  int64_t offset =
      isBert ? 0 : config.integer("pad_token_id", 0, positions - 2, 1) + 1;
  if (hidden % heads != 0)
    config.reject("num_attention_heads", "must divide 'hidden_size'");
  // The first checkpoints keep TensorFlow's names.
  bool isOld = storage.findTensor("LayerNorm.gamma");
  auto addNorm = [&](const std::string &owner) -> Step {
    std::string name = b.submodel.others.emplace_back(owner + "LayerNorm");
    return [=](Graph &graph, Value x) mutable {
      Value gains = graph.array(name + (isOld ? ".gamma" : ".weight"), hidden);
      Value biases = graph.array(name + (isOld ? ".beta" : ".bias"), hidden);
      auto epsilon = graph.real(config.real("layer_norm_eps", 1e-12));
      return graph.row<LayerNormOp>(x.getType(), x, gains, biases, epsilon);
    };
  };
  constexpr StringLiteral kWords = "bert.embeddings.word_embeddings",
                          kPositions = "bert.embeddings.position_embeddings",
                          kTypes = "bert.embeddings.token_type_embeddings";
  std::vector<DeclaredLayer> &layers = b.submodel.layers;
  for (auto [name, n] : {std::pair(kWords, config.dimension("vocab_size")),
                         {kPositions, positions},
                         {kTypes, types}})
    layers.push_back(
        {name.str(), LayerKind::Embedding, n, hidden, false, name == kWords});
  Step firstNorm = addNorm("bert.embeddings.");

  std::vector<Step> attentions, mlps;
  for (int64_t block : llvm::seq(blocks)) {
    std::string own = formatv("bert.encoder.layer.{0}.", block);
    size_t first = layers.size();
    // Each half of a block ends in a layer, the residual and then a norm.
    auto addHalf = [&](const std::string &name, int64_t k,
                       const Step &step) -> Step {
      return [=, output = b.linear(name + ".dense", hidden, k, true),
              norm = addNorm(name + ".")](Graph &graph, Value input) {
        return graph.call(name, input, [&](Value x) {
          return norm(graph, graph.add(output(graph, step(graph, x)), x));
        });
      };
    };
    Step q = b.linear(own + "attention.self.query", hidden, hidden, true),
         k = b.linear(own + "attention.self.key", hidden, hidden, true),
         v = b.linear(own + "attention.self.value", hidden, hidden, true),
         up = b.linear(own + "intermediate.dense", width, hidden, true);
    attentions.push_back(
        addHalf(own + "attention.output", hidden, [=](Graph &graph, Value x) {
          Value queries = q(graph, x), keys = k(graph, x), values = v(graph, x);
          Value y = graph.attend(queries, keys, values, hidden / heads,
                                 own + "cache");
          y.getDefiningOp<AttentionOp>().getAheadMutable().assign(
              graph.input(Port::Ahead));
          return y;
        }));
    mlps.push_back(addHalf(own + "output", width, [=](Graph &graph, Value x) {
      return graph.activate(readActivation(config, "gelu"), up(graph, x));
    }));
    for (DeclaredLayer &layer : llvm::drop_begin(layers, first))
      layer.depth = block + 1;
  }

  Step pooler, classifier;
  if (llvm::any_of(config.strings("architectures"), [](StringRef name) {
        return name.ends_with("ForSequenceClassification");
      })) {
    labels = std::ssize(config.object("id2label").json());
    labels = config.dimension("num_labels", labels ? labels : 2);
    bool isPooled = isBert && !b.isGguf;
    pooler = b.linear(isPooled ? "bert.pooler.dense" : "classifier.dense",
                      hidden, hidden, true);
    classifier = b.linear(isPooled ? "classifier" : "classifier.out_proj",
                          labels, hidden, true);
    layers.back().depth = layers.end()[-2].depth = blocks + 1;
  }
  b.submodel.spares = {"bert.pooler.", "bert.embeddings.position_ids",
                       "cls.",         "lm_head.",
                       "classifier.",  "qa_outputs."};

  auto build = [=](Graph &graph, const ForwardPass::Setting &setting) mutable {
    const Outputs &outputs = setting.outputs;
    graph.start("forward", hidden);
    ParamOp words = graph.findLayer(kWords.str());
    Value tokens = graph.input(Port::Tokens),
          given = graph.input(Port::Embeddings);
    Value x = EmbedOp::create(graph, given.getType(), tokens, given,
                              graph.weight(words));
    x = addRows(graph, addRows(graph, x, kTypes, 1), kPositions, 0, offset);
    SmallVector<Value> states = {firstNorm(graph, x)}, results;
    // A head alone needs just the first tokens after the last attention.
    bool needsAll = llvm::is_contained(outputs.hidden, blocks);
    for (int64_t block :
         llvm::seq(std::min(blocks, outputs.getDepth(blocks)))) {
      x = attentions[block](graph, states.back());
      bool isCut = block + 1 == blocks && !needsAll;
      states.push_back(mlps[block](graph, isCut ? graph.takeWanted(x) : x));
    }
    if (outputs.logits) {
      x = pooler(graph,
                 needsAll ? graph.takeWanted(states.back()) : states.back());
      results = {classifier(
          graph, graph.map(x, [](ArrayRef<Scalar> y) { return tanh(y[0]); }))};
    }
    SmallVector<Port> ports(results.size(), Port::Logits);
    for (int32_t state : outputs.hidden)
      results.push_back(states[state]);
    ports.resize(results.size(), Port::Hidden);
    graph.finish(results, ports,
                 graph.getAttr<LanguageAttr>(
                     hidden, words.getType().getDimSize(0), positions - offset,
                     graph.getDenseI32ArrayAttr(outputs.hidden),
                     graph.getDenseI32ArrayAttr({}), false, 0));
    config.refuseOtherThan("position_embedding_type", {"absolute"});
    config.refuse("is_decoder", "BERT as a decoder");
    if (outputs.getDepth(blocks) > 0)
      checkUnreadKeys(config, setting.source, setting.log);
  };
  b.submodel.forward = {
      .build = build, .blocks = blocks, .tokenTypes = types, .labels = labels};
  return {std::move(b.submodel)};
}
