//===- DeepSeek.cpp - DeepSeek-V3, Kimi K2 and GLM-4.5 to 4.7 -------------===//
//
// They share one mixture of experts. All but `glm4_moe` have latent attention.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;
using mlir::Value;

/// Lowers to -infinity the ranks outside the `kept` best of so many `groups`. A
/// group is as good as the sum of its two highest ranks.
static Value keepBestGroups(Graph &graph, Value ranks, int64_t groups,
                            int64_t kept) {
  int64_t size = widthOf(ranks) / groups;
  auto highest = [](Formula &formula, Scalar term) {
    return formula.reduce(-INFINITY,
                          [&](Scalar most) { return max(most, term); });
  };
  Formula pairs(graph, ranks, {groups, size, size});
  auto [m, group, i, j] = pairs.getLoops<4>();
  Scalar sum =
      pairs.read(ranks, {m, group, i}) + pairs.read(ranks, {m, group, j});
  Value sums = highest(
      pairs, select(pairs.getIndex(j) < pairs.getIndex(i), sum, -INFINITY));
  Formula best(graph, ranks, {groups, size});
  Value scores = highest(best, best.read(sums, {m, group, i}));

  Formula rivals(graph, ranks, {groups, groups});
  Scalar own = rivals.read(scores, {m, group}),
         other = rivals.read(scores, {m, i});
  Scalar tie = (rivals.getIndex(i) < rivals.getIndex(group))
                   .cast<mlir::arith::UIToFPOp>(graph.getF32Type());
  Scalar isBetter = select(own < other, 1, select(other < own, 0, tie));
  Value places =
      rivals.reduce(0, [&](Scalar count) { return count + isBetter; });

  Formula result(graph, ranks, {groups, size});
  return result.give(select(result.read(places, {m, group}) < double(kept),
                            result.read(ranks, {m, group, i}), -INFINITY));
}

static bool hasDeepSeekExperts(Keys config, int64_t block) {
  config.oneOf("moe_layer_freq", {1}, 1);
  bool isV3 = config.string("model_type", "").find("glm") == std::string::npos;
  int64_t first =
      config.integer("first_k_dense_replace", 0, kMaxRepeats, isV3 ? 3 : 1);
  std::vector<std::string> types = config.strings("mlp_layer_types");
  return block < std::ssize(types) ? types[block] == "sparse" : block >= first;
}

/// The first decoder blocks have a plain MLP. In the others a sigmoid weighs
/// the experts, a bias and their groups choose them, and some are shared.
static Step addDeepSeekMlp(Decoder &decoder, const std::string &prefix,
                           int64_t block, const Storage &storage) {
  Keys config = decoder.config;
  decoder.reserve({"intermediate_size", "moe_intermediate_size",
                   "n_routed_experts", "num_local_experts", "n_shared_experts",
                   "num_experts_per_tok", "n_group", "topk_group",
                   "norm_topk_prob", "routed_scaling_factor", "scoring_func",
                   "topk_method", "ep_size", "seq_aux", "num_mtp_layers"});
  if (!hasDeepSeekExperts(config, block))
    return decoder.addMlp(prefix, {config.dimension("intermediate_size")});
  int64_t count = readExpertCount(config),
          width = config.dimension("moe_intermediate_size");
  Step router = decoder.linear(prefix + "gate", count, decoder.hidden);
  Experts experts(decoder, prefix, storage, count, width);
  Step shared = decoder.addMlp(
      prefix + "shared_experts.",
      {width * config.integer("n_shared_experts", 1, kMaxRepeats, 1)});
  return [=](Graph &graph, Value x) mutable {
    config.refuseOtherThan("scoring_func", {"sigmoid"});
    config.refuseOtherThan("topk_method", {"noaux_tc"});
    Value scores = graph.activate(Activation::Sigmoid, router(graph, x)),
          always = shared(graph, x);
    Value ranks = graph.add(
        scores, graph.array(prefix + "gate.e_score_correction_bias", count));
    int64_t groups = config.integer("n_group", 1, count),
            kept = config.integer("topk_group", 1, groups);
    if (count % groups != 0 || (kept < groups && count == groups))
      config.reject("n_group",
                    "must cut the experts into equal groups of two or more");
    else if (kept < groups)
      ranks = keepBestGroups(graph, ranks, groups, kept);
    Value routed =
        experts.apply(graph, x,
                      {.scores = scores,
                       .ranks = ranks,
                       .normalize = config.boolean("norm_topk_prob", true),
                       .scale = config.real("routed_scaling_factor")});
    return graph.add(routed, always);
  };
}

static Submodel declareLatentModel(const Storage &storage, Keys config,
                                   bool isTied) {
  bool isGlm = config.string("model_type", "") == "glm4_moe_lite";
  Decoder decoder(config, /*defaultMaxPositions=*/isGlm ? 202752 : 4096);
  decoder.epsilon.byDefault = isGlm ? 1e-5 : 1e-6;
  decoder.addEnds(isTied);
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    decoder.addResidual(block + "self_attn",
                        decoder.addLatentAttention(block, storage));
    decoder.addResidual(
        block + "mlp", addDeepSeekMlp(decoder, block + "mlp.", index, storage));
  });
  return decoder.finish();
}

std::vector<Submodel> qfuse::declareDeepSeek(Keys config,
                                             const Storage &storage) {
  return {declareLatentModel(storage, config,
                             config.boolean("tie_word_embeddings", false))};
}

/// Its vision tower has no forward pass here.
std::vector<Submodel> qfuse::declareKimiK25(Keys config,
                                            const Storage &storage) {
  config.provenance({"vision_config", "ignore_index",
                     "use_unified_vision_chunk", "video_placeholder",
                     "projection_hidden_size", "projection_layer_norm_eps"});
  return {declareNested(config, storage,
                        std::bind_front(declareLatentModel, storage),
                        {"vision_tower.", "mm_projector."})};
}

std::vector<Submodel> qfuse::declareGlm4Moe(Keys config,
                                            const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/131072);
  decoder.epsilon.byDefault = 1e-5;
  decoder.rope.share = 0.5;
  Decoder::Attention attention{
      .heads = decoder.readHeads(),
      .inputBias = config.boolean("attention_bias", false),
      .hasNorms = config.boolean("use_qk_norm", false)};
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  auto addBlock = [&](const std::string &block, int64_t index) {
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(
        block + "mlp", addDeepSeekMlp(decoder, block + "mlp.", index, storage));
  };
  decoder.forEachBlock(addBlock, decoder.nameLaterNorms());
  return {decoder.finish()};
}
