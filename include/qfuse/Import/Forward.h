//===- Forward.h - Choosing and building the forward passes ---------------===//

#ifndef QFUSE_IMPORT_FORWARD_H
#define QFUSE_IMPORT_FORWARD_H

#include "mlir/IR/BuiltinOps.h"
#include "qfuse/Import/Inventory.h"
#include "qfuse/Import/Pooling.h"

namespace qfuse {

/// `--blocks` travels as an item of `--outputs` that starts so.
constexpr StringLiteral kBlocksOutput = "blocks:";

/// Parses `--outputs`. Hidden states may still count from the end.
Expected<Outputs> parseOutputs(StringRef flag);

/// The submodels whose forward passes are wanted.
struct ChosenForward {
  /// Without a `flag`, takes each submodel that is there and has no layer that
  /// `isForeign`; null if there is none. Turns the layers that no output needs
  /// into other modules, and adds the forward passes' own layers.
  static Expected<std::optional<ChosenForward>>
  choose(const Architecture &architecture, StringRef flag, Inventory &inventory,
         const Checkpoint *checkpoint,
         function_ref<bool(StringRef layer)> isForeign, Log &log);

  /// Adds them to a module that holds the layers, and checks them against
  /// `checkpoint`, which may be null.
  Error build(mlir::ModuleOp module, const Checkpoint *checkpoint,
              Log &log) const;
  /// Checks that each array is stored, and that no unused tensor would change
  /// the results.
  Error check(mlir::ModuleOp module, const Checkpoint &checkpoint,
              Log &log) const;

  Architecture architecture;
  Outputs outputs;
  /// Each submodel's index in the architecture, and how this checkpoint spells
  /// its names.
  SmallVector<std::pair<size_t, Spelling>, 2> submodels = {};
  /// The modules of the layers that only the forward passes have.
  std::vector<std::string> ownLayers = {};
  std::vector<int32_t> stopTokens = {};
  /// Set if the outputs have embeddings, or an encoder's logits.
  std::optional<Pooling> pooling = {};
};

} // namespace qfuse

#endif // QFUSE_IMPORT_FORWARD_H
