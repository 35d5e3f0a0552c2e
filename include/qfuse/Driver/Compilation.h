//===- Compilation.h - One input on its way through the stages ------------===//

#ifndef QFUSE_DRIVER_COMPILATION_H
#define QFUSE_DRIVER_COMPILATION_H

#include "mlir/Support/Timing.h"
#include "qfuse/Driver/Plugins.h"
#include "qfuse/Import/Import.h"
#include "qfuse/Target/Target.h"
#include "qfuse/Text/Text.h"
#include "qfuse/Weights/Layer.h"

namespace qfuse {

class Compilation {
public:
  /// Imports a checkpoint or a config, or parses the MLIR of any stage.
  static Expected<std::unique_ptr<Compilation>> open(ImportOptions options,
                                                     Log &log);
  static bool isMlir(StringRef input);

  /// For IR that is built in memory.
  explicit Compilation(Log &log);

  /// Fails for a stage that has run already.
  Error addPasses(ArrayRef<ExtraPasses> passes);

  /// Runs those stages up to `last` that have not run yet.
  Error runThrough(Stage last, const CodeOptions &options = {});

  /// Runs through resolve, and fails if that leaves no layer, saying how to
  /// give the shapes. `command` is the user's, to which a preset can be added.
  Error requireLayers(StringRef command);
  /// Fails for MLIR with neither a layer nor a rule.
  Error refuseBareGraph();

  Stage getStage() const;
  /// Fails before the legalize stage.
  Expected<Target> getTarget() const;
  std::vector<Layer> getLayers() const { return listLayers(*module); }
  std::vector<Array> getArrays() const { return listArrays(*module); }
  /// Of a language model, a vision tower or a user's graph.
  bool hasForward() const;

  /// Opens the tensors that the IR names; null if it names none.
  Expected<const Checkpoint *> getCheckpoint();

  /// The checkpoint's folder or GGUF file, and the folders of the model's
  /// config.
  Expected<text::Origin> findText();
  /// The tables of text for a weights file; empty without a language model.
  Expected<std::string> compileText();

  Log &log;
  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  ImportOptions options;
  std::vector<std::pair<std::string, KeyUse>> keys;
  std::optional<Rounding> rounding;
  std::vector<Digest> digests;
  /// Applies MLIR's flags for printing IR and timing, if they are registered.
  std::function<void(mlir::PassManager &)> configurePasses;

private:
  Error import();
  Error parse();
  Error link();
  Error checkOptions(const CodeOptions &options) const;
  Error takeDiagnostics();

  std::optional<Checkpoint> checkpoint;
  std::vector<ExtraPasses> extraPasses;
  std::optional<std::string> textTables;
  std::string firstError;
};

/// The presets under which the fewest of the config's entries go unmatched.
std::vector<StringRef> findFittingPresets(const ImportOptions &options);

} // namespace qfuse

#endif // QFUSE_DRIVER_COMPILATION_H
