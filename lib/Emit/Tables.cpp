//===- Tables.cpp - The runtime's tables, as constants --------------------===//

#include "qfuse/Emit/TableBuilder.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace qfuse;
using llvm::Constant;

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

/// Entries have their weights' offsets built in.
static Error checkEntries(mlir::ModuleOp module, const Target &target,
                          const WeightsDirectory &directory) {
  for (EntryOp entry : module.getOps<EntryOp>())
    if (!entry.getVariants() || entry.getVariants()->size() !=
                                    std::max<size_t>(target.variants.size(), 1))
      return fail("'{0}' has no entry point for {1}", entry.getFunction(),
                  target.name());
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
  int64_t workspaceBytes;
  std::optional<CodeTarget> target;
};
} // namespace

/// Number `index` of `entries`. With `prefix`, its C wrapper is taken.
static Expected<EntryPoint> findEntry(llvm::Module &code,
                                      mlir::SymbolTable &symbols,
                                      mlir::ArrayAttr entries, size_t index,
                                      StringRef prefix = "") {
  QFuseDialect &dialect = getDialect(symbols.getOp());
  StringRef name =
      mlir::cast<mlir::FlatSymbolRefAttr>(entries[index]).getValue();
  mlir::Operation *entry = symbols.lookup(name);
  Constant *address = code.getFunction((prefix + name).str());
  if (!entry || !address ||
      !dialect.getWorkspaceAttrHelper().isAttrPresent(entry) ||
      !dialect.getScratchAttrHelper().isAttrPresent(entry))
    return fail("'{0}' is not an entry point", name);
  return EntryPoint{address,
                    dialect.getWorkspaceAttrHelper().getAttr(entry).getInt(),
                    CodeTarget::of(entry)};
}

/// `kernels` holds each kernel's entry points, one per variant.
static Expected<Constant *> buildVariant(llvm::Module &code,
                                         mlir::SymbolTable &symbols,
                                         ArrayRef<mlir::ArrayAttr> kernels,
                                         size_t index) {
  TableBuilder b(code);
  auto module = mlir::cast<mlir::ModuleOp>(symbols.getOp());
  std::vector<Constant *> linears, entries;
  std::optional<CodeTarget> target;
  int64_t workspace = 0, scratch = 0;
  for (mlir::ArrayAttr kernel : kernels) {
    QFUSE_ASSIGN(EntryPoint linear,
                 findEntry(code, symbols, kernel, index, "_mlir_ciface_"));
    linears.push_back(linear.address);
    workspace = std::max(workspace, linear.workspaceBytes);
    target = linear.target;
  }
  for (EntryOp op : module.getOps<EntryOp>()) {
    QFUSE_ASSIGN(EntryPoint entry,
                 findEntry(code, symbols, op.getVariantsAttr(), index));
    entries.push_back(
        b.record({entry.address, b.integer(entry.workspaceBytes)}));
    // Few programs ever run a tower, so that takes its workspace for each call.
    if (!op.getTower())
      workspace = std::max(workspace, entry.workspaceBytes);
    target = entry.target;
  }
  if (!target)
    return fail("an entry point names no instruction set");
  // An entry's callees have their own needs.
  QFuseDialect &dialect = getDialect(module);
  for (mlir::Operation &function : module.getOps())
    if (mlir::IntegerAttr bytes =
            dialect.getScratchAttrHelper().getAttr(&function);
        bytes &&
        dialect.getIsaAttrHelper().getAttr(&function) == target->shape->name)
      scratch = std::max(scratch, bytes.getInt());
  return b.record({b.string(target->shape->name),
                   b.integer(target->machine->requiredFeatures),
                   b.integer(workspace),
                   b.integer(roundUp(scratch, kCacheLineBytes)),
                   b.array(linears, "linears"), b.array(entries, "entries")});
}

Error qfuse::defineTables(llvm::Module &code, mlir::ModuleOp module,
                          const Target &target,
                          const WeightsDirectory &directory,
                          const DeviceCode &deviceCode,
                          std::optional<size_t> onlyVariant) {
  TableBuilder b(code);
  llvm::MapVector<mlir::ArrayAttr, int64_t> kernels;
  std::vector<Constant *> runs, variants;
  for (Layer layer : directory.layers) {
    mlir::ArrayAttr entries = layer.param.getEntriesAttr();
    if (!entries || (!target.gpu && entries.size() != target.variants.size()))
      return fail("'{0}' has no entry point for {1}", layer.names.str(),
                  target.name());
    QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
    auto [index, isNew] = kernels.try_emplace(entries, kernels.size());
    if (isNew && target.gpu) {
      QFUSE_ASSIGN(std::vector<ProgramOp> programs, layer.getPrograms());
      index->second = programs.front().getFirstKernel();
    }
    addRuns(b, layer, index->second, kernel.getActivations(), runs);
  }
  mlir::SymbolTable symbols(module);
  if (!module.getOps<EntryOp>().empty())
    QFUSE_TRY(checkEntries(module, target, directory));
  for (size_t index = 0; index < target.variants.size(); ++index) {
    if (onlyVariant.value_or(index) != index)
      continue;
    QFUSE_ASSIGN(
        variants.emplace_back(),
        buildVariant(code, symbols, llvm::to_vector(kernels.keys()), index));
  }

  Constant *gpu = b.null();
  if (target.gpu) {
    QFUSE_ASSIGN(gpu, buildGpuTables(code, module, target, deviceCode));
  }

  StringRef header(reinterpret_cast<const char *>(&directory.header),
                   sizeof(directory.header));
  SmallVector<Constant *> fields = {b.bytes(header),
                                    b.array(runs, "runs"),
                                    b.integer(std::ssize(runs)),
                                    b.array(variants, "variants"),
                                    b.integer(std::ssize(variants)),
                                    gpu};
  llvm::append_range(fields, buildEntryTables(b, module));
  llvm::GlobalVariable *tables =
      b.global(b.record(fields), runtime::kTablesSymbol);
  tables->setLinkage(llvm::GlobalValue::ExternalLinkage);
  tables->setDSOLocal(false);

  if (code.getTargetTriple().isWasm()) // Its section is added after linking.
    return Error::success();
  llvm::GlobalVariable *text = b.global(b.bytes(directory.text), "directory");
  text->setSection(code.getTargetTriple().isOSBinFormatMachO()
                       ? ("__TEXT," + kMachODirectorySection).str()
                       : kDirectorySection.str());
  llvm::appendToCompilerUsed(code, text);
  return Error::success();
}
