//===- SigLip.cpp - Gemma 3's vision tower --------------------------------===//

#include "qfuse/Models/Gemma.h"

using namespace qfuse;
using mlir::Value;

static Step addSigLipBlock(Tower &tower, const std::string &block,
                           SubmodelBuilder::Epsilon epsilon) {
  Keys config = tower.config;
  Tower::Attention options{.headsKey = "num_attention_heads", .isSplit = true};
  if (!tower.isGguf)
    options.names = {"q_proj", "k_proj", "v_proj", "out_proj"};
  Step attention = tower.addAttention(
      block + (tower.isGguf ? "attn." : "self_attn."), options);
  Step mlp = tower.addMlp(
      {block + "mlp.fc1", block + "mlp.fc2"}, tower.hidden,
      config.dimension("intermediate_size"), tower.hidden,
      [config] { return readActivation(config, "gelu_pytorch_tanh"); });
  return Tower::makeBlock(
      block,
      chain({tower.layerNorm(block + "layer_norm1", tower.hidden, epsilon),
             attention}),
      chain({tower.layerNorm(block + "layer_norm2", tower.hidden, epsilon),
             mlp}));
}

/// Adds to each patch its own entry of the table, in reading order.
static Step addPatchTable(Tower &tower, const std::string &name, int64_t side) {
  tower.table(name, side * side, tower.hidden);
  return [=](Graph &graph, Value x) {
    Value places = graph.input(Port::Coordinates);
    Formula formula(graph, places, {1});
    Scalar m = formula.getIndex(formula.getLoops<1>()[0]);
    Value entries =
        formula.give(formula.extract(places, {m, 1}) * double(side) +
                     formula.extract(places, {m, 2}));
    Value table = graph.weight(graph.findLayer(name));
    return graph.add(x, EmbedOp::create(graph, x.getType(), entries,
                                        /*given=*/nullptr, table));
  };
}

Submodel qfuse::declareSigLip(Keys outer, int64_t textHidden) {
  Keys config = outer.object("vision_config");
  std::string root = "vision_tower.vision_model.",
              projector = "multi_modal_projector.";
  constexpr Spelling kFlat = {"vision_tower.vision_model.", "vision_tower."};
  Tower tower(config, {{"", ""},
                       kFlat,
                       {.outer = "model."},
                       {kFlat.from, kFlat.to, nullptr, "model."}});
  SubmodelBuilder::Epsilon epsilon = {"layer_norm_eps", 1e-6};
  int64_t patchSize = config.integer("patch_size", 1, kMaxRepeats, 16);
  int64_t imageSize = config.integer("image_size", patchSize, 1 << 15, 224),
          side = imageSize / patchSize;
  auto tokens = int64_t(std::sqrt(outer.dimension("mm_tokens_per_image", 256)));
  if (imageSize % (tokens * patchSize) != 0)
    config.reject("image_size",
                  "must be whole patches for each of 'mm_tokens_per_image'");
  tower.reserve({"vision_use_head", "skip_vision"});
  tower.submodel.spares = {root + "head."};

  std::vector<Step> steps = {
      tower.addPatches(root + "embeddings.patch_embedding", patchSize),
      addPatchTable(tower, root + "embeddings.position_embedding", side)};
  for (int64_t index :
       llvm::seq(config.integer("num_hidden_layers", 1, kMaxRepeats)))
    steps.push_back(addSigLipBlock(
        tower, formatv("{0}encoder.layers.{1}.", root, index), epsilon));
  steps.push_back(
      tower.layerNorm(root + "post_layernorm", tower.hidden, epsilon));
  int64_t merge = std::max<int64_t>(side / tokens, 1);
  steps.emplace_back(
      [=](Graph &graph, Value x) { return poolPatches(graph, x, merge); });
  steps.push_back(tower.rmsNorm(projector + "mm_soft_emb_norm", tower.hidden,
                                epsilon, /*isLessOne=*/!tower.isGguf));
  std::string last = projector + "mm_input_projection_weight";
  tower.submodel.forward.matrices.push_back({.name = last,
                                             .kind = LayerKind::Linear,
                                             .n = textHidden,
                                             .k = tower.hidden,
                                             .isTransposed = true});
  steps.emplace_back([=](Graph &graph, Value x) {
    return graph.linear(graph.findLayer(last), x);
  });
  return tower.finish(merge, imageSize, chain(steps));
}
