//===- Experts.h - Mixtures of experts ------------------------------------===//

#ifndef QFUSE_MODELS_EXPERTS_H
#define QFUSE_MODELS_EXPERTS_H

#include "qfuse/Models/Decoder.h"

namespace qfuse {

/// How a checkpoint names its experts.
enum class ExpertNaming : uint8_t {
  Apart,   ///< experts.7.up_proj
  Mlx,     ///< switch_mlp.up_proj[7]
  MlxGlu,  ///< experts.switch_glu.up_proj[7]
  Stacked, ///< experts.up_proj[7]
  Beside,  ///< up_proj[7]
  Fused,   ///< experts.gate_up_proj[7], and experts.down_proj[7]
};

/// Where an architecture's experts differ from most.
struct ExpertForm {
  /// Of the gate, up and down projections, if each expert has its own tensors.
  std::array<StringRef, 3> names = {"gate_proj", "up_proj", "down_proj"};
  /// Without tensors: for most configs, and for MLX's.
  ExpertNaming usualNaming = ExpertNaming::Apart, mlxNaming = ExpertNaming::Mlx;
  bool bias = false;
  /// Whether fused gates and values alternate, and fused floats are always K x
  /// N.
  bool alternates = false;
  /// Takes the place of the gated activation.
  Decoder::StepWithInput combine = {};
};

/// The gated MLPs that a router chooses among.
class Experts {
public:
  /// Their names follow `prefix`, such as "model.layers.3.mlp.".
  Experts(Decoder &decoder, std::string prefix, const Storage &storage,
          int64_t count, int64_t width, ExpertForm form = {});

  struct Routing {
    mlir::Value scores;
    /// The experts with the highest ranks are chosen. If null, the scores rank
    /// them.
    mlir::Value ranks = nullptr;
    /// The config key for how many experts are chosen.
    StringRef countKey = "num_experts_per_tok";
    bool normalize = true;
    double scale = 1;
    /// An array with one more factor for each expert, or null.
    mlir::Value factors = nullptr;
  };
  /// The weighted sum of the chosen experts. `limit` is as for `Graph::gate`.
  mlir::Value apply(Graph &graph, mlir::Value x, const Routing &routing,
                    double limit = 0) const;
  int64_t getCount() const { return count; }

private:
  ExpertNaming findNaming(const Submodel &submodel,
                          const Storage &storage) const;
  bool areTransposed(const Decoder &decoder, const Storage &storage) const;
  /// `projection` is 0 to 2 for gate, up and down. A fused one is the gate.
  std::string getName(int64_t expert, size_t projection) const;

  Keys config;
  std::function<Activation()> activation;
  std::string prefix;
  ExpertForm form;
  ExpertNaming naming;
  int64_t count, width;
};

/// Under any of its usual keys.
int64_t readExpertCount(Keys config);

/// The router `router` and its experts, which a softmax weighs.
/// `readNormalizes` says whether the chosen weights then add up to 1; by
/// default they do.
Step addSoftmaxExperts(Decoder &decoder, const std::string &router, bool bias,
                       const Experts &experts,
                       std::function<bool()> readNormalizes = {});

/// The router and the experts of Qwen's models.
Step addQwenExperts(Decoder &decoder, const std::string &prefix,
                    const Storage &storage, bool normalizesByDefault);
/// Whether that decoder block of Qwen3 has experts, and not a plain MLP.
bool hasQwenExperts(Keys config, int64_t block);
/// The decoder blocks of Qwen3 with experts.
void addQwen3MoeBlocks(Decoder &decoder, const Storage &storage,
                       bool normalizesByDefault);

} // namespace qfuse

#endif // QFUSE_MODELS_EXPERTS_H
