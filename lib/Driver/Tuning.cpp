//===- Tuning.cpp - The file that qfuse tune writes -----------------------===//

#include "qfuse/Driver/Tuning.h"

#include "mlir/AsmParser/AsmParser.h"
#include "qfuse/Target/Target.h"

using namespace qfuse;

std::string qfuse::spellTile(const WarpTile &tile, mlir::MLIRContext *context) {
  std::string text;
  llvm::raw_string_ostream(text) << tile.getAttr(context);
  return text;
}

void qfuse::setTiles(KernelOp kernel, StringRef target,
                     ArrayRef<WarpTile> tiles) {
  mlir::Builder b(kernel.getContext());
  auto list = llvm::map_to_vector(tiles, [&](const WarpTile &tile) {
    return mlir::Attribute(tile.getAttr(b.getContext()));
  });
  kernel.setTilesAttr(
      b.getDictionaryAttr(b.getNamedAttr(target, b.getArrayAttr(list))));
}

static Expected<SmallVector<WarpTile>> readTiles(const Json &list,
                                                 KernelOp kernel,
                                                 const GpuArchitecture &gpu,
                                                 StringRef path) {
  // The parser's own message would not name the file.
  mlir::ScopedDiagnosticHandler quiet(kernel.getContext(),
                                      [](mlir::Diagnostic &) {});
  SmallVector<WarpTile> tiles;
  for (const Json &text : list) {
    auto tile = dyn_cast_if_present<WarpTileAttr>(
        text.is_string()
            ? mlir::parseAttribute(text.get<std::string>(), kernel.getContext())
            : nullptr);
    if (!tile || !gpu.canRun(WarpTile::of(tile)))
      return fail("{0}: '{1}' has {2}, which is no tile for {3}", path,
                  kernel.getSymName(), excerpt(text), gpu.name);
    tiles.push_back(WarpTile::of(tile));
  }
  if (!list.is_array() || tiles.empty())
    return fail("{0}: '{1}' must have a list of tiles", path,
                kernel.getSymName());
  return tiles;
}

Error qfuse::applyTuning(mlir::ModuleOp module, StringRef path, Log &log) {
  QFUSE_ASSIGN(Document file, Document::load(path));
  const Json tuned = file.root.value("target", Json());
  const Json lists = file.root.value("kernels", Json());
  if (!tuned.is_string() || !lists.is_object())
    return fail("{0}: expected the 'target' and 'kernels' of qfuse tune", path);
  std::optional<Target> target = Target::find(module);
  if (!target || !target->gpu || tuned != target->name().str())
    return fail("{0}: its tiles are for --target {1}", path, excerpt(tuned));
  bool isUsed = false;
  for (KernelOp kernel : module.getOps<KernelOp>()) {
    auto list = lists.find(kernel.getSymName().str());
    if (list == lists.end())
      continue;
    QFUSE_ASSIGN(SmallVector<WarpTile> tiles,
                 readTiles(*list, kernel, *target->gpu, path));
    setTiles(kernel, target->name(), tiles);
    isUsed = true;
  }
  if (!isUsed)
    log.warning(path + " has none of this model's kernels, so changes nothing");
  return Error::success();
}
