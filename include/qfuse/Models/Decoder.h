//===- Decoder.h - What transformer decoders share ------------------------===//

#ifndef QFUSE_MODELS_DECODER_H
#define QFUSE_MODELS_DECODER_H

#include "qfuse/Models/PartBuilder.h"

namespace qfuse {

/// What an architecture says about RoPE, beside the usual keys.
struct RopeSetting {
  double defaultTheta = 10000;
  /// A block's own. With it, no key overrides this or the `share`.
  std::optional<double> theta = {};
  /// Allows `partial_rotary_factor`, and is its default.
  std::optional<double> share = {};
  /// Whether the config's scaling applies.
  bool isScaled = true;
  /// Set if `rope_parameters` has an object for each type of block.
  std::string layerType = {};
  /// Makes it multimodal, and is the default of `mrope_section`.
  SmallVector<int64_t, 3> sections = {};
};

/// Model cards have people add YaRN and leave `max_position_embeddings` alone.
int64_t extendPositions(Keys config, int64_t maxPositions);
mlir::Value buildRotation(Graph &graph, Keys config, int64_t headSize,
                          int64_t maxPositions, const RopeSetting &setting);

/// The `layer_types` of the blocks, each of which must be `known`; empty if
/// absent or of the wrong length. An open-ended list is required, and may go on
/// after the blocks.
std::vector<std::string> readLayerTypes(Keys config, int64_t blocks,
                                        ArrayRef<StringRef> known,
                                        bool isOpenEnded = false);

/// Builds a language model's part, with Hugging Face's usual names.
struct Decoder : PartBuilder {
  Decoder(Keys config, int64_t defaultMaxPositions);

  struct Heads {
    int64_t queries, keyValues, size;
  };
  /// From the usual keys. By default the heads add up to the hidden size.
  Heads readHeads(std::optional<int64_t> defaultSize = {});

  /// An RMS norm, as `epsilon` and `hasGainsLessOne` say.
  Step norm(const std::string &name, int64_t size);

  /// The token embedding, the final norm and the head, which if tied is a
  /// module but no layer.
  void addEnds(bool isTied, StringRef embedding = "model.embed_tokens",
               StringRef head = "lm_head");
  /// Calls `body` with "model.layers.N." and N, after adding the two norms.
  void forEachBlock(function_ref<void(const std::string &, int64_t)> body,
                    ArrayRef<StringRef> norms = {"input_layernorm",
                                                 "post_attention_layernorm"});
  /// Has the current block add `step` of its next norm to the hidden state.
  void addResidual(const std::string &name, Step step);

  struct Attention {
    Heads heads;
    bool inputBias = false, outputBias = false, hasNorms = false;
    /// Gates for each value come from q_proj, and for each head from g_proj.
    enum Gates : uint8_t { None, PerValue, PerHead } gates = None;
    /// How many tokens each one sees, if not all.
    std::function<std::optional<int64_t>()> readWindow = {};
    /// In the place of the decoder's `rope`.
    std::function<RopeSetting()> readRope = {};
  };
  using Attend = std::function<mlir::Value(
      Graph &, mlir::Value queries, mlir::Value keys, mlir::Value values)>;
  /// Rotates the queries and keys, and attends.
  Attend attend(const Attention &attention);
  Step addAttention(const std::string &block, const Attention &attention);

  struct Mlp {
    int64_t width;
    bool bias = false;
    /// Those of the gate, up and down projections.
    std::array<StringRef, 3> names = {"gate_proj", "up_proj", "down_proj"};
    /// Another prefix that they may have.
    std::string alias = {};
    /// As for `qfuse.combine`; 0 is none.
    std::function<double()> readLimit = {};
  };
  Step addMlp(const std::string &prefix, const Mlp &mlp);

  /// The part, with a forward pass through the residuals.
  ModelPart finish();

  int64_t hidden, blocks, defaultMaxPositions;
  /// These must be set before the modules that they concern are added.
  Epsilon epsilon = {"rms_norm_eps", 1e-6};
  bool hasGainsLessOne = false;
  RopeSetting rope;
  /// So many of the first blocks are followed by more embeddings of images.
  int64_t deepstack = 0;

private:
  struct Residual {
    int64_t block;
    std::string name;
    Step norm, step;
  };
  /// The hidden states, as far as `outputs` need them.
  std::vector<mlir::Value> buildStates(Graph &graph, ParamOp table,
                                       const Outputs &outputs);
  void buildForward(Graph &graph, const ForwardPass::Setting &setting);

  std::string embeddingName, headName;
  Step finalNorm;
  int64_t currentBlock = 0;
  /// Those that the current block has not used yet.
  std::vector<Step> pendingNorms;
  std::vector<Residual> residuals;
};

/// Has the forward pass of `part`, whose keys are `inner`, also check the
/// unread keys of the object around those.
void checkOuterKeys(ModelPart &part, Keys outer, Keys inner);

/// Declares the MLP of a block, given "model.layers.N.mlp." and N.
using MlpDeclarer = function_ref<Step(const std::string &, int64_t)>;

/// Adds the blocks of a Llama-like `model_type`, by default with plain MLPs.
void addLlamaBlocks(Decoder &decoder, StringRef type, MlpDeclarer addMlp = {});

} // namespace qfuse

#endif // QFUSE_MODELS_DECODER_H
