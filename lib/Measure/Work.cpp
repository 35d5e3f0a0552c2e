//===- Work.cpp - What a forward pass has to do ---------------------------===//

#include "qfuse/Measure/Work.h"

#include "qfuse/Transforms/Forward.h"

using namespace mlir;
using namespace qfuse;

static double countBytes(RankedTensorType weight) {
  return double(
      getScheme(weight).bytes(weight.getDimSize(0), weight.getDimSize(1)));
}

/// Adds the work of a function whose arguments have so many rows.
static void count(SymbolTable &symbols, StringRef function, int64_t given,
                  Work &work) {
  auto body = symbols.lookup<func::FuncOp>(function);
  if (!body)
    return;
  llvm::DenseMap<Value, int64_t> known;
  for (Operation &op : body.getOps()) {
    if (op.getNumOperands() == 0 || op.getNumResults() == 0)
      continue;
    Value input = op.getOperand(0), result = op.getResult(0);
    int64_t rows = known.lookup_or(input, given);
    known[result] =
        isa<MergeOp>(op) ? rows * widthOf(input) / widthOf(result) : rows;

    if (auto call = dyn_cast<func::CallOp>(op))
      count(symbols, call.getCallee(), rows, work);
    if (isa<AttentionOp>(op))
      work.operations[Activations::F32] +=
          2 * double(rows * rows * (widthOf(input) + widthOf(result)));
    if (auto matmul = dyn_cast<MatmulOp>(op)) {
      RankedTensorType weight = matmul.getWeight().getType();
      work.weightBytes += countBytes(weight);
      auto pack = input.getDefiningOp<PackActivationsOp>();
      work.operations[pack ? pack.getActivations() : Activations::F32] +=
          2 * double(rows * weight.getNumElements());
    }
    if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
      for (auto [index, stack] :
           llvm::enumerate(grouped.getStacks().getTypes()))
        work.weightBytes += countBytes(cast<RankedTensorType>(stack)) *
                            double(grouped.getNumbersOf(index).size()) *
                            double(widthOf(grouped.getExperts())) /
                            double(grouped.countExperts());
  }
}

Work Work::ofToken(ModuleOp module) {
  Work work;
  SymbolTable symbols(module);
  if (EntryOp entry = EntryOp::find<LanguageAttr>(module))
    count(symbols, entry.getFunction(), 1, work);
  return work;
}

Work Work::ofImage(ModuleOp module, int64_t side) {
  Work work;
  SymbolTable symbols(module);
  if (EntryOp entry = EntryOp::find<TowerAttr>(module)) {
    int64_t patches = side / entry.getTower().getPatchSize();
    count(symbols, entry.getFunction(),
          patches * patches + entry.getTower().getClassToken(), work);
  }
  return work;
}
