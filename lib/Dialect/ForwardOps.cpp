//===- ForwardOps.cpp - Verifiers of the forward pass's ops ---------------===//

#include "qfuse/Dialect/Ops.h"

#include "qfuse/Support/Limits.h"

using namespace mlir;
using namespace qfuse;

template <typename Op>
static Op findFirst(ModuleOp module) {
  auto all = module.getOps<Op>();
  return all.empty() ? nullptr : *all.begin();
}

ForwardOp ForwardOp::of(ModuleOp module) {
  return findFirst<ForwardOp>(module);
}

TowerOp TowerOp::of(ModuleOp module) { return findFirst<TowerOp>(module); }

template <typename Op>
static LogicalResult verifyAlone(Op op) {
  if (Op::of(op->template getParentOfType<ModuleOp>()) != op) // C1
    return op.emitOpError() << "must be the module's only one";
  return success();
}

LogicalResult ForwardOp::verify() { return verifyAlone(*this); }

LogicalResult TowerOp::verify() {
  ForwardOp forward =
      ForwardOp::of(getOperation()->getParentOfType<ModuleOp>());
  if (forward && forward.getHiddenSize() != getEmbeddingSize()) // C2
    return mlir::emitError(getLoc())
           << "the vision tower gives embeddings of " << getEmbeddingSize()
           << ", but the language model takes " << forward.getHiddenSize();
  return verifyAlone(*this);
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto array = symbols.lookupNearestSymbolFrom<ArrayOp>(*this, getArrayAttr());
  if (!array || int64_t(array.getSize()) != getType().getNumElements()) // C1
    return emitOpError() << "expected a qfuse.array of this size";
  return success();
}

LogicalResult EmbedOp::verify() {
  if (failed(verifyWeightType(getWeight().getType(),
                              [&] { return emitOpError(); })))
    return failure();
  bool isOne = getTokens().getType().getRank() == 1;
  int64_t k = widthOf(getWeight());
  if (k < 1 || !divides(k, widthOf(getResult())) ||
      widthOf(getResult()) / k != (isOne ? 1 : widthOf(getTokens())) || // C1
      (getGiven() && (!isOne || widthOf(getGiven()) != k)))             // C2
    return emitOpError() << "expected rows as wide as the weight's";
  return success();
}

LogicalResult MergeOp::verify() {
  if (!divides(widthOf(getInput()), widthOf(getResult()))) // C1
    return emitOpError() << "expected to join whole rows";
  return success();
}

//===----------------------------------------------------------------------===//
// Sequences
//===----------------------------------------------------------------------===//

/// A task keeps its queries and their sums on the stack.
static constexpr int64_t kMaxHeadSize = 1024, kMaxGroupQueries = 32768;

LogicalResult AttentionOp::verify() {
  if (!divides(int64_t(getHeadSize()), widthOf(getKeys())) ||
      !divides(widthOf(getKeys()), widthOf(getQueries()))) // C1
    return emitOpError() << "expected whole heads, in groups of equal size";
  if (int64_t(getHeadSize()) > kMaxHeadSize ||
      widthOf(getQueries()) / widthOf(getKeys()) * int64_t(getHeadSize()) >
          kMaxGroupQueries) // C3
    return emitOpError() << "expected heads of at most " << kMaxHeadSize
                         << ", and at most " << kMaxGroupQueries
                         << " columns of queries for each head of keys";
  if (getWindow() && !getVisible()) // C2
    return emitOpError() << "can have a window only if it is causal";
  return success();
}

LogicalResult ConvolveOp::verify() {
  int64_t taps = widthOf(getTaps());
  if (getTaps().getType().getDimSize(0) != widthOf(getInput()) || taps < 1 ||
      taps > kMaxTaps) // C1
    return emitOpError() << "expected 1 to " << kMaxTaps
                         << " taps for each column";
  return success();
}

LogicalResult DeltaRuleOp::verify() {
  auto size = int64_t(getKeySize());
  int64_t heads = widthOf(getRates());
  if (!divides(size, widthOf(getKeys())) ||
      !divides(widthOf(getKeys()) / size, heads) ||
      !divides(heads, widthOf(getValues()))) // C1
    return emitOpError() << "expected whole heads, in groups of equal size";
  return success();
}

//===----------------------------------------------------------------------===//
// GroupedMatmulOp
//===----------------------------------------------------------------------===//

std::vector<ParamOp> GroupedMatmulOp::getParams(SymbolTable &symbols) {
  std::vector<ParamOp> params;
  for (auto name : getStacks().getAsRange<FlatSymbolRefAttr>())
    params.push_back(symbols.lookup<ParamOp>(name.getAttr()));
  return params;
}

int64_t GroupedMatmulOp::countExperts() {
  return widthOf(getExperts().getDefiningOp<TopKOp>().getScores());
}

LogicalResult
GroupedMatmulOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!getExperts().getDefiningOp<TopKOp>()) // C3
    return emitOpError() << "expected its experts from a qfuse.top_k";
  std::vector<int64_t> numbers;
  int64_t pieces = widthOf(getExperts()), width = widthOf(getInput());
  ArrayRef<int64_t> shape;
  for (ParamOp stack : getParams(
           symbols.getSymbolTable(SymbolTable::getNearestSymbolTable(*this)))) {
    if (!stack || !stack.getNames().isStack() ||
        (!shape.empty() && shape != stack.getType().getShape())) // C1
      return emitOpError() << "expected stacks of one shape";
    shape = stack.getType().getShape();
    llvm::append_range(numbers, stack.getNames().numbers);
  }
  llvm::sort(numbers);
  if (!llvm::equal(numbers, llvm::seq(countExperts()))) // C1, C3
    return emitOpError() << "expected each of " << countExperts()
                         << " experts once";
  if (shape[1] < 1 || (width != shape[1] && width != pieces * shape[1]) ||
      widthOf(getResult()) != pieces * shape[0]) // C2
    return emitOpError() << "expected pieces of " << shape[1] << " in, and of "
                         << shape[0] << " out";
  return success();
}
