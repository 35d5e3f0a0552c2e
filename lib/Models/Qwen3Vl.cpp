//===- Qwen3Vl.cpp - Qwen3-VL, and the tower that Qwen3.5 shares ----------===//
//
// Beside its last block, the tower is tapped after a few earlier ones. The
// language model adds those "deepstack" embeddings after its first decoder
// blocks.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"
#include "qfuse/Models/Tower.h"

using namespace qfuse;
using mlir::Value;

static constexpr SubmodelBuilder::Epsilon kEpsilon = {"", 1e-6};

/// Half of the frequencies turn by a patch's row, and half by its column.
static Value buildGridRotation(Keys config, Graph &graph, int64_t headSize) {
  Keys keys = config.object("rope_parameters");
  keys.refuseOtherThan("rope_type", {"axial", "default"});
  int64_t count = headSize / 4;
  std::vector<double> half =
      listFrequencies(keys.real("rope_theta", 10000), count);
  SmallVector<int32_t> axes(count, 1);
  axes.append(count, 2);
  return graph.rotation(llvm::to_vector(llvm::concat<double>(half, half)),
                        axes);
}

/// The last merger normalizes each patch, and the deepstack ones each merged
/// token.
static Step addMerger(Tower &tower, const std::string &name, int64_t merged,
                      bool isLast) {
  Step norm =
      tower.layerNorm(name + ".norm", isLast ? tower.hidden : merged, kEpsilon);
  Step mlp = tower.addMlp({name + ".linear_fc1", name + ".linear_fc2"}, merged,
                          merged, tower.config.dimension("out_hidden_size"),
                          [] { return Activation::GeluErf; });
  return [=](Graph &graph, Value x) {
    return graph.call(
        name + ".mlp", MergeOp::create(graph, graph.rowsOf(merged), x),
        [&](Value input) { return mlp(graph, norm(graph, input)); });
  };
}

static Step addBlock(Tower &tower, const std::string &block) {
  Keys config = tower.config;
  Step first = tower.layerNorm(block + "norm1", tower.hidden, kEpsilon);
  Step attention = tower.addAttention(
      block + "attn.",
      {.headsKey = "num_heads",
       .buildRotation = std::bind_front(buildGridRotation, config)});
  Step second = tower.layerNorm(block + "norm2", tower.hidden, kEpsilon);
  Step mlp = tower.addMlp(
      {block + "mlp.linear_fc1", block + "mlp.linear_fc2"}, tower.hidden,
      config.dimension("intermediate_size"), tower.hidden,
      [config] { return readActivation(config, "gelu_pytorch_tanh"); });
  return Tower::makeBlock(block, chain({first, attention}),
                          chain({second, mlp}));
}

static Submodel declareTower(Keys config, const std::vector<int64_t> &taps) {
  Tower tower(config, {{"", "model.visual."},
                       {"", "visual."},
                       {"", "vision_tower."},
                       {"", "model.language_model.visual."},
                       {"", ""}});
  Step patches = tower.addPatches(
      "patch_embed.proj", config.integer("patch_size", 1, kMaxRepeats, 16),
      config.integer("temporal_patch_size", 1, kMaxTaps, 2));
  int64_t positions = config.dimension("num_position_embeddings");
  tower.table("pos_embed", positions, tower.hidden);
  std::vector<Step> blocks, mergers;
  for (int64_t index : llvm::seq(config.integer("depth", 1, kMaxRepeats)))
    blocks.push_back(addBlock(tower, formatv("blocks.{0}.", index)));
  int64_t side = config.integer("spatial_merge_size", 1, kMaxRepeats, 2);
  int64_t merged = side * side * tower.hidden;
  Step last = addMerger(tower, "merger", merged, /*isLast=*/true);
  for (auto [tap, block] : llvm::enumerate(taps))
    mergers.push_back(addMerger(tower,
                                formatv("deepstack_merger_list.{0}",
                                        tower.isGguf ? block : int64_t(tap)),
                                merged,
                                /*isLast=*/false));

  tower.submodel.forward
      .build = [=, patchSize = tower.patchSize](
                   Graph &graph, const ForwardPass::Setting &setting) mutable {
    config.oneOf("in_channels", {3}, 3);
    graph.start("tower");
    Value x = patches(graph, graph.input(Port::Pixels));
    x = addPositions(graph, x, graph.weight(graph.findLayer({"pos_embed"})),
                     int64_t(std::sqrt(positions)), /*hasClassToken=*/false);
    SmallVector<Value> results(1);
    for (auto [index, block] : llvm::enumerate(blocks)) {
      x = block(graph, x);
      if (auto tap = llvm::find(taps, int64_t(index)); tap != taps.end())
        results.push_back(mergers[tap - taps.begin()](graph, x));
    }
    if (results.size() != 1 + taps.size())
      config.reject("deepstack_visual_indexes", "must name distinct blocks");
    results.front() = last(graph, x);
    SmallVector<Port> ports(results.size(), Port::Deepstack);
    ports.front() = Port::Embeddings;
    graph.finish(results, ports,
                 graph.getAttr<TowerAttr>(
                     patchSize, side, widthOf(results.front()),
                     /*imageSize=*/0, /*classToken=*/false, std::ssize(taps)));
    checkUnreadKeys(config, setting.source, setting.log);
  };
  return tower.submodel;
}

std::vector<Submodel>
qfuse::declareQwenMultimodal(Keys config, int64_t defaultMaxPositions,
                             function_ref<void(Decoder &, bool)> declareText) {
  bool isNested = config.has("text_config");
  Keys vision = config.object("vision_config");
  std::vector<int64_t> taps =
      vision.integers("deepstack_visual_indexes", 0, kMaxRepeats);
  if (getArchitectureName(config.json()).starts_with("qwen3_vl") &&
      !vision.has("deepstack_visual_indexes") &&
      vision.integer("depth", 1, kMaxRepeats, 1) > 24)
    taps = {8, 16, 24}; // The default of transformers.
  Decoder decoder(isNested ? config.object("text_config") : config,
                  defaultMaxPositions);
  decoder.deepstack = std::ssize(taps);
  declareText(decoder, config.boolean("tie_word_embeddings",
                                      decoder.config.boolean(
                                          "tie_word_embeddings", false)));

  std::vector<Submodel> submodels = {decoder.finish()};
  if (isNested) {
    // The default becomes "model.language_model.".
    std::ranges::reverse(submodels.front().spellings);
    checkOuterKeys(submodels.front(), config, decoder.config);
  }
  if (!vision.json().empty())
    submodels.push_back(declareTower(vision, taps));
  return submodels;
}

std::vector<Submodel> qfuse::declareQwen3Vl(Keys config, const Storage &) {
  return declareQwenMultimodal(
      std::move(config), 128000, [](Decoder &decoder, bool isTied) {
        decoder.rope = {.defaultTheta = 500000, .sections = {24, 20, 20}};
        decoder.addEnds(isTied);
        addLlamaBlocks(decoder, "qwen3");
      });
}

std::vector<Submodel> qfuse::declareQwen3VlMoe(Keys config,
                                               const Storage &storage) {
  return declareQwenMultimodal(
      std::move(config), 128000, [&](Decoder &decoder, bool isTied) {
        decoder.rope = {.defaultTheta = 500000, .sections = {24, 20, 20}};
        decoder.config.restates("norm_topk_prob", true, "the architecture");
        decoder.addEnds(isTied);
        addQwen3MoeBlocks(decoder, storage, /*normalizesByDefault=*/true);
      });
}
