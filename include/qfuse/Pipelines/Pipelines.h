//===- Pipelines.h - The stages, for the driver and qfuse-opt -------------===//

#ifndef QFUSE_PIPELINES_PIPELINES_H
#define QFUSE_PIPELINES_PIPELINES_H

#include "qfuse/Quant/Scheme.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
class PassManager;
} // namespace mlir

namespace qfuse {

enum class Stage : uint8_t {
  Import,
  Resolve,
  Fuse,
  Legalize,
  Layout,
  Schedule,
  Generate,
  ToLlvm
};

/// "import" to "to-llvm".
ArrayRef<StringRef> getStageNames();
inline StringRef nameOf(Stage stage) {
  return getStageNames()[unsigned(stage)];
}
std::optional<Stage> parseStage(StringRef name);

struct CodeOptions {
  /// Empty for the module's, or else the host's.
  std::string target;
  std::optional<Activations> activations;
  /// Replace instructions that the baseline lacks by their definitions.
  bool emulate = false;
  /// Empty for the module's, or else Linux.
  std::string triple = {};
  /// As the options of `--qfuse-set-target` and `--qfuse-choose-tiles`.
  std::string cpu = {}, int8Tiles = {}, f32Tiles = {};
  /// Of each key and value; 0 for the module's.
  int64_t cacheBits = 0;
  /// The path of a file from `qfuse tune`, which the driver applies.
  std::string tuning = {};
};

/// Appends a stage's passes. Those of import are for a user's own MLIR.
void buildStage(mlir::OpPassManager &passes, Stage stage,
                const CodeOptions &options);

/// Registers every pass, and each stage as `--qfuse-STAGE`.
void registerPassesAndStages();

/// Registers the dialects that the stages read and write.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace qfuse

#endif // QFUSE_PIPELINES_PIPELINES_H
