//===- GenerateForward.cpp - Tasks become vector code ---------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"
#include "qfuse/CodeGen/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace qfuse {
#define GEN_PASS_DEF_GENERATEFORWARDPASS
#include "qfuse/CodeGen/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static func::FuncOp buildFunction(AttendOp op, const InstructionSet &isa) {
  FloatBuilder b(op.getLoc(), isa);
  auto function = func::FuncOp::create(
      b, formatv("attention.{0}.rows{1}", isa.name, op.getRows()).str(),
      b.getFunctionType(op->getOperandTypes(), {}));
  function.setPrivate();
  function.setNoInline(true);
  getDialect(op).getIsaAttrHelper().setAttr(function,
                                            b.getStringAttr(isa.name));
  b.enter(function.addEntryBlock());
  buildAttention(b, AttendOp::Adaptor(function.getArguments(), op));
  func::ReturnOp::create(b);
  return function;
}

namespace {
struct GenerateForward : qfuse::impl::GenerateForwardPassBase<GenerateForward> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void GenerateForward::runOnOperation() {
  if (Target::isGpu(getOperation()))
    return;
  SymbolTable symbols(getOperation());
  llvm::DenseMap<std::tuple<const InstructionSet *, Attribute, Type>,
                 func::FuncOp>
      attentions;
  for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
    std::optional<CodeTarget> target = CodeTarget::of(function);
    if (!target)
      return signalPassFailure();
    if (function.isExternal())
      continue;
    FloatBuilder b(function.getLoc(), *target->shape);
    b.enter(&function.front());
    WalkResult result = function.walk([&](Operation *op) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (auto slice = dyn_cast<SliceOp>(op)) {
        if (failed(generate(b, slice)))
          return WalkResult::interrupt();
      } else if (auto attend = dyn_cast<AttendOp>(op)) {
        func::FuncOp &callee =
            attentions[{&b.isa, op->getAttrDictionary(),
                        b.getTupleType(op->getOperandTypes())}];
        if (!callee) {
          callee = buildFunction(attend, b.isa);
          symbols.insert(callee, function->getIterator());
        }
        func::CallOp::create(b, callee, op->getOperands());
      } else if (auto append = dyn_cast<AppendOp>(op)) {
        generate(b, append);
      } else if (auto join = dyn_cast<JoinSpansOp>(op)) {
        generate(b, join);
      } else if (auto convolve = dyn_cast<ConvolveColumnsOp>(op)) {
        generate(b, convolve);
      } else if (auto delta = dyn_cast<DeltaColumnsOp>(op)) {
        generate(b, delta);
      } else {
        return WalkResult::advance();
      }
      op->erase();
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
  }
}
