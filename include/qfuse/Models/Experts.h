//===- Experts.h - Mixtures of experts ------------------------------------===//

#ifndef QFUSE_MODELS_EXPERTS_H
#define QFUSE_MODELS_EXPERTS_H

#include "qfuse/Models/Decoder.h"

namespace qfuse {

/// The gated MLPs that a router chooses among.
class Experts {
public:
  /// Their names follow `prefix`, such as "model.layers.3.mlp.".
  Experts(Decoder &decoder, std::string prefix, const Storage &storage,
          int64_t count, int64_t width);

  struct Routing {
    mlir::Value scores;
    /// The highest of these decide; by default, the scores.
    mlir::Value ranks = nullptr;
    /// Of the config's key for how many are chosen.
    StringRef countKey;
    bool normalize;
    double scale = 1;
  };
  /// The weighted sum of the chosen ones. `limit` is as for `qfuse.combine`.
  mlir::Value apply(Graph &graph, mlir::Value x, const Routing &routing,
                    double limit = 0) const;

private:
  enum Naming : uint8_t {
    Apart,  ///< experts.7.up_proj
    Mlx,    ///< switch_mlp.up_proj[7]
    Beside, ///< up_proj[7]
    Fused,  ///< experts.gate_up_proj[7], and experts.down_proj[7]
  };
  Naming findNaming(const ModelPart &part, const Storage &storage) const;
  std::string getName(int64_t expert, StringRef projection) const;

  Keys config;
  std::string prefix;
  Naming naming;
  int64_t count, width;
};

/// The router and the experts of Qwen's models, which weigh by a softmax.
Step addQwenExperts(Decoder &decoder, const std::string &prefix,
                    const Storage &storage, bool normalizesByDefault);

} // namespace qfuse

#endif // QFUSE_MODELS_EXPERTS_H
