//===- Computation.h - What an object does with its weights ---------------===//

#ifndef QFUSE_WEIGHTS_COMPUTATION_H
#define QFUSE_WEIGHTS_COMPUTATION_H

#include "mlir/IR/BuiltinOps.h"
#include "qfuse/Checkpoint/Keys.h"

namespace qfuse {

/// Weights of the same shapes may be those of another model, such as one with
/// another RoPE. So a weights file also says which forward passes it is for.
struct Computation {
  static Computation of(mlir::ModuleOp module);
  static Computation read(Keys keys);
  Json toJson() const;

  /// As `--outputs` spells them.
  std::string getOutputs() const;
  /// Fails unless this, of `input`, has all the passes that `object` wants.
  Error checkServes(const Computation &wanted, StringRef input,
                    StringRef object) const;

  /// Empty where there is no such pass.
  std::string textDigest, towerDigest, graphDigests;
  /// The language model's share of `--outputs`.
  std::string textOutputs;
  /// Ascending.
  std::vector<int64_t> stopTokens;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_COMPUTATION_H
