//===- Calibration.h - Rounding and measuring layers on text --------------===//

#ifndef QFUSE_CALIBRATION_CALIBRATION_H
#define QFUSE_CALIBRATION_CALIBRATION_H

#include "qfuse/Calibration/FloatModel.h"
#include "qfuse/Calibration/Store.h"

namespace qfuse {

/// A scheme for each of some layers, by name.
using Schemes = std::map<std::string, Scheme, std::less<>>;

/// The inputs of each layer are the float model's, so its rounding does not
/// depend on the others', and serves any budget that gives it the same scheme.
class Calibration {
public:
  /// For a compilation that rounds a checkpoint.
  static Expected<std::unique_ptr<Calibration>> open(Compilation &compilation);

  /// Rounds those layers that the store lacks.
  Error round(const Schemes &schemes);
  /// Rows of a layer that `round` has been given.
  Expected<Rows> read(StringRef name, const Scheme &scheme, int64_t first,
                      int64_t count);
  /// The divergence that each of the model's layers causes alone. A stack must
  /// have one scheme.
  Expected<llvm::DenseMap<const Layer *, double>>
  measure(const Schemes &schemes);

  std::unique_ptr<FloatModel> model;
  const Codec *codec = nullptr;

private:
  explicit Calibration(Log &log) : log(log) {}

  std::string describe(const Scheme &scheme) const;
  Error completeText();

  Log &log;
  RoundingMethod method = RoundingMethod::Feedback;
  std::unique_ptr<Store> store;
  /// No layer is measured on text that it was rounded for.
  std::vector<Window> windows, trialWindows;
  /// The layer that was last read from the store.
  std::pair<std::string, Rows> latest;
};

/// As readStoredRows, but calibrates first if the module's method needs that.
Expected<RowSource> readCalibratedRows(Compilation &compilation,
                                       const Checkpoint *checkpoint);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_CALIBRATION_H
