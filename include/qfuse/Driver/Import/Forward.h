//===- Forward.h - Choosing a model's forward pass ------------------------===//

#ifndef QFUSE_DRIVER_IMPORT_FORWARD_H
#define QFUSE_DRIVER_IMPORT_FORWARD_H

#include "mlir/IR/BuiltinOps.h"
#include "qfuse/Driver/Import/Inventory.h"

namespace qfuse {

/// Parses `--outputs`. Hidden states may still count from the end.
Expected<Outputs> parseOutputs(StringRef flag);

/// A part that has a forward pass, and how this checkpoint spells its names.
struct ChosenForward {
  /// Null if the architecture has none, or the checkpoint lacks its part.
  /// Turns the layers that no output needs into other modules.
  static Expected<std::optional<ChosenForward>>
  choose(const Architecture &architecture, StringRef outputs,
         Inventory &inventory);

  /// Adds it to a module that holds the layers, and checks its arrays against
  /// `checkpoint`, which may be null.
  Error build(mlir::ModuleOp module, const Checkpoint *checkpoint,
              Log &log) const;

  /// Keeps the config alive.
  Architecture architecture;
  ForwardPass pass;
  Spelling spelling;
  Outputs outputs;
  /// Those of generation_config.json.
  std::vector<int32_t> stopTokens = {};
};

} // namespace qfuse

#endif // QFUSE_DRIVER_IMPORT_FORWARD_H
