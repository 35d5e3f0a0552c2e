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
  /// The key for theta outside RoPE's own objects.
  StringRef thetaKey = "rope_theta";
  /// Whether `llama_4_scaling_beta` may scale the queries by their position.
  bool scalesQueries = false;
};

struct Rotation {
  mlir::Value angles;
  /// Rows of one column that multiply the queries, or null.
  mlir::Value queryFactors = nullptr;
  /// The square of YaRN's temperature for `mscale_all_dim`, by which latent
  /// attention multiplies its scores.
  double temperature = 1;
};

int64_t readMaxPositions(Keys config, int64_t byDefault);
/// Raises `maxPositions` to what YaRN reaches, since model cards have people
/// add YaRN and leave `max_position_embeddings` alone.
int64_t extendPositions(Keys config, int64_t maxPositions);
Rotation buildRotation(Graph &graph, Keys config, int64_t headSize,
                       int64_t maxPositions, const RopeSetting &setting);

/// The `layer_types` of the decoder blocks, each of which must be `known`;
/// empty if absent or of the wrong length. An open-ended list is required, and
/// may be longer than `blocks`.
std::vector<std::string> readLayerTypes(Keys config, int64_t blocks,
                                        ArrayRef<StringRef> known,
                                        bool isOpenEnded = false);

/// Reads `sliding_window`. Null and 0 are none.
using ReadWindow = std::function<std::optional<int64_t>()>;
ReadWindow slideBy(Keys config, int64_t byDefault = 0);

/// For each decoder block, whether `layer_types` gives it the type `other` and
/// not full attention. Without that key, every `period`th has full attention.
std::vector<bool> readPattern(Keys config, int64_t blocks, StringRef other,
                              int64_t period);

/// The entries of `per_layer_config`, by decoder block.
std::map<int64_t, Keys> readOverrides(Keys config);

/// Builds a language model, with Hugging Face's usual names.
struct Decoder : SubmodelBuilder {
  Decoder(Keys config, int64_t defaultMaxPositions);

  struct Heads {
    int64_t queries, keyValues, size;
  };
  /// Reads the usual keys. By default the heads add up to the hidden size.
  Heads readHeads(std::optional<int64_t> defaultSize = {},
                  std::optional<int64_t> defaultQueries = {},
                  std::optional<int64_t> defaultKeyValues = {});

  /// A norm, as `epsilon`, `hasGainsLessOne` and `hasLayerNorms` say.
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
  /// The usual two norms, for a model whose second llama.cpp's converter does
  /// not call the MLP's.
  std::array<StringRef, 2> nameLaterNorms() const {
    return {"input_layernorm",
            isGguf ? "post_attention_norm" : "post_attention_layernorm"};
  }
  /// Adds `x += step(norm(x))` to the current decoder block, with its next
  /// unused norm.
  void addResidual(const std::string &name, Step step);
  /// Adds `x = step(x)`. A step that takes a second value gets its decoder
  /// block's share of `blockInputs`.
  void addStep(const std::string &name, Step step);
  using StepWithInput =
      std::function<mlir::Value(Graph &, mlir::Value, mlir::Value)>;
  void addStep(const std::string &name, StepWithInput step);

  struct Attention {
    Heads heads;
    bool inputBias = false, outputBias = false, hasNorms = false;
    /// Whether RoPE's pairs are neighbours.
    bool isInterleaved = false;
    /// Gates for each value come from q_proj, and for each head from g_proj.
    enum Gates : uint8_t { None, PerValue, PerHead } gates = None;
    /// How many tokens each one sees, if not all.
    ReadWindow readWindow = {};
    /// If set, replaces the decoder's `rope` for this attention.
    std::function<RopeSetting()> readRope = {};
    /// What multiplies the scores, if not 1 / sqrt(head size).
    std::function<double()> readScale = {};
    bool hasRope = true, hasSinks = false;
    /// Whether an image's tokens see each other.
    bool seesImages = false;
    /// Whether values get a norm without gains, and whether k_proj gives them.
    bool normalizesValues = false, valuesAreKeys = false;
    /// An earlier decoder block, whose cache it reads in place of its own.
    std::optional<int64_t> cacheOf = {};
    struct Names {
      StringRef module = "self_attn.", output = "o_proj";
      /// If set, the one layer that gives queries, keys and values in turn.
      StringRef joined = "";
      StringRef queryNorm = "q_norm", keyNorm = "k_norm";
    } names = {};
  };
  using Attend = std::function<mlir::Value(
      Graph &, mlir::Value queries, mlir::Value keys, mlir::Value values)>;
  /// Rotates the queries and keys, and attends.
  Attend attend(const Attention &attention, const std::string &sinks = "");
  Step addAttention(const std::string &block, const Attention &attention);
  /// DeepSeek's attention, whose heads share one small cache.
  Step addLatentAttention(const std::string &block, const Storage &storage);

  struct Mlp {
    int64_t width;
    bool bias = false;
    /// The names of the gate, up and down projections. If the first two are
    /// equal, that one layer has the rows of both.
    std::array<StringRef, 3> names = {"gate_proj", "up_proj", "down_proj"};
    /// Another prefix that they may have.
    std::string alias = {};
    /// The `limit` of `Graph::gate`; 0 is none.
    std::function<double()> readLimit = {};
  };
  Step addMlp(const std::string &prefix, const Mlp &mlp);

  /// Returns the submodel, whose forward pass runs the steps in order.
  Submodel finish();

  int64_t hidden, blocks, defaultMaxPositions;
  /// These must be set before the modules that they concern are added.
  Epsilon epsilon = {"rms_norm_eps", 1e-6};
  bool hasGainsLessOne = false, hasLayerNorms = false;
  std::optional<int64_t> defaultVocabulary;
  std::string blockPrefix = "model.layers.", finalNormName = "model.norm";
  std::function<Activation()> activation;
  /// If set, these follow the lookup of embeddings and the head.
  Step afterEmbedding, afterHead;
  /// If set, gives from the embeddings what each decoder block gets beside its
  /// hidden state, side by side.
  Step blockInputs;
  /// Whether each decoder block needs only the hidden state before it.
  bool isDivisible = true;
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
  struct BlockStep {
    int64_t block;
    std::string name;
    StepWithInput apply;
    bool takesInput;
  };
  std::string nameCache(int64_t block) const;
  /// The hidden states, as far as `outputs` need them.
  std::vector<mlir::Value> buildStates(Graph &graph, const Outputs &outputs);
  mlir::Value embed(Graph &graph);
  void buildForward(Graph &graph, const ForwardPass::Setting &setting);

  std::string embeddingName, headName;
  int64_t firstBlock = 0;
  Step finalNorm;
  /// Set in a prediction head: its decoder block's input.
  std::function<mlir::Value(Graph &, mlir::Value embedded, mlir::Value state)>
      combine;
  int64_t currentBlock = 0;
  /// The norms that the current decoder block has not used yet.
  std::vector<Step> pendingNorms;
  std::vector<BlockStep> steps;
};

/// Makes the submodel's forward pass also check the unread keys of `outer`, the
/// object that encloses its own keys, `inner`.
void checkOuterKeys(Submodel &submodel, Keys outer, Keys inner);

/// Refuses a config without RoPE's settings, for a model whose defaults scale
/// it.
void requireRope(Decoder &decoder);

/// The language model under `text_config` if there is one, and else `config`'s
/// own. The modules under `spares` are its towers', which it leaves out.
Submodel declareNested(Keys config, const Storage &storage,
                       function_ref<Submodel(Keys text, bool isTied)> declare,
                       ArrayRef<StringRef> spares,
                       bool isTiedByDefault = false);

/// A gated delta net. Qwen3-Next's inputs are `isSorted` by head of keys.
Step addDeltaNet(Decoder &decoder, const std::string &prefix,
                 const Storage &storage, bool isSorted);

/// Declares the MLP of a decoder block, given "model.layers.N.mlp." and N.
using MlpDeclarer = function_ref<Step(const std::string &, int64_t)>;

/// Adds the decoder blocks of a Llama-like `model_type`, by default with plain
/// MLPs.
void addLlamaBlocks(Decoder &decoder, StringRef type, MlpDeclarer addMlp = {});

} // namespace qfuse

#endif // QFUSE_MODELS_DECODER_H
