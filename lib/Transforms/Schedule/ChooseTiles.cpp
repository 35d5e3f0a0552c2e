//===- ChooseTiles.cpp - List each kernel's loop nests --------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/MatmulTasks.h"

#include "mlir/AsmParser/AsmParser.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse {
#define GEN_PASS_DEF_CHOOSETILESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Null if the option is not given.
static FailureOr<ArrayAttr> parseTiles(StringRef option, MLIRContext *context) {
  if (option.empty())
    return ArrayAttr();
  SmallVector<Attribute> tiles;
  for (StringRef fields : llvm::split(option, ';')) {
    // The parser names the text as the place of its errors.
    tiles.push_back(
        parseAttribute(("#qfuse.tile<" + fields + ">").str(), context));
    if (!tiles.back())
      return failure();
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

  FailureOr<ArrayAttr> int8 = parseTiles(int8Tiles, &getContext());
  FailureOr<ArrayAttr> f32 = parseTiles(f32Tiles, &getContext());
  if (failed(int8) || failed(f32))
    return signalPassFailure();

  for (KernelOp kernel : module.getOps<KernelOp>()) {
    ArrayAttr given =
        kernel.getActivations() == Activations::Int8 ? *int8 : *f32;
    NamedAttrList lists;
    for (const InstructionSet &isa : target->variants)
      lists.append(isa.name,
                   given ? given
                         : listTiles(getTiles(kernel, isa), &getContext()));
    if (!lists.empty())
      kernel.setTilesAttr(lists.getDictionary(&getContext()));
    if (failed(kernel.verify()))
      return signalPassFailure();
  }
}
