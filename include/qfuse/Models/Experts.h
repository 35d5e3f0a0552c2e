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
    /// The experts with the highest ranks are chosen. If null, the scores rank
    /// them.
    mlir::Value ranks = nullptr;
    /// The config key for how many experts are chosen.
    StringRef countKey;
    bool normalize;
    double scale = 1;
  };
  /// The weighted sum of the chosen experts. `limit` is as for `Graph::gate`.
  mlir::Value apply(Graph &graph, mlir::Value x, const Routing &routing,
                    double limit = 0) const;

private:
  enum Naming : uint8_t {
    Apart,  ///< experts.7.up_proj
    Mlx,    ///< switch_mlp.up_proj[7]
    Beside, ///< up_proj[7]
    Fused,  ///< experts.gate_up_proj[7], and experts.down_proj[7]
  };
  Naming findNaming(const Submodel &submodel, const Storage &storage) const;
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
