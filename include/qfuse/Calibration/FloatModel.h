//===- FloatModel.h - The model that rounding is measured against ---------===//

#ifndef QFUSE_CALIBRATION_FLOATMODEL_H
#define QFUSE_CALIBRATION_FLOATMODEL_H

#include "qfuse/Calibration/Windows.h"
#include "qfuse/Driver/Compilation.h"
#include "qfuse/Weights/RowSource.h"

namespace qfuse {

/// Gives rows of the layer of that name, as the floats that they stand for.
using WeightSource = std::function<Expected<std::vector<float>>(
    StringRef name, int64_t first, int64_t count)>;

/// A float checkpoint's language model, as IR of the fuse stage.
class FloatModel {
public:
  /// Ignores any policy in `options`.
  static Expected<std::unique_ptr<FloatModel>>
  open(const ImportOptions &options);

  /// The layer's own floats and bias.
  Expected<Rows> read(StringRef name, int64_t first, int64_t count) const;
  /// The same, rounded with no calibration.
  Expected<Rows> round(StringRef name, int64_t first, int64_t count,
                       const Codec &codec, const Scheme &scheme,
                       RoundingMethod method) const;
  /// The rows of `table` for the windows' tokens; by default its own.
  Expected<std::vector<float>>
  embed(ArrayRef<Window> windows, const WeightSource &weights = nullptr) const;

  /// Compiles a copy or a part of the IR for this machine. Unless it `isExact`,
  /// it has 8-bit weights and activations, which is about three times as fast.
  static Error lower(mlir::ModuleOp module, bool isExact);
  /// Gives a layer of such a module the rows of the layer `name`.
  Expected<Rows> readFor(const Layer &lowered, StringRef name, int64_t first,
                         int64_t count) const;

  /// The user's own compilation has given its warnings already.
  Log quiet{llvm::nulls()};
  std::unique_ptr<Compilation> compilation;
  const Checkpoint *checkpoint = nullptr;
  EntryOp entry;
  /// The BOS, or else a token that ends a text, after which a new one starts.
  std::optional<int32_t> start;
  /// Those that the forward pass reads.
  std::vector<Layer> layers;
  llvm::StringMap<Member> members;
  /// The embedding, among `layers`, and whether it is the head too.
  const Layer *table = nullptr;
  bool isTied = false;
  ArraySource arrays;

private:
  RowSource rows;
};

} // namespace qfuse

#endif // QFUSE_CALIBRATION_FLOATMODEL_H
