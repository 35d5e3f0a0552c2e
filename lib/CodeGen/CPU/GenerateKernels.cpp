//===- GenerateKernels.cpp - Kernel ops become functions ------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"
#include "qfuse/CodeGen/Passes.h"

#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace qfuse {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "qfuse/CodeGen/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Builds the function behind each distinct op, once.
class Generator {
public:
  explicit Generator(ModuleOp module) : symbols(module) {}

  LogicalResult replaceByCall(Operation *op);

private:
  KernelPlan getPlan(Attribute name, const InstructionSet &isa,
                     const Tile &tile = {.rows = 1});
  func::FuncOp define(Operation *op, const KernelPlan &plan, const Twine &role,
                      function_ref<void(KernelBuilder &, ValueRange)> body);
  func::FuncOp build(RunOp op, const InstructionSet &isa);
  func::FuncOp build(PackRowOp op, const InstructionSet &isa);
  func::FuncOp build(AddOutliersOp op, const InstructionSet &isa);
  func::FuncOp build(LookupOp op, const InstructionSet &isa);

  SymbolTable symbols;
  llvm::DenseMap<std::tuple<OperationName, Attribute, const InstructionSet *>,
                 func::FuncOp>
      functions;
};

} // namespace

KernelPlan Generator::getPlan(Attribute name, const InstructionSet &isa,
                              const Tile &tile) {
  auto kernel =
      symbols.lookup<KernelOp>(cast<FlatSymbolRefAttr>(name).getAttr());
  return {getLayout(kernel.getType()), kernel.getActivations(), isa, tile};
}

func::FuncOp
Generator::define(Operation *op, const KernelPlan &plan, const Twine &role,
                  function_ref<void(KernelBuilder &, ValueRange)> body) {
  StringRef kernel = op->getAttrOfType<FlatSymbolRefAttr>("kernel").getValue();
  KernelBuilder b(op->getLoc(), plan);
  auto function =
      func::FuncOp::create(b, (kernel + "." + plan.isa.name + "." + role).str(),
                           b.getFunctionType(op->getOperandTypes(), {}));
  function.setPrivate();
  function.setNoInline(true); // So that a profile names the loop nest.
  getDialect(op).getIsaAttrHelper().setAttr(function,
                                            b.getStringAttr(plan.isa.name));
  b.enter(function.addEntryBlock());
  body(b, function.getArguments());
  func::ReturnOp::create(b);
  symbols.insert(function, op->getParentOfType<func::FuncOp>()->getIterator());
  return function;
}

func::FuncOp Generator::build(RunOp op, const InstructionSet &isa) {
  Tile tile = Tile::of(op.getTile());
  KernelPlan plan = getPlan(op.getKernelAttr(), isa, tile);
  bool isStaged = tile.staging != Staging::None;
  if (isStaged && (tile.rows | tile.tail) % plan.rowsPerStream() != 0) {
    op.emitOpError() << "expected an even number of rows, since " << isa.name
                     << " packs them in pairs";
    return nullptr;
  }
  return define(op, plan,
                (isStaged ? stringifyStaging(tile.staging) : "rows") +
                    Twine(tile.rows),
                [](KernelBuilder &b, ValueRange a) {
                  buildLoopNest(b, {a[0], a[1], a[2], a[3], a[4], a[5], a[6],
                                    a.size() > 7 ? a[7] : nullptr});
                });
}

func::FuncOp Generator::build(PackRowOp op, const InstructionSet &isa) {
  KernelPlan plan = getPlan(op.getKernelAttr(), isa);
  return define(op, plan, "pack", [&](KernelBuilder &b, ValueRange a) {
    PackOperands operands{a[0], a[1], a[3], {{a[2], plan}}};
    if (op.getWeights())
      operands.weights = a.back();
    for (auto [index, packed] :
         llvm::enumerate(a.slice(4, op.getOtherPacked().size())))
      operands.targets.emplace_back(
          packed, getPlan(op.getOtherKernelsAttr()[index], isa));
    buildPackRow(b, std::move(operands));
  });
}

func::FuncOp Generator::build(AddOutliersOp op, const InstructionSet &isa) {
  KernelPlan oneRow = getPlan(op.getKernelAttr(), isa, Tile::of(op.getTile()));
  KernelPlan plan(oneRow.layout, Activations::F32, isa,
                  {.rows = 1, .strips = kPanelChannels / oneRow.layout.strip});
  return define(op, plan, "outliers", [&](KernelBuilder &b, ValueRange a) {
    buildOutlierProduct(b, {a[0], a[1], a[2], a[3], a[4], a[5], a[6]}, oneRow);
  });
}

func::FuncOp Generator::build(LookupOp op, const InstructionSet &isa) {
  WeightLayout layout = getPlan(op.getKernelAttr(), isa).layout;
  InstructionSet wide = isa;
  wide.lanes = layout.strip;
  return define(op, KernelPlan(layout, Activations::F32, wide), "lookup",
                [](KernelBuilder &b, ValueRange a) {
                  buildLookup(b, {a[0], a[1], a[2]});
                });
}

LogicalResult Generator::replaceByCall(Operation *op) {
  auto caller = op->getParentOfType<func::FuncOp>();
  std::optional<CodeTarget> target = CodeTarget::of(caller ? caller : op);
  if (!target)
    return failure();
  const InstructionSet &isa = *target->shape;
  func::FuncOp &callee =
      functions[{op->getName(), op->getAttrDictionary(), &isa}];
  if (!callee)
    callee = llvm::TypeSwitch<Operation *, func::FuncOp>(op)
                 .Case<RunOp, PackRowOp, AddOutliersOp, LookupOp>(
                     [&](auto own) { return build(own, isa); });
  if (!callee)
    return failure();
  OpBuilder builder(op);
  func::CallOp::create(builder, op->getLoc(), callee, op->getOperands());
  op->erase();
  return success();
}

namespace {
struct GenerateKernels : qfuse::impl::GenerateKernelsPassBase<GenerateKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void GenerateKernels::runOnOperation() {
  Generator generator(getOperation());
  WalkResult result = getOperation().walk([&](Operation *op) {
    return isa<RunOp, PackRowOp, AddOutliersOp, LookupOp>(op)
               ? WalkResult(generator.replaceByCall(op))
               : WalkResult::advance();
  });
  if (result.wasInterrupted())
    signalPassFailure();
}
