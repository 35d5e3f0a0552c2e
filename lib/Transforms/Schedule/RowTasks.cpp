//===- RowTasks.cpp - One task's share of an op ---------------------------===//

#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace qfuse;

//===----------------------------------------------------------------------===//
// Formulas
//===----------------------------------------------------------------------===//

static void startSlice(TaskBuilder &b, Split split, Value index) {
  b.createBlock(&SliceOp::create(b, split, index).getRegion());
}

/// On memrefs, a formula finds its start in the memory of its result.
static void buildStart(TaskBuilder &b, Value init, Value into, Split split,
                       Value index) {
  OpBuilder::InsertionGuard guard(b);
  auto fill = init.getDefiningOp<linalg::FillOp>();
  SmallVector<Value> inputs;
  if (!fill)
    inputs.push_back(b.viewTensor(b.locate(init), init.getType()));
  startSlice(b, split, index);
  int64_t rank = cast<ShapedType>(into.getType()).getRank();
  linalg::GenericOp::create(
      b, inputs, into,
      SmallVector<AffineMap>(inputs.size() + 1, b.getMultiDimIdentityMap(rank)),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        linalg::YieldOp::create(
            inner, loc,
            fill ? inner.clone(*fill.value().getDefiningOp())->getResult(0)
                 : elements.front());
      });
}

static bool sharesPlace(Value init, OpResult result) {
  auto places = getDialect(result.getOwner()).getPlacesAttrHelper();
  auto source = dyn_cast<OpResult>(seeThroughDispatch(init));
  return source && places.isAttrPresent(source.getOwner()) &&
         places.getAttr(source.getOwner())[source.getResultNumber()] ==
             places.getAttr(result.getOwner())[result.getResultNumber()];
}

void qfuse::buildTask(TaskBuilder &b, linalg::GenericOp op, Split split,
                      Value index) {
  auto viewOf = [&](Value tensor) {
    return b.viewTensor(b.locate(tensor), tensor.getType());
  };
  SmallVector<Value> inputs, outputs;
  SmallVector<AffineMap> maps;
  SmallVector<OpOperand *> kept;
  for (OpOperand &operand : op->getOpOperands()) {
    bool isInit = op.isDpsInit(&operand);
    if (op.isScalar(&operand))
      continue;
    kept.push_back(&operand);
    maps.push_back(op.getMatchingIndexingMap(&operand));
    if (!isInit) {
      inputs.push_back(viewOf(operand.get()));
      continue;
    }
    OpResult result = op.getTiedOpResult(&operand);
    outputs.push_back(viewOf(result));
    if (op.isInitTensor(&operand) &&
        !operand.get().getDefiningOp<tensor::EmptyOp>() &&
        !sharesPlace(operand.get(), result))
      buildStart(b, operand.get(), outputs.back(), split, index);
  }
  IRMapping mapping;
  llvm::SetVector<Value> outside;
  getUsedValuesDefinedAbove(op.getRegion(), outside);
  for (Value value : outside)
    mapping.map(value, isa<TensorType>(value.getType()) ? viewOf(value)
                                                        : b.getArgument(value));

  OpBuilder::InsertionGuard guard(b);
  startSlice(b, split, index);
  linalg::GenericOp::create(
      b, inputs, outputs, maps, op.getIteratorTypesArray(),
      [&](OpBuilder &inner, Location, ValueRange elements) {
        for (auto [operand, element] : llvm::zip(kept, elements))
          mapping.map(op.getMatchingBlockArgument(operand), element);
        for (Operation &own : *op.getBody()) {
          auto operands =
              llvm::map_to_vector(own.getOperands(), [&](Value value) {
                return mapping.lookup(value);
              });
          ImplicitLocOpBuilder at(own.getLoc(), inner);
          if (isa<tensor::ExtractOp>(own))
            mapping.map(own.getResult(0), memref::LoadOp::create(
                                              at, operands.front(),
                                              ArrayRef(operands).drop_front()));
          else if (isa<tensor::DimOp>(own))
            mapping.map(own.getResult(0),
                        memref::DimOp::create(at, operands[0], operands[1]));
          else
            at.clone(own, mapping);
        }
      });
}

//===----------------------------------------------------------------------===//
// Kernel ops
//===----------------------------------------------------------------------===//

void qfuse::buildTask(TaskBuilder &b, EmbedOp op, Value row) {
  Value table = op.getWeight();
  int64_t k = widthOf(table), pieces = widthOf(op) / k;
  Value tokens = b.viewRow(op.getTokens(), row, b.index(0), pieces);
  b.loop(b.index(0), b.index(pieces), 1, [&](Value piece) {
    Value token = b.loadIndex(tokens, piece);
    Value into = b.viewRow(op, row, b.mul(piece, k), k);
    auto lookUp = [&] {
      // Unsigned, so that no id can read outside the table.
      Value entry = arith::MinUIOp::create(
          b, token, b.index(op.getWeight().getType().getDimSize(0) - 1));
      Value weights = b.locate(table).bytes;
      if (KernelOp kernel = b.kernels.find(table))
        LookupOp::create(b, kernel.getSymName(), weights, entry, into);
      else
        memref::CopyOp::create(
            b, b.view(weights, b.mul(entry, 4 * k), k, b.getF32Type()), into);
    };
    if (!op.getGiven())
      return lookUp();
    b.branch(
        b.less(token, b.index(0)),
        [&] { memref::CopyOp::create(b, b.viewRow(op.getGiven(), row), into); },
        lookUp);
  });
}

Value qfuse::buildRank(IndexBuilder &b, Value score, Value place) {
  Type i32 = b.getI32Type(), i64 = b.getI64Type();
  auto integer = [&](Type type, int64_t value) {
    return b.constant(b.getIntegerAttr(type, value));
  };
  // Adding 0 turns -0 into 0, which it equals.
  score = arith::AddFOp::create(b, score, b.constant(b.getF32FloatAttr(0)));
  Value bits = arith::BitcastOp::create(b, i32, score);
  // Negative floats are in the opposite order of their bits.
  Value flipped = arith::XOrIOp::create(b, bits, integer(i32, INT32_MAX));
  bits = b.select(b.less(bits, integer(i32, 0)), flipped, bits);
  Value above = arith::ShLIOp::create(b, arith::ExtSIOp::create(b, i64, bits),
                                      integer(i64, 32));
  return b.add(above, arith::IndexCastOp::create(b, i64, place));
}

void qfuse::buildTask(TaskBuilder &b, TopKOp op, Value row) {
  Value scores = b.viewRow(op.getScores(), row), into = b.viewRow(op, row);
  Value last = b.index(widthOf(scores) - 1);
  Value lowest = b.constant(b.getI64IntegerAttr(INT64_MIN));
  IndexBuilder::Values bound = {b.constant(b.getI64IntegerAttr(INT64_MAX))};
  b.loop(b.index(0), b.index(widthOf(op)), 1, bound, [&](Value round) {
    IndexBuilder::Values best = {lowest};
    b.loop(b.index(0), b.index(widthOf(scores)), 1, best, [&](Value column) {
      Value score = memref::LoadOp::create(b, scores, column);
      Value rank = buildRank(b, score, b.sub(last, column));
      best[0] = arith::MaxSIOp::create(
          b, best[0], b.select(b.less(rank, bound[0]), rank, lowest));
    });
    bound[0] = best[0];
    Value place = arith::IndexCastOp::create(
        b, b.getIndexType(),
        arith::TruncIOp::create(b, b.getI32Type(), best[0]));
    b.storeIndex(b.sub(last, place), into, round);
  });
}

void qfuse::buildTask(TaskBuilder &b, PackActivationsOp op, Value row) {
  SmallVector<KernelOp, 1> kernels = b.kernels.findPackings(op);
  if (kernels.empty())
    return;
  SmallVector<Attribute> others;
  IndexBuilder::Values buffers;
  for (auto [position, kernel] : llvm::enumerate(kernels)) {
    buffers.push_back(b.locatePlanned(op, position));
    if (position != 0)
      others.push_back(SymbolRefAttr::get(kernel));
  }
  Place input = b.locate(op.getInput());
  Value one = b.view(input.bytes, b.mul(row, input.stride),
                     {ShapedType::kDynamic, widthOf(op.getInput())},
                     b.getF32Type(), b.index(1));
  Value weights = op.getWeight() ? b.locate(op.getWeight()).bytes : nullptr;

  // The last row fills the last tile, so that no stale bytes are multiplied.
  Value slots = countSlots(b, getTiles(kernels.front(), *b.kernels.isa),
                           input.rows),
        next = b.add(row, b.index(1));
  Value end = b.select(b.less(next, input.rows), next, slots);
  b.loop(row, end, 1, [&](Value slot) {
    PackRowOp::create(b, kernels.front().getSymName(), one, b.index(0),
                      buffers.front(), slot,
                      others.empty() ? nullptr : b.getArrayAttr(others),
                      ArrayRef(buffers).drop_front(), weights);
  });
}

void qfuse::buildTask(TaskBuilder &b, MatmulOp op, Value panel) {
  KernelOp kernel = b.kernels.find(op.getWeight());
  int64_t strip = getLayout(kernel.getType()).strip;
  Value first = b.mul(panel, kPanelChannels);
  Value end =
      b.min(b.add(first, b.index(kPanelChannels)), b.index(widthOf(op)));
  b.needScratch(getStagingBytes(kernel, *b.kernels.isa));
  runStrips(b, kernel, *b.kernels.isa,
            {b.locate(op.getWeight()).bytes, b.div(first, strip),
             b.ceilDiv(end, strip), b.locatePacking(op.getInput(), kernel),
             b.countRows(*RowCount::ofWork(op)), b.viewMatrix(op), b.index(0)});
}
