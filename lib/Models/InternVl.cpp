//===- InternVl.cpp - InternViT in front of a language model --------------===//

#include "qfuse/Models/Tower.h"

using namespace qfuse;
using mlir::Value;

/// The projector merges kMerge x kMerge patches into one token.
static constexpr int64_t kMerge = 2;

static Step addInternBlock(Tower &tower, const std::string &block) {
  Keys config = tower.config;
  int64_t hidden = tower.hidden;
  SubmodelBuilder::Epsilon epsilon = {"layer_norm_eps", 1e-6};
  bool isRms = config.refuseOtherThan("norm_type",
                                      {"layer_norm", "rms_norm"}) == "rms_norm";
  auto addNorm = [&](const std::string &name) {
    return isRms ? tower.rmsNorm(name, hidden, epsilon)
                 : tower.layerNorm(name, hidden, epsilon);
  };
  Tower::Attention options{.headsKey = "num_attention_heads",
                           .inputBias = config.boolean("qkv_bias", false),
                           .isSplit = tower.isGguf};
  if (config.boolean("qk_normalization", false)) {
    options.queryNorm = tower.rmsNorm(block + "attn.q_norm", hidden, epsilon);
    options.keyNorm = tower.rmsNorm(block + "attn.k_norm", hidden, epsilon);
  }
  Step first = addNorm(block + "norm1"),
       attention = tower.addAttention(block + "attn.", options);
  Step second = addNorm(block + "norm2");
  Step mlp = tower.addMlp({block + "mlp.fc1", block + "mlp.fc2"}, hidden,
                          config.dimension("intermediate_size"), hidden,
                          [config] { return readActivation(config, "gelu"); });
  return [=](Graph &graph, Value x) {
    auto addScaled = [&](Value input, Value change, const char *scales) {
      Value gains = graph.array(block + scales, hidden);
      return graph.add(graph.gate(Activation::Identity, change, gains), input);
    };
    return graph.call(block + "forward", x, [&](Value input) {
      input = addScaled(input, attention(graph, first(graph, input)), "ls1");
      return addScaled(input, mlp(graph, second(graph, input)), "ls2");
    });
  };
}

/// Returns how many of the tower's `blocks` run before the projector.
static int64_t readProjection(Keys &outer, int64_t blocks, int64_t imageSize) {
  if (outer.real("downsample_ratio", 1.0 / kMerge) != 1.0 / kMerge)
    outer.reject("downsample_ratio", "must be 0.5");
  if (outer.string("ps_version", "v1") != "v2")
    outer.reject("ps_version",
                 "must be \"v2\"; qfuse does not support the transposed v1");
  outer.restates("force_image_size", imageSize, "'vision_config.image_size'");
  int64_t state = outer.integer("select_layer", -blocks, blocks, -1);
  if (state == 0)
    outer.reject("select_layer", "must come after a block");
  return state < 0 ? state + blocks + 1 : state;
}

static Submodel declareInternTower(Keys outer, int64_t textHidden) {
  Keys config = outer.object("vision_config");
  Tower tower(config, {{"", ""}});
  int64_t hidden = tower.hidden, merged = kMerge * kMerge * hidden;
  std::string embeddings = "vision_model.embeddings.";
  Step patches =
      tower.addPatches(embeddings + "patch_embedding",
                       config.integer("patch_size", 1, kMaxRepeats, 14));
  std::vector<Step> blocks;
  for (int64_t index :
       llvm::seq(config.integer("num_hidden_layers", 1, kMaxRepeats)))
    blocks.push_back(addInternBlock(
        tower, formatv("vision_model.encoder.layers.{0}.", index)));
  Step norm = tower.layerNorm("mlp1.0", merged, {"", 1e-5});
  Step projector = tower.addMlp({"mlp1.1", "mlp1.3"}, merged, textHidden,
                                textHidden, [] { return Activation::GeluErf; });

  tower.submodel.forward.build =
      [=, patchSize = tower.patchSize](
          Graph &graph, const ForwardPass::Setting &setting) mutable {
        config.oneOf("num_channels", {3}, 3);
        config.refuse("use_moe", "experts in a vision tower");
        config.provenance(
            {"capacity_factor", "eval_capacity_factor", "laux_allreduce",
             "moe_coeff_ratio", "moe_intermediate_size", "moe_output_scale",
             "noisy_gate_policy", "num_experts", "num_routed_experts",
             "num_shared_experts", "shared_expert_intermediate_size",
             "use_residual", "use_rts", "use_weighted_residual"});
        int64_t imageSize =
            config.integer("image_size", patchSize, 1 << 15, 224);
        if (imageSize % (kMerge * patchSize) != 0)
          config.reject("image_size", "must be an even number of patches");
        int64_t side = imageSize / patchSize;

        graph.start("tower");
        Value x = patches(graph, graph.input(Port::Pixels));
        x = EmbedOp::create(
            graph, x.getType(), graph.input(Port::Tokens), x,
            graph.array(embeddings + "class_embedding", {1, hidden}));
        Value table = graph.array(embeddings + "position_embedding",
                                  {side * side + 1, hidden});
        x = addPositions(graph, x, table, side, /*hasClassToken=*/true);
        for (const Step &block : ArrayRef(blocks).take_front(
                 readProjection(outer, std::ssize(blocks), imageSize)))
          x = block(graph, x);
        x = projector(graph, norm(graph, MergeOp::create(
                                             graph, graph.rowsOf(merged), x)));
        graph.finish(
            x, Port::Embeddings,
            graph.getAttr<TowerAttr>(patchSize, kMerge, widthOf(x), imageSize,
                                     /*classToken=*/true, /*deepstack=*/0));
        checkUnreadKeys(config, setting.source, setting.log);
      };
  return tower.submodel;
}

std::vector<Submodel> qfuse::declareInternVl(Keys config,
                                             const Storage &storage) {
  Keys text = config.object(
      config.has("text_config") && !config.has("llm_config") ? "text_config"
                                                             : "llm_config");
  std::string type = text.refuseOtherThan(
      "model_type", {"internlm2", "llama", "qwen2", "qwen3"});
  std::vector<Submodel> submodels =
      (type == "internlm2" ? declareInternLm2 : declareLlama)(text, storage);
  if (!submodels.front().spellings.front().rename)
    submodels.front().spellings = {{"", "language_model."}, {"", ""}};
  checkOuterKeys(submodels.front(), config, text);
  // The tower reads these, or they are for preparing images and prompts.
  config.provenance({"downsample_ratio", "force_image_size", "ps_version",
                     "select_layer", "dynamic_image_size", "max_dynamic_patch",
                     "min_dynamic_patch", "pad2square", "system_message",
                     "template", "use_thumbnail"});
  for (StringRef key : {"use_backbone_lora", "use_llm_lora"}) {
    if (const Json *rank = config.peek(key); rank && *rank == 0)
      config.provenance({key});
    else
      config.refuse(key, "adapters that are not merged");
  }
  if (config.has("vision_config"))
    submodels.push_back(
        declareInternTower(config, text.dimension("hidden_size")));
  return submodels;
}
