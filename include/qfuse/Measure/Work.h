//===- Work.h - What a forward pass has to do -----------------------------===//

#ifndef QFUSE_MEASURE_WORK_H
#define QFUSE_MEASURE_WORK_H

#include "qfuse/Dialect/Dialect.h"

#include <map>

namespace qfuse {

/// For a benchmark to compare with the machine's limits. Operations are those
/// of matmuls and of attention, and count a multiply-add as two.
struct Work {
  /// These count IR that is legalized. Once it is scheduled, they give zeros.
  static Work ofToken(mlir::ModuleOp module);
  static Work ofImage(mlir::ModuleOp module, int64_t side);

  /// Of the weights as they are stored; for experts, on average.
  double weightBytes = 0;
  std::map<Activations, double> operations;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_WORK_H
