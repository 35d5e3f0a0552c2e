//===- SubmodelBuilder.h - Declaring a model's modules --------------------===//
//
// Declaring a module returns the "step" that applies it, so each name and shape
// is written once. Steps run only if a forward pass is built, and only then
// read the keys that decide the mathematics: a key that we cannot honour does
// not keep anyone from compiling the layers.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_MODELS_SUBMODELBUILDER_H
#define QFUSE_MODELS_SUBMODELBUILDER_H

#include "qfuse/Models/Graph.h"

namespace qfuse {

/// Bounds the layers, heads or experts that a config may ask for.
constexpr int64_t kMaxRepeats = 1024;

using Step = std::function<mlir::Value(Graph &, mlir::Value)>;

/// One step after the other.
Step chain(ArrayRef<Step> steps);
/// x + step(x).
Step residual(Step step);

/// What language models and vision towers share.
struct SubmodelBuilder {
  SubmodelBuilder(Keys keys, Submodel start);

  /// `alias` is another name that the layer may have.
  Step linear(const std::string &name, int64_t n, int64_t k, bool bias = false,
              const std::string &alias = "");

  struct Epsilon {
    /// The config key that overrides the default; empty if there is none.
    StringRef key;
    double byDefault;

    double read(Keys config) const {
      return key.empty() ? byDefault : config.real(key, byDefault);
    }
  };
  /// Both norms normalize each run of `size` columns.
  Step rmsNorm(const std::string &name, int64_t size, Epsilon epsilon,
               bool isLessOne = false);
  Step layerNorm(const std::string &name, int64_t size, Epsilon epsilon);

  /// A module whose weight has a row for each of so many `entries`.
  void table(const std::string &name, int64_t entries, int64_t width) {
    submodel.layers.push_back({name, LayerKind::Embedding, entries, width});
  }

  /// Marks keys that a step will read, so that they are not reported as unknown
  /// if it never runs, as where `--outputs` ends before its decoder block.
  void reserve(ArrayRef<StringRef> keys) { config.provenance(keys); }

  Keys config;
  Submodel submodel;
  /// Whether the tensors are as llama.cpp's converter leaves them.
  bool isGguf;
};

Activation readActivation(Keys config, StringRef byDefault = "silu",
                          StringRef key = "hidden_act");

/// `count` RoPE frequencies, falling from 1 towards 1 / `theta`.
std::vector<double> listFrequencies(double theta, int64_t count);

/// Refuses or warns of the keys that building a forward pass has not read.
void checkUnreadKeys(Keys config, StringRef source, Log &log);

} // namespace qfuse

#endif // QFUSE_MODELS_SUBMODELBUILDER_H
