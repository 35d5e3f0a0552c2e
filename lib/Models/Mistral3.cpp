//===- Mistral3.cpp - Ministral 3, and Mistral 3 around it ----------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

static Submodel declareMistralText(Keys config, bool isTied) {
  bool isPlain = config.refuseOtherThan("model_type",
                                        {"mistral", "ministral3"}) == "mistral";
  Decoder decoder(config, /*defaultMaxPositions=*/isPlain ? 131072 : 262144);
  decoder.epsilon.byDefault = isPlain ? 1e-6 : 1e-5;
  decoder.addEnds(isTied);
  if (isPlain) {
    addLlamaBlocks(decoder, "mistral");
    return decoder.finish();
  }
  requireRope(decoder);
  decoder.rope.scalesQueries = true;
  Decoder::Attention attention{.heads = decoder.readHeads(128),
                               .isInterleaved = decoder.isGguf,
                               .readWindow = slideBy(config)};
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(
        block + "mlp", decoder.addMlp(block + "mlp.",
                                      {config.dimension("intermediate_size")}));
  });
  return decoder.finish();
}

/// The vision tower, Pixtral, has no forward pass here.
std::vector<Submodel> qfuse::declareMistral3(Keys config,
                                             const Storage &storage) {
  config.provenance({"vision_config", "vision_feature_layer",
                     "spatial_merge_size", "projector_hidden_act",
                     "multimodal_projector_bias"});
  bool isNested = config.has("text_config");
  return {declareNested(config, storage, declareMistralText,
                        {"vision_tower.", "multi_modal_projector."},
                        /*isTiedByDefault=*/isNested && storage.checkpoint)};
}
