//===- Import.h - From files to the imported graph ------------------------===//

#ifndef QFUSE_IMPORT_IMPORT_H
#define QFUSE_IMPORT_IMPORT_H

#include "qfuse/Import/Forward.h"

namespace qfuse {

/// The size of a checkpoint's weights file.
struct Budget {
  /// From "4.5bpw", "900MB" and the like.
  static Expected<Budget> parse(StringRef text);

  /// In bytes, or in bits for each weight.
  double amount;
  bool isPerWeight;
};

/// The shape and policy flags, as the user spelled them.
struct ImportOptions {
  std::string input;
  std::string config, format;
  /// A preset, "auto" or "none".
  std::string model;
  std::string modelConfig;
  std::vector<std::string> layers, overrides, only;
  std::optional<FloatKind> scaleType, denseType;
  std::string outputs, mmproj;
  /// Each is PATH or NAME=PATH.
  std::vector<std::string> adapters = {};
  bool layersOnly = false;
  /// Leaves out the layers' functions: most of the IR, and nothing to a plan.
  bool parametersOnly = false;
  /// A plan lists the entries that match nothing, and so does not refuse them.
  bool allowsUnmatched = false;
  /// The head that takes the model's place, from 1 on; 0 is the model itself.
  int64_t predictionHead = 0;

  /// In the place of `config`; `format` then names the one to write.
  std::optional<Budget> budget = {};
  std::optional<RoundingMethod> method = {};
  /// The path of a text.
  std::string calibration = {};

  /// For MLIR: what holds the layers that it only declares.
  std::string checkpoint = {};

  /// These options for the input as it is stored.
  ImportOptions withoutPolicy() const;
};

/// Of a float checkpoint that a config is to be applied to.
struct Rounding {
  const Codec *codec;
  Record *record;
  /// The config's settings, and the model's own config.json or an empty one.
  Json policy, model;
  /// Tied heads that only repeat their embedding, and are not written again.
  std::vector<std::string> twins = {};
  int64_t budgetBytes = INT64_MAX;
};

/// Everything that import reads, as plain values.
struct Imported {
  /// The config file, or the checkpoint if it has none.
  std::string origin;
  QuantConfig config;
  std::vector<std::pair<std::string, KeyUse>> keys;
  std::optional<Checkpoint> checkpoint;
  Inventory inventory;
  FloatKind scaleType, denseType;
  std::optional<ChosenForward> forward;
  std::optional<Rounding> rounding;

  /// The keys whose effect on activations the kernels do not share.
  std::vector<StringRef> getUnreproduced() const;
};

Expected<Imported> importModel(const ImportOptions &options, Log &log);

/// Adds the rules of `--config`, `--set` and `--only` to parsed MLIR. Gives
/// what it has read of a config, if there is one.
Expected<std::optional<Imported>>
applyPolicy(mlir::ModuleOp module, const ImportOptions &options, Log &log);
/// Gives each layer that `graph` declares its function, and unless it has
/// values, its tensors. `stored` is the checkpoint's IR, once it is resolved.
mlir::LogicalResult linkLayers(mlir::ModuleOp graph, mlir::ModuleOp stored,
                               const Checkpoint &checkpoint);
/// Adds rules for the layers that the format's own writer would leave alone.
void skipUnfitLayers(Imported &imported, Log &log);
/// Refuses a config whose format qfuse cannot round to.
Error checkWritable(const Imported &imported);

/// The rules that `--set` and `--only` stand for; they go before all others.
Expected<std::vector<Rule>> parsePolicy(const ImportOptions &options);

/// Parses one `--layer`: NAME=NxK, then "+bias" if it has one.
Expected<std::vector<ListedLayer>> parseLayerFlag(StringRef flag);

/// The rules, and for each layer a parameter and a float function.
mlir::OwningOpRef<mlir::ModuleOp> buildGraph(mlir::MLIRContext &context,
                                             const Imported &imported,
                                             bool parametersOnly);

/// Where the config and not tensors decides the layers, reports its entries
/// that match nothing.
mlir::LogicalResult checkPolicy(mlir::ModuleOp module,
                                const Imported &imported);

void prependRules(mlir::ModuleOp module, ArrayRef<Rule> rules);

} // namespace qfuse

#endif // QFUSE_IMPORT_IMPORT_H
