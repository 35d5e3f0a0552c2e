//===- Decoder.h - What transformer decoders share ------------------------===//

#ifndef QFUSE_MODELS_DECODER_H
#define QFUSE_MODELS_DECODER_H

#include "qfuse/Models/SubmodelBuilder.h"

namespace qfuse {

/// What an architecture says about RoPE, beside the usual keys.
struct RopeSetting {
  double defaultTheta = 10000;
  /// One decoder block's own theta. If set, no key overrides it or `share`.
  std::optional<double> theta = {};
  /// Allows `partial_rotary_factor`, and is its default.
  std::optional<double> share = {};
  /// Whether the config's scaling applies.
  bool isScaled = true;
  /// The key within `rope_parameters`, if that has an object for each type of
  /// decoder block.
  std::string layerType = {};
  /// The default of `mrope_section`. If set, RoPE is multimodal.
  SmallVector<int64_t, 3> sections = {};
};

/// Raises `maxPositions` to what YaRN reaches, since model cards have people
/// add YaRN and leave `max_position_embeddings` alone.
int64_t extendPositions(Keys config, int64_t maxPositions);
mlir::Value buildRotation(Graph &graph, Keys config, int64_t headSize,
                          int64_t maxPositions, const RopeSetting &setting);

/// The `layer_types` of the decoder blocks, each of which must be `known`;
/// empty if absent or of the wrong length. An open-ended list is required, and
/// may be longer than `blocks`.
std::vector<std::string> readLayerTypes(Keys config, int64_t blocks,
                                        ArrayRef<StringRef> known,
                                        bool isOpenEnded = false);

/// Builds a language model, with Hugging Face's usual names.
struct Decoder : SubmodelBuilder {
  Decoder(Keys config, int64_t defaultMaxPositions);

  struct Heads {
    int64_t queries, keyValues, size;
  };
  /// Reads the usual keys. By default the heads add up to the hidden size.
  Heads readHeads(std::optional<int64_t> defaultSize = {});

  /// An RMS norm, as `epsilon` and `hasGainsLessOne` say.
  Step norm(const std::string &name, int64_t size);

  /// The token embedding, the final norm and the head, which if tied is a
  /// module but no layer.
  void addEnds(bool isTied, StringRef embedding = "model.embed_tokens",
               StringRef head = "lm_head");

  /// The modules of a multi-token prediction head, which is a language model of
  /// one decoder block. Its `embeddings` input is a hidden state of the token
  /// before, and that block takes
  ///
  ///     projection([embeddingNorm(embed(token)), stateNorm(state)])
  struct PredictionHead {
    /// The decoder block's name is this prefix and this number.
    std::string blockPrefix;
    int64_t block;
    std::string embeddingNorm, stateNorm, projection, finalNorm;
    /// Its own output layer; empty if it shares the model's.
    std::string output = {};
  };
  /// Takes the place of `addEnds`. False if the checkpoint has no such head.
  bool addHeadEnds(const PredictionHead &head, bool isTied,
                   const Storage &storage);

  /// Calls `body` with "model.layers.N." and N, after adding the two norms.
  void forEachBlock(function_ref<void(const std::string &, int64_t)> body,
                    ArrayRef<StringRef> norms = {"input_layernorm",
                                                 "post_attention_layernorm"});
  /// Adds `x += step(norm(x))` to the current decoder block, with its next
  /// unused norm.
  void addResidual(const std::string &name, Step step);

  struct Attention {
    Heads heads;
    bool inputBias = false, outputBias = false, hasNorms = false;
    /// Whether RoPE's pairs are neighbours.
    bool isInterleaved = false;
    /// Gates for each value come from q_proj, and for each head from g_proj.
    enum Gates : uint8_t { None, PerValue, PerHead } gates = None;
    /// How many tokens each one sees, if not all.
    std::function<std::optional<int64_t>()> readWindow = {};
    /// If set, replaces the decoder's `rope` for this attention.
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
    /// The names of the gate, up and down projections.
    std::array<StringRef, 3> names = {"gate_proj", "up_proj", "down_proj"};
    /// Another prefix that they may have.
    std::string alias = {};
    /// The `limit` of `Graph::gate`; 0 is none.
    std::function<double()> readLimit = {};
  };
  Step addMlp(const std::string &prefix, const Mlp &mlp);

  /// Returns the submodel, whose forward pass runs the residuals in order.
  Submodel finish();

  int64_t hidden, blocks, defaultMaxPositions;
  /// These must be set before the modules that they concern are added.
  Epsilon epsilon = {"rms_norm_eps", 1e-6};
  bool hasGainsLessOne = false;
  RopeSetting rope;
  /// How many of the first decoder blocks are followed by adding an image's
  /// deepstack embeddings.
  int64_t deepstack = 0;
  /// Which state the architecture's prediction heads take, if it has any.
  enum HeadState : uint8_t {
    NoHeads,
    AfterNorm,
    BeforeNorm
  } headState = NoHeads;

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
  std::string blockPrefix = "model.layers.", finalNormName = "model.norm";
  int64_t firstBlock = 0;
  Step finalNorm;
  /// Set in a prediction head: its decoder block's input.
  std::function<mlir::Value(Graph &, mlir::Value embedded, mlir::Value state)>
      combine;
  int64_t currentBlock = 0;
  /// The norms that the current decoder block has not used yet.
  std::vector<Step> pendingNorms;
  std::vector<Residual> residuals;
};

/// Makes the submodel's forward pass also check the unread keys of `outer`, the
/// object that encloses its own keys, `inner`.
void checkOuterKeys(Submodel &submodel, Keys outer, Keys inner);

/// Declares the MLP of a decoder block, given "model.layers.N.mlp." and N.
using MlpDeclarer = function_ref<Step(const std::string &, int64_t)>;

/// Adds the decoder blocks of a Llama-like `model_type`, by default with plain
/// MLPs.
void addLlamaBlocks(Decoder &decoder, StringRef type, MlpDeclarer addMlp = {});

} // namespace qfuse

#endif // QFUSE_MODELS_DECODER_H
