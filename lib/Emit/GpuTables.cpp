//===- GpuTables.cpp - What the runtime knows of a GPU's kernels ----------===//

#include "qfuse/Emit/TableBuilder.h"

#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Target/GPU/GpuPlan.h"

using namespace qfuse;
using llvm::Constant;

static StringRef nameDriver(mlir::ModuleOp module, const GpuArchitecture &gpu,
                            const llvm::Triple &triple) {
  if (!gpu.isVulkan())
    return isEmulated(module, gpu.name) ? simulator::kLibraryName
                                        : runtime::kCudaDriver;
  if (triple.isOSWindows())
    return "vulkan-1.dll";
  // On macOS, the runtime tries MoltenVK itself after this.
  return triple.isOSDarwin()  ? "libvulkan.1.dylib"
         : triple.isAndroid() ? "libvulkan.so"
                              : "libvulkan.so.1";
}

/// `code` is empty if nothing launches the kernel.
static Constant *describeKernel(TableBuilder &b, ProgramOp program,
                                size_t number, StringRef code) {
  WarpTile tile = WarpTile::of(cast<WarpTileAttr>(program.getTiles()[number]));
  auto grid = cast<GridAttr>((*program.getGrids())[number]);
  int64_t alignment = 0, preparers = 0, preparedBytes = 0;
  if (program.getKernel()) {
    auto kernel = mlir::SymbolTable::lookupNearestSymbolFrom<KernelOp>(
        program, program.getKernelAttr());
    GpuPlan plan(getLayout(kernel.getType()), kernel.getActivations(), tile);
    bool prepares = program.getJob() == Job::Prepare;
    alignment = alignsInput(plan.layout) && !prepares
                    ? kPieceBytes
                    : bytesOf(plan.input.floats);
    preparers = prepares ? countPreparers(plan.layout.scheme.sides) : 0;
    preparedBytes = prepares ? plan.input.bytes : 0;
  }
  Constant *text = b.null();
  if (!code.empty()) {
    text = b.string(code);
    cast<llvm::GlobalVariable>(text)->setAlignment(llvm::Align(8));
  }
  return b.record({b.string(program.getModuleName(number)), text,
                   b.integer(std::ssize(code)), b.integer(grid.getFeatures()),
                   b.integer(tile.upTo ? tile.upTo : INT64_MAX),
                   b.integer(grid.getRows()), b.integer(grid.getColumns()),
                   b.integer(tile.threads()), b.integer(grid.getShared()),
                   b.integer(tile.clusterSize()), b.integer(alignment),
                   b.integer(preparers), b.integer(preparedBytes)});
}

Expected<Constant *> qfuse::buildGpuTables(llvm::Module &code,
                                           mlir::ModuleOp module,
                                           const Target &target,
                                           const DeviceCode &kernels) {
  TableBuilder b(code);
  std::vector<Constant *> records, entries;
  int64_t required = 0, chooser = -1;
  for (ProgramOp program : module.getOps<ProgramOp>()) {
    if (!program.getGrids())
      return fail("the program '{0}' has no kernels", program.getSymName());
    for (size_t number : llvm::seq(program.getTiles().size()))
      records.push_back(describeKernel(
          b, program, number,
          kernels.lookup(mlir::StringAttr::get(
              module.getContext(), program.getModuleName(number)))));
    required |=
        cast<GridAttr>(program.getGrids()->getValue().back()).getFeatures();
  }
  for (EntryOp entry : module.getOps<EntryOp>()) {
    StringRef name =
        cast<mlir::FlatSymbolRefAttr>((*entry.getVariants())[0]).getValue();
    mlir::Operation *function = module.lookupSymbol(name);
    mlir::IntegerAttr workspace =
        function ? getDialect(module).getWorkspaceAttrHelper().getAttr(function)
                 : nullptr;
    if (!workspace || !code.getFunction(name))
      return fail("'{0}' is not an entry point", name);
    if (entry.getFunction() == kChooserName)
      chooser = std::ssize(entries);
    entries.push_back(
        b.record({code.getFunction(name), b.integer(workspace.getInt())}));
  }
  return b.global(
      b.record(
          {b.string(target.name()),
           b.string(nameDriver(module, *target.gpu, code.getTargetTriple())),
           b.integer(target.gpu->capability), b.array(records, "kernels"),
           b.integer(std::ssize(records)), b.integer(required),
           b.array(entries, "entries"), b.integer(chooser)}),
      "gpu");
}
