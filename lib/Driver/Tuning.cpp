//===- Tuning.cpp - The file that qfuse tune writes -----------------------===//

#include "qfuse/Driver/Tuning.h"

#include "mlir/AsmParser/AsmParser.h"
#include "qfuse/Target/Target.h"

using namespace qfuse;

std::string qfuse::getTuningKey(KernelOp kernel) {
  return formatv("{0} {1}", kernel.getSymName(),
                 stringifyActivations(kernel.getActivations()));
}

bool qfuse::setTiles(KernelOp kernel, StringRef target, mlir::ArrayAttr tiles) {
  mlir::Builder b(kernel.getContext());
  kernel.setTilesAttr(b.getDictionaryAttr(b.getNamedAttr(target, tiles)));
  mlir::ScopedDiagnosticHandler quiet(b.getContext(),
                                      [](mlir::Diagnostic &) {});
  return succeeded(kernel.verify());
}

/// `gpu` is null for a CPU.
static Error readTiles(const Json &list, KernelOp kernel, StringRef target,
                       const GpuArchitecture *gpu, StringRef path) {
  // The parser's own message would not name the file.
  mlir::MLIRContext *context = kernel.getContext();
  std::string reason;
  mlir::ScopedDiagnosticHandler quiet(context, [&](mlir::Diagnostic &found) {
    if (reason.empty())
      reason = ": " + found.str();
  });
  SmallVector<mlir::Attribute> tiles;
  for (const Json &text : list) {
    mlir::Attribute tile =
        text.is_string()
            ? mlir::parseAttribute(text.get<std::string>(), context)
            : nullptr;
    auto warpTile = dyn_cast_if_present<WarpTileAttr>(tile);
    if (gpu ? !warpTile || !gpu->canRun(WarpTile::of(warpTile))
            : !isa_and_present<TileAttr>(tile))
      return fail("{0}: '{1}' has {2}, which is no tile for {3}{4}", path,
                  kernel.getSymName(), excerpt(text), target, reason);
    tiles.push_back(tile);
  }
  if (!list.is_array() || tiles.empty() ||
      !setTiles(kernel, target, mlir::ArrayAttr::get(context, tiles)))
    return fail(
        "{0}: '{1}' must have a list of tiles for ever more rows, whose "
        "last takes any number",
        path, kernel.getSymName());
  return Error::success();
}

Error qfuse::applyTuning(mlir::ModuleOp module, StringRef path, Log &log) {
  QFUSE_ASSIGN(Document file, Document::load(path));
  const Json tuned = file.root.value("target", Json());
  const Json lists = file.root.value("kernels", Json());
  if (!tuned.is_string() || !lists.is_object())
    return fail("{0}: expected the 'target' and 'kernels' of qfuse tune", path);
  std::optional<Target> target = Target::find(module);
  std::string name = tuned;
  if (!target || (target->gpu ? target->name() != name
                              : llvm::none_of(target->variants,
                                              [&](const InstructionSet &isa) {
                                                return isa.name == name;
                                              })))
    return fail("{0}: its tiles are for --target {1}\nnote: qfuse tune chooses "
                "those of another target",
                path, excerpt(tuned));
  bool isUsed = false;
  for (KernelOp kernel : module.getOps<KernelOp>()) {
    auto list = lists.find(getTuningKey(kernel));
    if (list == lists.end())
      continue;
    QFUSE_TRY(readTiles(*list, kernel, name, target->gpu, path));
    isUsed = true;
  }
  if (!isUsed)
    log.warning(path + " has none of this model's kernels, so changes nothing");
  return Error::success();
}
