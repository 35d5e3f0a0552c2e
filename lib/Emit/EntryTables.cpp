//===- EntryTables.cpp - What the runtime knows of each entry -------------===//

#include "qfuse/Emit/TableBuilder.h"

#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/GPU/Gpu.h"

using namespace qfuse;
using llvm::Constant;

static Constant *describePooling(TableBuilder &b, PoolingAttr pooling,
                                 ArrayRef<int32_t> hidden) {
  SmallVector<uint8_t> modes;
  for (StringRef mode : pooling.getModes().getAsValueRange<mlir::StringAttr>())
    modes.push_back(uint8_t(llvm::find(runtime::kPoolingNames, mode) -
                            runtime::kPoolingNames));
  return b.record(
      {b.integers(ArrayRef(modes), "modes"), b.integer(std::ssize(modes)),
       b.integer(llvm::find(hidden, pooling.getState()) - hidden.begin()),
       b.integer(pooling.getMaxTokens()), b.integer(pooling.getNormalize()),
       b.integer(pooling.getLabels()), b.string(pooling.getPrompt())});
}

static Constant *describeLanguage(TableBuilder &b, EntryOp entry,
                                  int64_t number) {
  auto module = entry->getParentOfType<mlir::ModuleOp>();
  LanguageAttr model = entry.getLanguage();
  ArrayRef<int32_t> hidden = model.getHidden(), stops = model.getStopTokens();
  auto groups = llvm::map_to_vector(
      StateOp::listGroups(module), [&](const runtime::PageGroup &group) {
        return b.record({b.integer(group.layout.headSize),
                         b.integer(group.layout.elementBytes),
                         b.integer(group.layout.valueSize),
                         b.integer(group.window), b.integer(group.pieces)});
      });
  std::vector<Constant *> adapters;
  if (mlir::ArrayAttr names = entry.getAdaptersAttr())
    for (StringRef name : names.getAsValueRange<mlir::StringAttr>())
      adapters.push_back(b.string(name));
  Constant *pooling = b.null();
  if (PoolingAttr own = entry.getPoolingAttr())
    pooling = b.global(describePooling(b, own, hidden), "pooling");
  return b.record(
      {b.integer(number),
       b.integer(model.getHiddenSize()),
       b.integer(model.getVocabulary()),
       b.integer(model.getMaxPositions()),
       b.integer(entry.hasLogits() && !entry.isEncoder()),
       b.integers(hidden, "hidden"),
       b.integer(std::ssize(hidden)),
       b.integers(stops, "stop_tokens"),
       b.integer(std::ssize(stops)),
       b.integer(StateOp::countRecurrentBytes(module)),
       b.integer(model.getMultimodal()),
       b.integer(model.getDeepstack()),
       b.integer(llvm::is_contained(entry.getInputs(), Port::Ahead)),
       b.array(groups, "groups"),
       b.integer(std::ssize(groups)),
       b.array(adapters, "adapters"),
       b.integer(std::ssize(adapters)),
       b.integer(llvm::is_contained(entry.getInputs(), Port::Tokens)),
       b.integer(entry.getPositionTable()),
       b.integer(int64_t(entry.getLongFrom().value_or(0))),
       b.integer(int64_t(entry.getEncoderTypes().value_or(0))),
       pooling});
}

static Constant *describeTower(TableBuilder &b, TowerAttr model,
                               int64_t number) {
  return b.record({b.integer(number), b.integer(model.getPatchSize()),
                   b.integer(model.getMerge()), b.integer(model.getImageSize()),
                   b.integer(model.getClassToken()),
                   b.integer(model.getEmbeddingSize()),
                   b.integer(model.getDeepstack())});
}

SmallVector<Constant *> qfuse::buildEntryTables(TableBuilder &b,
                                                mlir::ModuleOp module) {
  Constant *language = b.null(), *tower = b.null();
  std::vector<Constant *> graphs;
  int64_t number = 0;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    if (entry.getLanguage())
      language = b.global(describeLanguage(b, entry, number), "language");
    else if (entry.getTower())
      tower = b.global(describeTower(b, entry.getTower(), number), "tower");
    else if (entry.getFunction() != kChooserName)
      graphs.push_back(buildGraphTables(b, entry, number));
    ++number;
  }
  return {language, tower, b.array(graphs, "graphs"),
          b.integer(std::ssize(graphs))};
}
