//===- MergeBlocks.cpp - One function for equal decoder blocks ------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/IR/OperationSupport.h"

namespace qfuse {
#define GEN_PASS_DEF_MERGEBLOCKSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
class BlockMerger {
public:
  explicit BlockMerger(ModuleOp module) : symbols(module) {}

  /// Has `function` take over what its callees name, and call their merged
  /// forms.
  LogicalResult rewriteCalls(func::FuncOp function);

  /// The functions that are still called.
  SmallVector<func::FuncOp> distinct;

private:
  struct Merged {
    func::FuncOp function;
    /// The ops whose results a caller must pass as further arguments.
    std::vector<OwningOpRef<Operation *>> taken;
  };

  LogicalResult merge(func::FuncOp callee);

  SymbolTable symbols;
  /// By the callee. Its function is null while its own calls are rewritten.
  std::map<Operation *, Merged> merged;
};
} // namespace

static bool computeAlike(func::FuncOp first, func::FuncOp second) {
  return first.getFunctionType() == second.getFunctionType() &&
         first.getArgAttrsAttr() == second.getArgAttrsAttr() &&
         OperationEquivalence::isRegionEquivalentTo(
             &first.getBody(), &second.getBody(),
             OperationEquivalence::IgnoreLocations);
}

LogicalResult BlockMerger::merge(func::FuncOp callee) {
  Merged &result = merged[callee];
  if (failed(rewriteCalls(callee)))
    return failure();
  Builder b(callee);
  DictionaryAttr stored = b.getDictionaryAttr(b.getNamedAttr(
      QFuseDialect::StoredAttrHelper::getNameStr(), b.getUnitAttr()));
  for (Operation &op : llvm::make_early_inc_range(callee.getOps())) {
    if (!isa<WeightOp, ReadOp, OpenOp>(op) || op.getNumOperands() != 0)
      continue;
    unsigned position = callee.getNumArguments();
    if (failed(callee.insertArgument(position, op.getResult(0).getType(),
                                     isa<OpenOp>(op) ? nullptr : stored,
                                     op.getLoc())))
      return failure();
    op.getResult(0).replaceAllUsesWith(callee.getArgument(position));
    op.remove();
    result.taken.emplace_back(&op);
  }
  const func::FuncOp *twin =
      llvm::find_if(distinct, std::bind_front(computeAlike, callee));
  result.function =
      twin == distinct.end() ? distinct.emplace_back(callee) : *twin;
  return success();
}

LogicalResult BlockMerger::rewriteCalls(func::FuncOp function) {
  for (func::CallOp call : function.getOps<func::CallOp>()) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!isForwardFunction(callee) || !callee.getBody().hasOneBlock() ||
        llvm::any_of(cast<ModuleOp>(symbols.getOp()).getOps<EntryOp>(),
                     [&](EntryOp entry) {
                       return entry.getFunction() == call.getCallee();
                     }))
      return call.emitOpError("expected a private function of one block, which "
                              "is no entry's; --qfuse-fuse inlines the layers");
    if (!merged.contains(callee) && failed(merge(callee)))
      return failure();
    const Merged &target = merged[callee];
    if (!target.function)
      return call.emitOpError("cannot be recursive");
    OpBuilder builder(call);
    for (const OwningOpRef<Operation *> &op : target.taken)
      call.getOperandsMutable().append(builder.clone(*op.get())->getResult(0));
    call.setCalleeAttr(SymbolRefAttr::get(target.function));
  }
  return success();
}

/// Calls keep their order, so one may read a cache that an earlier one wrote.
static bool isLaterRead(OpenOp first, OpenOp later, SymbolTable &symbols) {
  OpOperand &use = *later->use_begin();
  auto call = dyn_cast<func::CallOp>(use.getOwner());
  if (!call || !isa<func::CallOp>(*first->user_begin()) ||
      !(*first->user_begin())->isBeforeInBlock(call))
    return false;
  Value handle = symbols.lookup<func::FuncOp>(call.getCallee())
                     .getArgument(use.getOperandNumber());
  return llvm::all_of(handle.getUsers(), llvm::IsaPred<AttentionOp>);
}

/// With its callees' states and stacks in hand, an entry can be checked whole.
static LogicalResult checkEntry(EntryOp entry, func::FuncOp function,
                                SymbolTable &symbols) {
  llvm::DenseMap<Attribute, OpenOp> opened;
  for (Operation &op : function.getOps()) {
    auto open = dyn_cast<OpenOp>(op);
    auto weight = dyn_cast<WeightOp>(op);
    bool isStack =
        weight &&
        symbols.lookup<ParamOp>(weight.getParam()).getNames().isStack();
    if ((open || isStack) && !entry.getLanguage())
      return op.emitOpError("can be part only of a language model");
    if (!open)
      continue;
    auto [first, isFirst] = opened.try_emplace(open.getStateAttr(), open);
    if (!open.getResult().hasOneUse() ||
        (!isFirst && !isLaterRead(first->second, open, symbols)))
      return open.emitOpError("must give the state's only handle, to one op");
  }
  return success();
}

namespace {
struct MergeBlocks : qfuse::impl::MergeBlocksPassBase<MergeBlocks> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void MergeBlocks::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTable symbols(module);
  BlockMerger merger(module);
  SmallVector<func::FuncOp> roots;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    if (entry.getVariants())
      return;
    roots.push_back(symbols.lookup<func::FuncOp>(entry.getFunction()));
    if (failed(merger.rewriteCalls(roots.back())) ||
        failed(checkEntry(entry, roots.back(), symbols)))
      return signalPassFailure();
  }
  for (func::FuncOp function : getForwardFunctions(module))
    if (!llvm::is_contained(roots, function) &&
        !llvm::is_contained(merger.distinct, function))
      function.erase();
}
