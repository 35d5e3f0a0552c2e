//===- Gemma4Tower.cpp - Gemma 4's vision tower ---------------------------===//
//
// It takes any size in whole tokens. Its blocks are the decoder's, with RoPE by
// column and by row, and each layer's input and output may be clipped.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Gemma.h"

using namespace qfuse;
using mlir::Value;

static constexpr SubmodelBuilder::Epsilon kGemmaEpsilon = {"rms_norm_eps",
                                                           1e-6};

static Step addClipped(Tower &tower, const std::string &name, int64_t n,
                       int64_t k) {
  Step layer = tower.linear(tower.isGguf ? name : name + ".linear", n, k);
  if (!tower.config.boolean("use_clipped_linears", false))
    return layer;
  auto clip = [&](const char *side) -> Step {
    return [start = name + (tower.isGguf ? "_" : ".") + side](Graph &graph,
                                                              Value x) {
      Value least = graph.array(start + "_min", 1),
            most = graph.array(start + "_max", 1);
      Formula formula(graph, x, {widthOf(x)});
      auto [m, column] = formula.getLoops<2>();
      return formula.give(
          min(max(formula.read(x, {m, column}), formula.extract(least, {0})),
              formula.extract(most, {0})));
    };
  };
  return chain({clip("input"), layer, clip("output")});
}

/// The two halves of a head turn apart: the first by column, the second by row.
/// Swapping its middle quarters gives the pairs that `qfuse.rotate` takes.
static Value turnHalves(Graph &graph, Keys config, Value x, int64_t size) {
  Keys keys = config.object("rope_parameters");
  keys.refuseOtherThan("rope_type", {"axial", "default"});
  std::vector<double> half =
      listFrequencies(keys.real("rope_theta", 100), size / 4);
  SmallVector<int32_t> axes(size / 4, 2);
  axes.append(size / 4, 1);
  Value rotation =
      graph.rotation(llvm::to_vector(llvm::concat<double>(half, half)), axes);
  return graph.rotate(graph.transpose(x, 2, 2, size / 4), rotation, size);
}

static Step addGemmaAttention(Tower &tower, const std::string &prefix) {
  Keys config = tower.config;
  int64_t heads = config.integer("num_attention_heads", 1, kMaxRepeats, 12);
  int64_t keyHeads =
      config.integer("num_key_value_heads", 1, kMaxRepeats, heads);
  int64_t size = config.dimension("head_dim", 64);
  if (size % 4 != 0 || heads % keyHeads != 0) {
    config.reject("head_dim",
                  "must be a multiple of 4, in whole groups of heads");
    size = 4;
  }
  auto add = [&](const std::string &name, int64_t count) {
    return addClipped(tower, prefix + name + "_proj", count * size,
                      tower.hidden);
  };
  Step turn = [=](Graph &graph, Value x) {
    return turnHalves(graph, config, x, size);
  };
  Step q = chain({add("q", heads),
                  tower.rmsNorm(prefix + "q_norm", size, kGemmaEpsilon), turn});
  Step k = chain({add("k", keyHeads),
                  tower.rmsNorm(prefix + "k_norm", size, kGemmaEpsilon), turn});
  Step v = add("v", keyHeads);
  Step o = addClipped(tower, prefix + (tower.isGguf ? "out" : "o_proj"),
                      tower.hidden, heads * size);
  return [=](Graph &graph, Value x) {
    Value queries = q(graph, x), keys = k(graph, x);
    Value values =
        graph.normalize(v(graph, x), size, kGemmaEpsilon.read(config));
    return o(graph, graph.attend(queries, keys, values, size, /*name=*/"",
                                 /*window=*/{}, {.scale = 1}));
  };
}

static Step addGemmaBlock(Tower &tower, const std::string &block) {
  Keys config = tower.config;
  int64_t hidden = tower.hidden, width = config.dimension("intermediate_size");
  Step gate = addClipped(tower, block + "mlp.gate_proj", width, hidden),
       up = addClipped(tower, block + "mlp.up_proj", width, hidden),
       down = addClipped(tower, block + "mlp.down_proj", hidden, width);
  Step mlp = [=](Graph &graph, Value x) {
    Activation kind =
        readActivation(config, "gelu_pytorch_tanh", "hidden_activation");
    Value gates = gate(graph, x);
    return down(graph, graph.gate(kind, gates, up(graph, x)));
  };
  auto norm = [&](const char *name, const char *inGguf) {
    return tower.rmsNorm(block + (tower.isGguf ? inGguf : name), hidden,
                         kGemmaEpsilon);
  };
  return Tower::makeBlock(
      block,
      chain({norm("input_layernorm", "ln1"),
             addGemmaAttention(tower, block + "self_attn."),
             norm("post_attention_layernorm", "attn_post_norm")}),
      chain({norm("pre_feedforward_layernorm", "ln2"), mlp,
             norm("post_feedforward_layernorm", "ffn_post_norm")}));
}

/// Pixels are from 0 to 1, and go into the layer from -1 to 1. It takes their
/// colours last, except in GGUF, where it is a convolution.
static Step addGemmaPatches(Tower &tower, const std::string &prefix) {
  int64_t size = tower.patchSize =
      tower.config.integer("patch_size", 1, kMaxRepeats, 16);
  int64_t positions = tower.config.dimension("position_embedding_size", 10240);
  std::string name = prefix + "input_proj";
  if (tower.isGguf)
    tower.addPatches(name, size, /*frames=*/{}, /*bias=*/false);
  else
    tower.linear(name, tower.hidden, 3 * size * size);
  return [=, hidden = tower.hidden, isGguf = tower.isGguf](Graph &graph,
                                                           Value pixels) {
    Value places = graph.input(Port::Coordinates);
    Value x = graph.row<PatchesOp>(graph.rowsOf(3 * size * size), places,
                                   pixels, size, /*frames=*/1);
    x = graph.map(isGguf ? x : graph.transpose(x, 3, size * size),
                  [](ArrayRef<Scalar> own) { return own[0] * 2 - 1; });
    x = graph.linear(graph.findLayer(name), x);
    Value table = graph.array(prefix + "position_embedding_table",
                              {2, positions, hidden});
    Formula formula(graph, x, {hidden});
    auto [m, column] = formula.getLoops<2>();
    auto look = [&](double part, double axis) {
      return formula.extract(
          table, {part, formula.extract(places, {formula.getIndex(m), axis}),
                  formula.getIndex(column)});
    };
    return formula.give(formula.read(x, {m, column}) +
                        (look(0, 2) + look(1, 1)));
  };
}

Submodel qfuse::declareGemma4Tower(Keys outer, int64_t textHidden) {
  Keys config = outer.object("vision_config");
  Tower tower(config, {{"", "model."}, {"", ""}});
  tower.reserve({"max_position_embeddings", "default_output_length",
                 "global_head_dim", "image_seq_length", "video_seq_length"});
  std::vector<Step> steps = {
      addGemmaPatches(tower, "vision_tower.patch_embedder.")};
  for (int64_t index :
       llvm::seq(config.integer("num_hidden_layers", 1, kMaxRepeats)))
    steps.push_back(addGemmaBlock(
        tower, formatv("vision_tower.encoder.layers.{0}.", index)));
  int64_t merge = config.integer("pooling_kernel_size", 1, kMaxRepeats, 3);
  steps.emplace_back([=, hidden = tower.hidden](Graph &graph, Value x) mutable {
    x = graph.scale(poolPatches(graph, x, merge), std::sqrt(double(hidden)));
    if (config.boolean("standardize", false))
      x = graph.map(
          {x, graph.array("vision_tower.std_bias", hidden),
           graph.array("vision_tower.std_scale", hidden)},
          [](ArrayRef<Scalar> own) { return (own[0] - own[1]) * own[2]; });
    return graph.normalize(x, hidden, kGemmaEpsilon.read(config));
  });
  steps.push_back(tower.linear("embed_vision.embedding_projection", textHidden,
                               tower.hidden));
  return tower.finish(merge, /*imageSize=*/0, chain(steps));
}
