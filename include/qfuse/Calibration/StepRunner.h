//===- StepRunner.h - Running a model one step at a time ------------------===//

#ifndef QFUSE_CALIBRATION_STEPRUNNER_H
#define QFUSE_CALIBRATION_STEPRUNNER_H

#include "qfuse/Calibration/Step.h"
#include "qfuse/Measure/LoadedModel.h"

namespace qfuse {

/// Rows of floats, one for each token of some windows.
using TokenRows = std::vector<float>;

class StepRunner {
public:
  /// With `tapsInputs` the steps run in 8 bits, since sums over many tokens
  /// hide that noise. Without, they are exact.
  StepRunner(const FloatModel &model, bool tapsInputs)
      : steps(Step::cut(model, tapsInputs)), model(model),
        isExact(!tapsInputs) {}

  /// Packs the weights of one of `steps`. Equal steps share their code.
  Error load(const Step &next);
  /// Gives one of its uses other weights, or with none its own again.
  Error replace(size_t use, const WeightSource &weights);
  /// Each of its results, for the hidden states of these windows. They last
  /// until the next run.
  Expected<ArrayRef<TokenRows>> run(ArrayRef<Window> windows,
                                    ArrayRef<float> states);

  const std::vector<Step> steps;

private:
  struct Compiled {
    mlir::OwningOpRef<mlir::ModuleOp> module;
    std::unique_ptr<LoadedModel> model;
    /// The names that its arrays have in the step that it was compiled from.
    ArrayRef<Array> arrays;
  };

  Error runTogether(ArrayRef<Window> windows, const float *states);

  const FloatModel &model;
  bool isExact, isOpen = false;
  llvm::StringMap<Compiled> byDigest;
  const Step *step = nullptr;
  LoadedModel *loaded = nullptr;
  /// These keep their memory, since new pages would cost more than the sums.
  std::vector<float> outputs;
  std::vector<TokenRows> results;
};

} // namespace qfuse

#endif // QFUSE_CALIBRATION_STEPRUNNER_H
