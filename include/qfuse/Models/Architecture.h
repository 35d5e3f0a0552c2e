//===- Architecture.h - The modules that a model's config implies ---------===//

#ifndef QFUSE_MODELS_ARCHITECTURE_H
#define QFUSE_MODELS_ARCHITECTURE_H

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Quant/Scheme.h"

#include "llvm/ADT/StringSet.h"

namespace qfuse {

struct DeclaredLayer {
  std::string name;
  LayerKind kind;
  int64_t n, k;
  bool bias = false;
  /// Whether N is the vocabulary, which checkpoints cut and pad.
  bool isVocabulary = false;
  /// Another name that the layer goes by, if any.
  std::string alias = {};
  /// A module with the same weight, under whose name that may be stored.
  std::string tiedTo = {};
  /// The first hidden state that needs it; for the head, one past the last.
  int64_t depth = 0;
  /// Whether it is stored as K x N, if it is stored as floats.
  bool isTransposed = false;
};

/// A stack with one member for each head, whose weights are rows of the layer
/// `of`. `#qfuse.heads` describes the fields.
struct HeadStack {
  std::string name, of;
  int64_t heads, rows, first, period;
  bool isTransposed;

  bool operator==(const HeadStack &) const = default;
};

/// What the forward passes give.
struct Outputs {
  bool logits = true;
  /// The vision tower's embeddings.
  bool image = true;
  /// Numbered as in transformers: 0 is the embeddings.
  SmallVector<int32_t> hidden = {};
  /// Also the hidden state that a prediction head takes, whose number only the
  /// architecture knows.
  bool headState = false;
  /// Also the last hidden state, and the checkpoint's way to pool it.
  bool embedding = false;

  /// The first decoder block and the one after the last, if not all. After the
  /// first, the input is that hidden state.
  std::optional<std::pair<int64_t, int64_t>> blocks = {};

  int64_t getFirstBlock() const { return blocks ? blocks->first : 0; }
  bool hasText() const { return logits || !hidden.empty(); }
  /// The largest `DeclaredLayer::depth` that these outputs need.
  int64_t getDepth(int64_t count) const {
    return logits ? count + 1
           : hidden.empty()
               ? -1
               : std::min<int64_t>(*llvm::max_element(hidden), count);
  }
};

class Graph;
struct Storage;

struct ForwardPass {
  struct Setting {
    /// The config's file.
    StringRef source;
    const std::vector<int32_t> &stopTokens;
    const Outputs &outputs;
    Log &log;
  };

  /// Errors go to the architecture's ledger.
  std::function<void(Graph &, const Setting &)> build;
  /// The number of decoder blocks, for a language model.
  int64_t blocks = 0;
  bool isTower = false;
  /// The hidden state that a prediction head takes, or 0 if the architecture
  /// has no heads. `blocks` + 1 is the last one before the final norm.
  int64_t headState = 0;

  /// Of an encoder, which sees a sequence whole: its types of tokens, and the
  /// logits that its head gives a sequence, if it has one.
  int64_t tokenTypes = 0, labels = 0;

  // These count as layers only if the forward pass is built, since no
  // quantizer takes them for layers.
  /// A vision tower's convolution, or one for each frame.
  std::vector<DeclaredLayer> patches = {};
  /// Of each, with the channels first.
  Shape patchesShape = {};
  /// Matrices that a model multiplies by, though they are no linear modules.
  std::vector<DeclaredLayer> matrices = {};
  std::vector<HeadStack> headStacks = {};

  bool isEncoder() const { return tokenTypes != 0; }
};

/// One way in which tools name a submodel's modules: `from`, where a name
/// starts with it, becomes `to`. Or else `rename` gives each whole name.
struct Spelling {
  StringRef from, to;
  std::string (*rename)(StringRef name) = nullptr;
  /// It comes before every name.
  StringRef outer = {};

  std::string apply(StringRef name) const {
    if (rename)
      return rename(name);
    return (outer + (name.consume_front(from) ? to : "") + name).str();
  }
};

/// A language model, one of its prediction heads, or a vision tower. A
/// checkpoint holds all of it or none.
struct Submodel {
  StringRef description;
  /// The first is the default.
  SmallVector<Spelling> spellings;
  std::vector<DeclaredLayer> layers = {};
  /// The modules that are not layers.
  std::vector<std::string> others = {};
  /// Name prefixes under which the modules that it does not declare are no
  /// strays, such as those of prediction heads or of an audio tower.
  std::vector<std::string> spares = {};
  ForwardPass forward = {};
  /// Declares the prediction head of that index, from 0 on; nothing if the
  /// checkpoint lacks it.
  std::function<std::vector<Submodel>(int64_t, const Storage &)> declareHead =
      {};

  void linear(const Twine &name, int64_t n, int64_t k, bool bias = false) {
    layers.push_back({name.str(), LayerKind::Linear, n, k, bias});
  }
  bool isSpare(StringRef name, const Spelling &spelling) const {
    return llvm::any_of(spares, [&](StringRef start) {
      return name.starts_with(start) || name.starts_with(spelling.apply(start));
    });
  }
  void other(const Twine &prefix, ArrayRef<StringRef> names) {
    for (StringRef name : names)
      others.push_back((prefix + name).str());
  }
};

/// Tools store some models in several ways, which no config tells apart.
struct Storage {
  /// The first tensor that has `piece` in its name, or null.
  const Tensor *findTensor(StringRef piece) const;
  /// The first tensor whose name has that prefix, in any of the submodel's
  /// spellings; or null.
  const Tensor *findTensorUnder(const Submodel &submodel,
                                StringRef start) const;
  bool hasTensorUnder(const Submodel &submodel, StringRef start) const {
    return findTensorUnder(submodel, start) != nullptr;
  }

  const Checkpoint *checkpoint = nullptr;
  /// The module names that the quantization config mentions.
  llvm::StringSet<> names = {};
  /// There are no tensors yet, and they will come from MLX.
  bool expectsMlxNames = false;
};

struct Architecture {
  /// The file or preset, for diagnostics.
  std::string source;
  /// The language model is first.
  std::vector<Submodel> submodels;
  /// Keeps the config alive, since building a forward pass reads more of its
  /// keys.
  std::shared_ptr<const Json> config;
  std::shared_ptr<KeyLedger> ledger;
};

/// The config's `model_type`; empty if it has none.
std::string getArchitectureName(const Json &config);

/// Whether the config's `model_type` is one that we have a description of.
bool isKnownArchitecture(const Json &config);

Expected<Architecture> readArchitecture(const Document &config,
                                        const Storage &storage = {});

/// Puts the prediction head of that number, from 1 on, in the place of all the
/// submodels.
Error selectHead(Architecture &architecture, int64_t number,
                 const Storage &storage);

/// The config.json that a GGUF file's keys amount to. It has `kLayoutKey`,
/// since llama.cpp's converter also renames and rearranges the tensors.
Expected<Document> describeGgufModel(const Checkpoint &checkpoint);
/// The same for the architecture "bert", which RoBERTa and XLM-R have too.
Expected<Document> describeGgufEncoder(const Checkpoint &checkpoint);
constexpr StringLiteral kLayoutKey = "tensor_layout";
/// From the name of a module or a tensor, or the start of one.
std::string renameForGguf(StringRef name);

/// The config's `dtype`, if it states one.
std::optional<FloatKind> findModelType(const Json &config);

struct Preset {
  StringRef name, description;
  /// The keys of the model's config.json that fix its shapes and mathematics.
  StringRef config;
  /// Adds the keys that are too long to write out in `config`.
  void (*complete)(Json &config) = nullptr;

  /// Diagnostics name a preset by this prefix and its name.
  static constexpr StringLiteral kPathPrefix = "--model ";
  Document getDocument() const;
};

/// Smallest first.
ArrayRef<Preset> getPresets();

// The architectures. Errors go to the ledger behind `config`.
using Declare = std::vector<Submodel>(Keys config, const Storage &storage);
Declare declareBert, declareDeepSeek, declareGemma3, declareGemma4,
    declareGlm4Moe, declareGpt2, declareGptOss, declareGranite,
    declareInternLm2, declareInternVl, declareKimiK25, declareLfm2,
    declareLlama, declareMistral3, declareMixtral, declarePhi3, declareQwen3Moe,
    declareQwen3Next, declareQwen3Vl, declareQwen3VlMoe, declareQwen35,
    declareSmolLm3, declareStep35, declareStep37;

} // namespace qfuse

#endif // QFUSE_MODELS_ARCHITECTURE_H
