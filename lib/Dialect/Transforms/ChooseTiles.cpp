//===- ChooseTiles.cpp - List each kernel's loop nests --------------------===//

#include "qfuse/Dialect/Transforms/Entries.h"
#include "qfuse/Dialect/Transforms/Passes.h"

#include "mlir/AsmParser/AsmParser.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse {
#define GEN_PASS_DEF_CHOOSETILESPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Null, after an error, if the text is not tiles.
static Attribute parseTiles(StringRef option, MLIRContext *context) {
  SmallVector<Attribute> tiles;
  for (StringRef fields : llvm::split(option, ';')) {
    // The parser names the text as the place of its errors.
    tiles.push_back(
        parseAttribute(("#qfuse.tile<" + fields + ">").str(), context));
    if (!tiles.back())
      return nullptr;
  }
  return ArrayAttr::get(context, tiles);
}

namespace {
struct ChooseTiles : qfuse::impl::ChooseTilesPassBase<ChooseTiles> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ChooseTiles::runOnOperation() {
  ModuleOp module = getOperation();
  std::optional<Target> target = Target::of(module);
  if (!target)
    return signalPassFailure();
  if (target->gpu && !(int8Tiles.empty() && f32Tiles.empty())) {
    emitError(module.getLoc(),
              "these tiles are for a CPU; a GPU's are in its qfuse.launch ops");
    return signalPassFailure();
  }

  Builder builder(module);
  for (KernelOp kernel : module.getOps<KernelOp>()) {
    StringRef option =
        kernel.getActivations() == Activations::Int8 ? int8Tiles : f32Tiles;
    NamedAttrList lists;
    for (const InstructionSet &isa : target->variants) {
      auto usual = llvm::map_to_vector(getTiles(kernel, isa),
                                       [&](const Tile &tile) -> Attribute {
                                         return tile.getAttr(&getContext());
                                       });
      Attribute tiles = option.empty() ? builder.getArrayAttr(usual)
                                       : parseTiles(option, &getContext());
      if (!tiles)
        return signalPassFailure();
      lists.append(isa.name, tiles);
    }
    if (!lists.empty())
      kernel.setTilesAttr(lists.getDictionary(&getContext()));
    if (failed(kernel.verify()))
      return signalPassFailure();
  }
}
