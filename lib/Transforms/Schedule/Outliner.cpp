//===- Outliner.cpp - Copying ops into a GPU's program --------------------===//

#include "qfuse/Transforms/Schedule/Launches.h"
#include "qfuse/Transforms/Schedule/Schedulable.h"

using namespace mlir;
using namespace qfuse;

Outliner::Outliner(TaskBuilder &b, ProgramOp program, Value rows,
                   int64_t columns)
    : b(b), program(program), inner(b.getLoc(), b.getContext()),
      words({rows, b.index(columns)}) {
  inner.createBlock(&program.getRegion(), {},
                    SmallVector<Type>(2, b.getI64Type()),
                    SmallVector<Location>(2, b.getLoc()));
}

Value Outliner::pass(Value host) {
  if (std::optional<int64_t> known = getConstantIntValue(host))
    return arith::ConstantIntOp::create(inner, *known, 64);
  size_t position = llvm::find(words, host) - words.begin();
  if (position == words.size()) {
    words.push_back(host);
    program.getBody()->addArgument(b.getI64Type(), b.getLoc());
  }
  return program.getBody()->getArgument(position);
}

Value Outliner::importScalar(Value host) {
  Type type = host.getType();
  if (type.isIndex())
    return arith::IndexCastOp::create(inner, type, pass(host));
  Type bits = b.getIntegerType(type.getIntOrFloatBitWidth());
  host = b.createOrFold<arith::BitcastOp>(bits, host);
  if (bits.isInteger(64))
    return inner.createOrFold<arith::BitcastOp>(type, pass(host));
  Value word = pass(arith::ExtUIOp::create(b, b.getI64Type(), host));
  return inner.createOrFold<arith::BitcastOp>(
      type, arith::TruncIOp::create(inner, bits, word));
}

Value Outliner::import(Value given) {
  Value value = seeThroughDispatch(given);
  if (Value known = copies.lookupOrNull(value)) {
    copies.map(given, known);
    return known;
  }
  Operation *op = value.getDefiningOp();
  Type type = value.getType();
  Value copy;
  if (auto empty = dyn_cast_if_present<tensor::EmptyOp>(op)) {
    SmallVector<Value> sizes;
    if (!empty.getDynamicSizes().empty())
      sizes.push_back(importScalar(b.countRows(*RowCount::of(value))));
    copy = tensor::EmptyOp::create(inner, type, sizes);
  } else if (type.isIntOrIndexOrFloat() && !op) {
    copy = importScalar(b.getArgument(value));
  } else if (type.isIntOrIndexOrFloat() ||
             isa_and_present<linalg::FillOp, tensor::FromElementsOp>(op) ||
             (op && isView(op) && copies.contains(findOwner(value)))) {
    copy = add(op, /*keeps=*/false)->getResult(0);
  } else {
    Place place = b.locate(value);
    SmallVector<Value> passed = {pass(place.bytes)};
    if (place.rows)
      passed.append({pass(place.stride), pass(place.rows)});
    copy = AttachOp::create(inner, type, passed.front(),
                            ArrayRef(passed).drop_front());
  }
  copies.map(value, copy);
  copies.map(given, copy);
  return copy;
}

void Outliner::keep(Operation *op, Operation *copy) {
  for (auto [result, own] : llvm::zip(op->getResults(), copy->getResults())) {
    Place place = b.locate(result);
    Value address = pass(place.bytes);
    KeepOp::create(inner, own, address,
                   place.stride ? pass(place.stride) : nullptr);
  }
  if (needsOwnMemory(op))
    KeepOp::create(inner, copy->getResult(0), pass(b.locatePlanned(op, 1)),
                   nullptr, /*own=*/true);
}

Operation *Outliner::add(Operation *op, bool keeps) {
  inner.setLoc(op->getLoc());
  for (Value input : getInputs(op))
    import(input);
  Operation *copy = inner.clone(*op, copies);
  copy->removeAttr(QFuseDialect::PlacesAttrHelper::getNameStr());
  if (keeps)
    keep(op, copy);
  return copy;
}

void Outliner::addCopy(Value tensor, const Place &to) {
  Value from = import(tensor);
  auto type = cast<ShapedType>(tensor.getType());
  auto copy = linalg::GenericOp::create(
      inner, type, from, from,
      SmallVector<AffineMap>(2, b.getMultiDimIdentityMap(type.getRank())),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [](OpBuilder &body, Location loc, ValueRange elements) {
        linalg::YieldOp::create(body, loc, elements.front());
      });
  Value address = pass(to.bytes);
  KeepOp::create(inner, copy.getResult(0), address, pass(to.stride));
}

void Outliner::launch() {
  LaunchOp::create(b, b.pool, program.getSymName(), words);
}
