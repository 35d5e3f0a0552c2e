//===- Tables.cpp - The runtime's tables, as constants --------------------===//
//
// Each struct here mirrors one in ABI/Abi.h, field by field.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Emit/Backend.h"

#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Target/CUDA/GpuPlan.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/IR/Constants.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace qfuse;
using llvm::Constant;

namespace {

class TableBuilder {
public:
  explicit TableBuilder(llvm::Module &code) : code(code) {}

  Constant *integer(int64_t value) {
    return llvm::ConstantInt::getSigned(
        llvm::Type::getInt64Ty(code.getContext()), value);
  }
  Constant *record(ArrayRef<Constant *> fields) {
    return llvm::ConstantStruct::getAnon(code.getContext(), fields);
  }
  Constant *bytes(StringRef data) {
    return llvm::ConstantDataArray::getString(code.getContext(), data,
                                              /*AddNull=*/false);
  }

  /// These return addresses.
  llvm::GlobalVariable *global(Constant *value, const Twine &name) {
    auto *variable = new llvm::GlobalVariable(
        code, value->getType(), /*isConstant=*/true,
        llvm::GlobalValue::PrivateLinkage, value, name);
    variable->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
    return variable;
  }
  Constant *string(StringRef text) {
    llvm::GlobalVariable *variable = global(
        llvm::ConstantDataArray::getString(code.getContext(), text), "text");
    variable->setAlignment(llvm::Align(1));
    return variable;
  }
  Constant *integers(ArrayRef<int32_t> values, const Twine &name) {
    return global(llvm::ConstantDataArray::get(code.getContext(), values),
                  name);
  }
  Constant *null() {
    return llvm::ConstantPointerNull::get(
        llvm::PointerType::getUnqual(code.getContext()));
  }
  Constant *array(ArrayRef<Constant *> elements, const Twine &name) {
    if (elements.empty())
      return null();
    auto *type =
        llvm::ArrayType::get(elements.front()->getType(), elements.size());
    return global(llvm::ConstantArray::get(type, elements), name);
  }

private:
  llvm::Module &code;
};

} // namespace

/// Appends one LayerRun for each range of consecutive members.
static void addRuns(TableBuilder &b, const Layer &layer, int64_t kernel,
                    Activations activations, std::vector<Constant *> &runs) {
  const NameTemplate &names = layer.names;
  for (size_t first = 0, end = 1; first < names.size(); first = end++) {
    while (end < names.size() &&
           names.numbers[end] == names.numbers[end - 1] + 1)
      ++end;
    runs.push_back(b.record(
        {b.string(names.prefix), b.string(names.suffix),
         b.integer(names.isStack() ? names.numbers[first] : -1),
         b.integer(int64_t(end - first)), b.integer(layer.n),
         b.integer(layer.layout.k), b.integer(layer.scheme().bits),
         b.integer(layer.scheme().group),
         b.integer(layer.offset + int64_t(first) * layer.packedBytes()),
         b.integer(layer.packedBytes()), b.integer(kernel),
         b.string(stringifyActivations(activations))}));
  }
}

static Error addLaunches(TableBuilder &b, const Layer &layer, KernelOp kernel,
                         std::vector<Constant *> &launches) {
  QFUSE_ASSIGN(std::vector<LaunchOp> ops, layer.getLaunches());
  auto add = [&](StringRef function, const runtime::Launch &launch) {
    launches.push_back(b.record(
        {b.string(function), b.integer(launch.maxRows),
         b.integer(launch.tileRows), b.integer(launch.tileChannels),
         b.integer(launch.threads), b.integer(launch.sharedBytes),
         b.integer(launch.inputAlignment), b.integer(launch.preparedChannels),
         b.integer(launch.preparedBytes)}));
  };
  if (const Sides &sides = layer.scheme().sides; sides.preparesInput()) {
    GpuPlan plan(layer.layout, kernel.getActivations(), kPreparationTile);
    add(getPreparationName(kernel.getSymName()),
        {.tileRows = plan.tile.rows,
         .tileChannels = plan.tile.warps,
         .threads = plan.threads(),
         .sharedBytes = 4 * plan.segmentSize(),
         .inputAlignment = 2,
         .preparedChannels = std::max<int64_t>(sides.rank, 1),
         .preparedBytes = plan.preparedRowBytes() + 4 * sides.rank});
  }
  for (LaunchOp op : ops) {
    GpuPlan plan(layer.layout, kernel.getActivations(),
                 WarpTile::of(op.getTile()));
    add(op.getSymName(),
        {.maxRows = int64_t(op.getMaxRows().value_or(INT64_MAX)),
         .tileRows = plan.tile.rows,
         .tileChannels = plan.channels(),
         .threads = plan.threads(),
         .sharedBytes = plan.sharedBytes(),
         .inputAlignment = alignsInput(layer.layout) ? kPieceBytes : 2});
  }
  return Error::success();
}

static Constant *buildGpuTables(TableBuilder &b, mlir::ModuleOp module,
                                const GpuArchitecture &gpu, StringRef image,
                                ArrayRef<Constant *> launches) {
  StringRef driver = isEmulated(module, gpu.name) ? simulator::kLibraryName
                                                  : runtime::kCudaDriver;
  return b.global(
      b.record({b.string(gpu.name), b.string(driver), b.string(image),
                b.integer(gpu.capability), b.array(launches, "launches"),
                b.integer(std::ssize(launches))}),
      "gpu");
}

static Constant *buildForwardTables(TableBuilder &b, ForwardOp forward) {
  return b.global(b.record({b.integer(forward.getHiddenSizeAttr().getInt()),
                            b.integer(forward.getVocabularyAttr().getInt()),
                            b.integer(forward.getMaxPositionsAttr().getInt()),
                            b.integer(forward.getCacheBytesAttr().getInt()),
                            b.integer(forward.getLogits()),
                            b.integers(forward.getHidden(), "hidden"),
                            b.integer(std::ssize(forward.getHidden())),
                            b.integers(forward.getStopTokens(), "stop_tokens"),
                            b.integer(std::ssize(forward.getStopTokens())),
                            b.integer(int64_t(forward.getStateBytes())),
                            b.integer(forward.getMultimodal()),
                            b.integer(int64_t(forward.getDeepstack()))}),
                  "forward_tables");
}

static Constant *buildTowerTables(TableBuilder &b, TowerOp tower) {
  SmallVector<Constant *> fields;
  for (uint64_t field : {tower.getPatchSize(), tower.getMerge(),
                         tower.getImageSize(), uint64_t(tower.getClassToken()),
                         tower.getEmbeddingSize(), tower.getDeepstack()})
    fields.push_back(b.integer(int64_t(field)));
  return b.global(b.record(fields), "tower_tables");
}

/// The forward pass has its weights' offsets built in.
static Error checkForward(mlir::ModuleOp module, const Target &target,
                          const WeightsDirectory &directory) {
  auto lacksEntries = [&](auto op) {
    return op && (!op.getEntriesAttr() ||
                  op.getEntriesAttr().size() != target.variants.size());
  };
  ForwardOp forward = ForwardOp::of(module);
  if (lacksEntries(forward) || lacksEntries(TowerOp::of(module)) ||
      (forward && !forward.getCacheBytes()))
    return fail("the forward pass has no entry point for {0}", target.name());
  auto arrays = module.getOps<ArrayOp>();
  if (!llvm::all_of(directory.layers,
                    [](Layer layer) {
                      return layer.param.getOffset() == layer.offset;
                    }) ||
      !std::ranges::equal(llvm::to_vector(arrays), directory.arrays,
                          [](ArrayOp op, const Array &array) {
                            return op.getOffset() == array.offset;
                          }))
    return fail("the weights are not where --qfuse-place-weights put them");
  return Error::success();
}

namespace {
struct EntryPoint {
  Constant *address;
  int64_t workspaceBytes = 0, scratchBytes = 0;
  std::optional<CodeTarget> target = {};
};
} // namespace

/// Entry `index` of `entries`, which may be null.
static Expected<EntryPoint> findEntry(llvm::Module &code,
                                      mlir::SymbolTable &symbols,
                                      mlir::ArrayAttr entries, size_t index) {
  if (!entries)
    return EntryPoint{TableBuilder(code).null()};
  QFuseDialect &dialect = getDialect(symbols.getOp());
  StringRef name =
      mlir::cast<mlir::FlatSymbolRefAttr>(entries[index]).getValue();
  mlir::Operation *entry = symbols.lookup(name);
  Constant *address = code.getFunction(("_mlir_ciface_" + name).str());
  if (!entry || !address ||
      !dialect.getWorkspaceAttrHelper().isAttrPresent(entry) ||
      !dialect.getScratchAttrHelper().isAttrPresent(entry))
    return fail("'{0}' is not an entry point", name);
  return EntryPoint{address,
                    dialect.getWorkspaceAttrHelper().getAttr(entry).getInt(),
                    dialect.getScratchAttrHelper().getAttr(entry).getInt(),
                    CodeTarget::of(entry)};
}

/// `kernels` holds each kernel's entry points, one per variant. Either op may
/// be null.
static Expected<Constant *> buildVariant(llvm::Module &code,
                                         mlir::SymbolTable &symbols,
                                         ArrayRef<mlir::ArrayAttr> kernels,
                                         ForwardOp forward, TowerOp tower,
                                         size_t index) {
  QFUSE_ASSIGN(EntryPoint text,
               findEntry(code, symbols,
                         forward ? forward.getEntriesAttr() : nullptr, index));
  QFUSE_ASSIGN(EntryPoint image,
               findEntry(code, symbols,
                         tower ? tower.getEntriesAttr() : nullptr, index));
  std::vector<Constant *> entries;
  std::optional<CodeTarget> target = text.target;
  int64_t workspace = text.workspaceBytes,
          scratch = std::max(text.scratchBytes, image.scratchBytes);
  for (mlir::ArrayAttr kernel : kernels) {
    QFUSE_ASSIGN(EntryPoint entry, findEntry(code, symbols, kernel, index));
    entries.push_back(entry.address);
    workspace = std::max(workspace, entry.workspaceBytes);
    scratch = std::max(scratch, entry.scratchBytes);
    target = entry.target;
  }
  if (!target)
    return fail("an entry point names no instruction set");
  TableBuilder b(code);
  return b.record({b.string(target->shape->name),
                   b.integer(target->machine->requiredFeatures),
                   b.integer(workspace),
                   b.integer(roundUp(scratch, kCacheLineBytes)),
                   b.array(entries, "entries"), text.address, image.address,
                   b.integer(image.workspaceBytes)});
}

Error qfuse::defineTables(llvm::Module &code, mlir::ModuleOp module,
                          const Target &target,
                          const WeightsDirectory &directory, StringRef image) {
  TableBuilder b(code);
  llvm::MapVector<mlir::ArrayAttr, int64_t> kernels;
  std::vector<Constant *> runs, variants, launches;
  for (Layer layer : directory.layers) {
    mlir::ArrayAttr entries = layer.param.getEntriesAttr();
    if (!entries || (!target.gpu && entries.size() != target.variants.size()))
      return fail("'{0}' has no entry point for {1}", layer.names.str(),
                  target.name());
    QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
    auto [index, isNew] = kernels.try_emplace(
        entries, target.gpu ? launches.size() : kernels.size());
    if (isNew && target.gpu)
      QFUSE_TRY(addLaunches(b, layer, kernel, launches));
    addRuns(b, layer, index->second, kernel.getActivations(), runs);
  }
  mlir::SymbolTable symbols(module);
  ForwardOp forward = ForwardOp::of(module);
  TowerOp tower = TowerOp::of(module);
  if (forward || tower)
    QFUSE_TRY(checkForward(module, target, directory));
  for (size_t index = 0; index < target.variants.size(); ++index) {
    QFUSE_ASSIGN(variants.emplace_back(),
                 buildVariant(code, symbols, llvm::to_vector(kernels.keys()),
                              forward, tower, index));
  }

  StringRef header(reinterpret_cast<const char *>(&directory.header),
                   sizeof(directory.header));
  llvm::GlobalVariable *tables = b.global(
      b.record(
          {b.bytes(header), b.array(runs, "runs"), b.integer(std::ssize(runs)),
           b.array(variants, "variants"), b.integer(std::ssize(variants)),
           target.gpu ? buildGpuTables(b, module, *target.gpu, image, launches)
                      : b.null(),
           forward ? buildForwardTables(b, forward) : b.null(),
           tower ? buildTowerTables(b, tower) : b.null()}),
      runtime::kTablesSymbol);
  tables->setLinkage(llvm::GlobalValue::ExternalLinkage);
  tables->setDSOLocal(false);

  llvm::GlobalVariable *text = b.global(b.bytes(directory.text), "directory");
  text->setSection(code.getTargetTriple().isOSBinFormatMachO()
                       ? ("__TEXT," + kMachODirectorySection).str()
                       : kDirectorySection.str());
  llvm::appendToCompilerUsed(code, text);
  return Error::success();
}
