//===- ForwardOps.cpp - Verifiers of the forward pass's ops ---------------===//

#include "qfuse/Dialect/Rows.h"

#include "qfuse/Support/Limits.h"

using namespace mlir;
using namespace qfuse;

LogicalResult ArrayOp::verify() {
  if (getValues() && getValues()->getNumElements() != int64_t(getSize())) // C1
    return emitOpError() << "expected " << getSize() << " values";
  return success();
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
  int64_t rows = getInput().getType().getDimSize(0);
  if (!divides(widthOf(getInput()), widthOf(getResult())) ||
      getType().getDimSize(0) !=
          (ShapedType::isDynamic(rows)
               ? rows
               : rows / (widthOf(getResult()) / widthOf(getInput())))) // C1
    return emitOpError() << "expected to join whole rows";
  return success();
}

//===----------------------------------------------------------------------===//
// Sequences
//===----------------------------------------------------------------------===//

LogicalResult WriteCacheOp::verify() {
  if (widthOf(getKeys()) != getType().getWidth()) // C1
    return emitOpError() << "expected rows of " << getType().getWidth();
  if (bool(getValues()) == (getType().getLatent() != 0)) // C1
    return emitOpError() << "takes values exactly if its cache is not latent";
  if (getType().getLocal() ? getCache() || getBatch()
                           : !getCache() || !getBatch() ||
                                 getCache().getType() != getType()) // C2
    return emitOpError() << "expected to make a local cache, or to append to "
                            "one of its type for a batch";
  if (getCache() && !getCache().hasOneUse()) // C2
    return emitOpError()
           << "must be the only user of the handle that it writes";
  return success();
}

LogicalResult AttentionOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>, Adaptor op,
                                            SmallVectorImpl<Type> &types) {
  auto cache = dyn_cast<CacheType>(op.getCache().getType());
  auto queries = dyn_cast<RankedTensorType>(op.getQueries().getType());
  if (!cache || !queries || queries.getRank() != 2)
    return failure();
  int64_t heads =
      ceilDiv(std::max<int64_t>(queries.getDimSize(1), 1), cache.getSize());
  types.push_back(
      queries.clone({queries.getDimSize(0), heads * cache.getValueSize()}));
  return success();
}

int64_t AttentionOp::countHeads() {
  return widthOf(getQueries()) / getCache().getType().getSize();
}

double AttentionOp::findScale() {
  return getScale() ? getScale()->convertToDouble()
                    : 1 / std::sqrt(double(getCache().getType().getSize()));
}

LogicalResult AttentionOp::verify() {
  CacheType cache = getCache().getType();
  if (!divides(cache.getWidth(), widthOf(getQueries()))) // C1
    return emitOpError() << "expected whole heads, in groups of equal size";
  if (bool(getBatch()) == cache.getLocal()) // C2
    return emitOpError() << "takes a batch exactly if its cache is a state";
  if (getAhead() && !getBatch()) // C2
    return emitOpError() << "looks ahead only in a batch";
  if (getSinks() && widthOf(getSinks()) != countHeads()) // C3
    return emitOpError() << "expected " << countHeads() << " sinks";
  if ((getSequences() || getBias()) && !cache.getLocal()) // C4
    return emitOpError()
           << "takes sequences and a bias only with a local cache";
  if (getBias() && widthOf(getBias()) != runtime::kPageTokens &&
      widthOf(getBias()) != countHeads() * runtime::kPageTokens) // C4
    return emitOpError() << "expected a bias of " << runtime::kPageTokens
                         << " columns, or as many for each head";
  return success();
}

template <typename Op>
static LogicalResult verifyState(Op op, int64_t floats) {
  if (op.getState().getType().getFloats() != floats ||
      !op.getState().hasOneUse())
    return op.emitOpError() << "expected to be the only user of a state of "
                            << floats << " floats";
  return success();
}

LogicalResult ConvolveOp::verify() {
  int64_t taps = widthOf(getTaps());
  if (getTaps().getType().getDimSize(0) != widthOf(getInput()) || taps < 1 ||
      taps > kMaxTaps) // C1
    return emitOpError() << "expected 1 to " << kMaxTaps
                         << " taps for each column";
  return verifyState(*this, widthOf(getInput()) * (taps - 1)); // C2
}

LogicalResult DeltaRuleOp::verify() {
  auto size = int64_t(getKeySize());
  int64_t heads = widthOf(getRates());
  if (!divides(size, widthOf(getKeys())) ||
      !divides(widthOf(getKeys()) / size, heads) ||
      !divides(heads, widthOf(getValues()))) // C1
    return emitOpError() << "expected whole heads, in groups of equal size";
  return verifyState(*this, widthOf(getValues()) * size); // C2
}

//===----------------------------------------------------------------------===//
// GroupedMatmulOp
//===----------------------------------------------------------------------===//

ArrayRef<int32_t> GroupedMatmulOp::getNumbersOf(size_t stack) {
  return cast<DenseI32ArrayAttr>(getNumbers()[stack]);
}

void GroupedMatmulOp::addStack(Value stack, ParamOp param) {
  Builder b(getContext());
  SmallVector<Attribute> numbers(getNumbers().getValue());
  numbers.push_back(b.getDenseI32ArrayAttr(
      llvm::to_vector_of<int32_t>(param.getNames().numbers)));
  setNumbersAttr(b.getArrayAttr(numbers));
  getStacksMutable().append(stack);
}

void GroupedMatmulOp::removeStack(Value stack) {
  auto position =
      unsigned(llvm::find(getStacks(), stack) - getStacks().begin());
  SmallVector<Attribute> numbers(getNumbers().getValue());
  numbers.erase(&numbers[position]);
  setNumbersAttr(ArrayAttr::get(getContext(), numbers));
  getStacksMutable().erase(position);
}

int64_t GroupedMatmulOp::countExperts() {
  if (auto choice = findOwner(getExperts()).getDefiningOp<TopKOp>())
    return widthOf(choice.getScores());
  int64_t count = 0;
  for (auto numbers : getNumbers().getAsRange<DenseI32ArrayAttr>())
    count += numbers.size();
  return count;
}

LogicalResult GroupedMatmulOp::verify() {
  if (!isa_and_present<TopKOp, AttachOp>(
          findOwner(getExperts()).getDefiningOp())) // C3
    return emitOpError() << "expected its experts from a qfuse.top_k";
  if (getStacks().size() != getNumbers().size()) // C1
    return emitOpError() << "expected the numbers of each stack";
  std::vector<int64_t> numbers;
  int64_t pieces = widthOf(getExperts()), width = widthOf(getInput());
  ArrayRef<int64_t> shape;
  for (auto [index, stack] : llvm::enumerate(getStacks().getTypes())) {
    if (failed(verifyWeightType(stack, [&] { return emitOpError(); })))
      return failure();
    ArrayRef<int64_t> own = cast<ShapedType>(stack).getShape();
    if (!shape.empty() && shape != own) // C1
      return emitOpError() << "expected stacks of one shape";
    shape = own;
    llvm::append_range(numbers, getNumbersOf(index));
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
