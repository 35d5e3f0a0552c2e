//===- GenerateKernels.cpp - Kernel ops become functions ------------------===//

#include "qfuse/Conversion/Kernels/Kernels.h"
#include "qfuse/Conversion/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace qfuse {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Such as "rows1" or "panel6".
static std::string getRole(TileAttr tile) {
  if (!tile)
    return "pack";
  Staging staging = tile.getStaging();
  return formatv("{0}{1}",
                 staging == Staging::None ? "rows" : stringifyStaging(staging),
                 tile.getRows());
}

/// Builds the function behind `op`: a loop nest, or without a tile the packing.
static func::FuncOp buildFunction(Operation *op, KernelOp kernel,
                                  const KernelPlan &plan, TileAttr tile) {
  const InstructionSet &isa = plan.isa;
  KernelBuilder b(kernel.getLoc(), plan);
  auto function = func::FuncOp::create(
      b,
      formatv("{0}.{1}.{2}", kernel.getSymName(), isa.name, getRole(tile))
          .str(),
      b.getFunctionType(op->getOperandTypes(), {}));
  function.setPrivate();
  function.setNoInline(true); // So that a profile names the loop nest.
  getDialect(op).getIsaAttrHelper().setAttr(function,
                                            b.getStringAttr(isa.name));
  b.enter(function.addEntryBlock());

  ValueRange a = function.getArguments();
  if (tile)
    buildLoopNest(b, {a[0], a[1], a[2], a[3], a[4], a[5], a[6],
                      a.size() > 7 ? a[7] : nullptr});
  else
    buildPackRow(b, {a[0], a[1], a[2], a[3]});
  func::ReturnOp::create(b);
  return function;
}

namespace {
struct GenerateKernels : qfuse::impl::GenerateKernelsPassBase<GenerateKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void GenerateKernels::runOnOperation() {
  SymbolTable symbols(getOperation());
  llvm::DenseMap<std::tuple<KernelOp, const InstructionSet *, TileAttr>,
                 func::FuncOp>
      functions;
  auto replaceByCall = [&](Operation *op, StringRef name, TileAttr tile) {
    auto caller = op->getParentOfType<func::FuncOp>();
    std::optional<CodeTarget> target = CodeTarget::of(caller ? caller : op);
    if (!target)
      return WalkResult::interrupt();
    auto kernel = symbols.lookup<KernelOp>(name);
    func::FuncOp &callee = functions[{kernel, target->shape, tile}];
    if (!callee) {
      KernelPlan plan(getLayout(kernel.getType()), kernel.getActivations(),
                      *target->shape, tile ? Tile::of(tile) : Tile{.rows = 1});
      if (plan.tile.staging != Staging::None &&
          plan.tile.rows % plan.rowsPerStream() != 0) {
        op->emitOpError() << "expected an even number of rows, since "
                          << plan.isa.name << " packs them in pairs";
        return WalkResult::interrupt();
      }
      callee = buildFunction(op, kernel, plan, tile);
      symbols.insert(callee, caller->getIterator());
    }
    OpBuilder builder(op);
    func::CallOp::create(builder, op->getLoc(), callee, op->getOperands());
    op->erase();
    return WalkResult::advance();
  };

  WalkResult result = getOperation().walk([&](Operation *op) {
    if (auto run = dyn_cast<RunOp>(op))
      return replaceByCall(op, run.getKernel(), run.getTile());
    if (auto pack = dyn_cast<PackRowOp>(op))
      return replaceByCall(op, pack.getKernel(), nullptr);
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    signalPassFailure();
}
