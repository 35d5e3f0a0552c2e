//===- Step.h - One step of a forward pass, as a model of its own ---------===//
//
// A "step" is what lies between two hidden states: one attention or one MLP
// with its norm, or the final norm with the head. Calibration holds the weights
// of one step at a time, so its memory does not grow with the model's depth.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CALIBRATION_STEP_H
#define QFUSE_CALIBRATION_STEP_H

#include "qfuse/Calibration/FloatModel.h"

namespace qfuse {

struct Step {
  /// Cuts the forward pass after each of its calls. With `tapsInputs`, a step
  /// also returns what each of its layers multiplies.
  static std::vector<Step> cut(const FloatModel &model, bool tapsInputs);

  /// A layer that it multiplies by. Its taps are positions in `widths`.
  struct Use {
    const Layer *layer;
    size_t input = 0;
    /// For a stack: the numbers of the experts that each row chose.
    std::optional<size_t> experts = {};
  };

  /// It takes the hidden state as its `embeddings`.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// In the order of the module's parameters and arrays.
  SmallVector<Use> uses;
  std::vector<Array> arrays;
  /// Of each result: the new state if there is a next step, and then the taps.
  /// They leave as hidden states, in pieces of the state's width. The last step
  /// gives the logits instead, if it has no taps.
  SmallVector<int64_t> widths;
  bool givesLogits = false;
  /// Equal for steps that differ only in their weights.
  std::string digest;
};

} // namespace qfuse

#endif // QFUSE_CALIBRATION_STEP_H
