//===- KernelTimer.h - Timing one layer's kernel --------------------------===//

#ifndef QFUSE_MEASURE_KERNELTIMER_H
#define QFUSE_MEASURE_KERNELTIMER_H

#include "qfuse/Measure/LoadedModel.h"

namespace qfuse {

/// Calls take turns on copies of random weights, which so come from memory.
class KernelTimer {
public:
  /// `model` must be open for timing, with the copies as its first layer.
  explicit KernelTimer(std::unique_ptr<LoadedModel> model)
      : model(std::move(model)) {}

  /// `module` must be lowered, and have no forward pass.
  static Expected<KernelTimer>
  build(mlir::ModuleOp module, const Target &target, const InstructionSet &isa,
        const Layer &layer, int64_t coldBytes, int32_t threads);

  /// The mean seconds of a call, over a short burst.
  double sample(int64_t rows);

  MutableArrayRef<uint8_t> data() const { return model->image.data(); }

  std::unique_ptr<LoadedModel> model;

private:
  std::vector<float> x, y;
  size_t turn = 0;
};

/// The best of the target's variants that this machine runs.
Expected<const InstructionSet *> findHostVariant(mlir::ModuleOp module,
                                                 const Target &target);

} // namespace qfuse

#endif // QFUSE_MEASURE_KERNELTIMER_H
