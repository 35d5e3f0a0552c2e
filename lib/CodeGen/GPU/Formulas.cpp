//===- Formulas.cpp - A formula on a GPU ----------------------------------===//

#include "qfuse/CodeGen/GPU/ProgramBuilder.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "qfuse/Dialect/Formula.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

Values ProgramBuilder::locate(OpOperand &operand, const Point &point) {
  AffineMap map =
      cast<Formula>(operand.getOwner()).getMatchingIndexingMap(&operand);
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expression) {
    return affine::expandAffineExpr(*this, getLoc(), expression, point.counters,
                                    ValueRange());
  });
}

Value ProgramBuilder::readOperand(OpOperand &operand, const Point &point) {
  if (!isa<ShapedType>(operand.get().getType()))
    return getScalar(operand.get());
  if (Value known = point.known ? point.known->lookup(operand.get()) : nullptr)
    return known;
  return readAt(operand.get(), locate(operand, point));
}

Value ProgramBuilder::compute(Operation *op, ArrayRef<Value> operands) {
  Type type = hold(op->getResult(0).getType());
  Value result;
  if (!isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    result = buildFormulaOp(*this, op, operands,
                            [&](Type element) { return hold(element); });
  else if (operands[0].getType() == type)
    result = operands[0];
  else if (!type.isInteger(64))
    result = arith::TruncIOp::create(*this, type, operands[0]);
  else if (isa<arith::IndexCastOp>(op))
    result = arith::ExtSIOp::create(*this, type, operands[0]);
  else
    result = arith::ExtUIOp::create(*this, type, operands[0]);
  if (result)
    return result;
  unsupported = op;
  return constant(getZeroAttr(type));
}

Values ProgramBuilder::evaluate(Formula op, const Point &point) {
  Block &body = *op.getBody();
  llvm::DenseMap<Value, Value> elements;
  for (auto [argument, total] :
       llvm::zip(op.getRegionOutputArgs(), point.totals))
    elements[argument] = total;
  auto getElement = [&](Value value) {
    if (!elements.contains(value)) {
      Value own =
          value.getParentBlock() == &body
              ? readOperand(
                    *op.getMatchingOpOperand(cast<BlockArgument>(value)), point)
              : getScalar(value);
      elements[value] = own;
    }
    return elements[value];
  };
  for (Operation &own : body.without_terminator()) {
    Value result;
    auto dim = dyn_cast<tensor::DimOp>(own);
    if (own.getNumResults() != 1 || own.getNumRegions() != 0 ||
        (dim && !dim.getConstantIndex())) {
      unsupported = &own;
      return llvm::map_to_vector(op.getRegionOutputArgs(), [&](Value total) {
        return constant(getZeroAttr(hold(total.getType())));
      });
    }
    if (auto counter = dyn_cast<linalg::IndexOp>(own)) {
      result = toAddress(point.counters[counter.getDim()]);
    } else if (dim) {
      result = toAddress(getSize(dim.getSource(), *dim.getConstantIndex()));
    } else if (auto extract = dyn_cast<tensor::ExtractOp>(own)) {
      // Unsigned, so that no index can read outside the tensor.
      Values indices;
      for (auto [axis, at] : llvm::enumerate(extract.getIndices())) {
        Value last = sub(getSize(extract.getTensor(), int64_t(axis)), index(1));
        indices.push_back(toIndex(
            arith::MinUIOp::create(*this, getElement(at), toAddress(last))));
      }
      result = readAt(extract.getTensor(), indices);
    } else {
      result =
          compute(&own, llvm::map_to_vector(own.getOperands(), getElement));
    }
    elements[own.getResult(0)] = result;
  }
  return llvm::map_to_vector(body.getTerminator()->getOperands(), getElement);
}

/// The counters of the loops that write that element of the first result.
ProgramBuilder::Point ProgramBuilder::findPoint(Formula op, Value row,
                                                Value column) {
  Point point{Values(op.getNumLoops())};
  auto type = cast<ShapedType>(op.getResult(0).getType());
  std::optional<unsigned> rowAxis = RowShape::of(type)->axis;
  int64_t first = rowAxis ? *rowAxis + 1 : 0;
  AffineMap map = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  for (int64_t axis = type.getRank(); axis-- > 0;) {
    Value &counter = point.counters[map.getDimPosition(axis)];
    if (axis < first) {
      counter = axis + 1 == first ? row : index(0);
      continue;
    }
    counter = axis == first ? column : rem(column, type.getDimSize(axis));
    column = div(column, type.getDimSize(axis));
  }
  return point;
}

/// Takes in each `step`th term from `first` on.
Values ProgramBuilder::runSums(Formula op, Point &point, Value first,
                               int64_t step) {
  SmallVector<std::pair<unsigned, Value>> loops;
  Value terms = index(1);
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    if (point.counters[loop])
      continue;
    auto [tensor, axis] = findLoopAxis(op, loop);
    terms = mul(terms, loops.emplace_back(loop, getSize(tensor, axis)).second);
  }
  if (loops.empty())
    return evaluate(op, point);
  Values totals = point.totals;
  loop(first, terms, step, totals, [&](Value term) {
    Point inner = {point.counters, totals, point.known};
    for (auto [own, size] : llvm::reverse(loops)) {
      bool isOutermost = own == loops.front().first;
      inner.counters[own] =
          isOutermost ? term : createOrFold<arith::RemUIOp>(term, size);
      if (!isOutermost)
        term = createOrFold<arith::DivUIOp>(term, size);
    }
    totals = evaluate(op, inner);
  });
  return totals;
}

// Few results would leave most threads idle, so several "lanes" then share each
// one's terms.
void ProgramBuilder::buildRow(Formula op, Value row) {
  setLoc(op.getLoc());
  int64_t width = RowShape::of(op.getResult(0))->width, terms = 1;
  AffineMap written = op.getIndexingMapsArray().back();
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges()))
    if (!written.isFunctionOfDim(loop))
      terms *= ShapedType::isDynamic(size) ? threads : size;
  Operation *combiner =
      terms > 1 && 2 * width <= threads ? findCombiner(op) : nullptr;
  std::optional<TypedAttr> neutral;
  if (combiner && !combiner->getResult(0).getType().isIndex() &&
      combiner->getResult(0).getType().getIntOrFloatBitWidth() >= 32)
    neutral = arith::getNeutralElement(combiner);

  auto readStarts = [&](const Point &point) {
    return llvm::map_to_vector(op.getDpsInitsMutable(), [&](OpOperand &init) {
      return op.isInitTensor(&init)
                 ? readOperand(init, point)
                 : constant(
                       getZeroAttr(hold(cast<ShapedType>(init.get().getType())
                                            .getElementType())));
    });
  };
  if (!neutral)
    return spread(width, [&](Value column) {
      Point point = findPoint(op, row, column);
      point.totals = readStarts(point);
      Values totals = runSums(op, point, index(0), 1);
      for (auto [total, result] : llvm::zip(totals, op.getResults())) {
        auto [own, place] = flatten(
            result,
            locate(*op.getDpsInitOperand(result.getResultNumber()), point));
        write(total, result, own, place);
      }
    });

  auto lanes = int64_t(std::min(llvm::bit_floor(uint64_t(threads / width)),
                                llvm::bit_ceil(uint64_t(terms))));
  auto combine = [&](Value x, Value y) { return compute(combiner, {x, y}); };
  Value column = div(thread, lanes);
  Point point = findPoint(op, row, min(column, index(width - 1)));
  point.totals = {constant(*neutral)};
  Value total =
      reduce(runSums(op, point, rem(thread, lanes), lanes)[0], lanes, combine);
  when(both(less(column, index(width)), isZero(rem(thread, lanes))), [&] {
    write(combine(readStarts(point)[0], total), op.getResult(0), row, column);
  });
}

void ProgramBuilder::buildElement(Formula op, Value row, Value column,
                                  llvm::DenseMap<Value, Value> &known) {
  Point point = findPoint(op, row, column);
  point.known = &known;
  Value element = evaluate(op, point).front();
  known[op.getResult(0)] = element;
}
