//===- FloatCodes.cpp - Turning codes into floats, in registers -----------===//

#include "qfuse/CodeGen/CPU/FloatCodes.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

/// Shifts code `part` into each lane's low byte. The later codes stay above it.
Value FloatCodes::lowByte(int64_t part) {
  return b->apply<arith::ShRUIOp>(b->bitcast(codes, b->getI32Type()), 8 * part);
}

Value FloatCodes::convert(int64_t part) {
  Value top = b->apply<arith::ShLIOp>(b->bitcast(codes, b->getI32Type()),
                                      24 - 8 * part);
  return arith::SIToFPOp::create(*b, b->floats(),
                                 b->apply<arith::ShRSIOp>(top, 24));
}

Value FloatCodes::permute(int64_t part) {
  const Scheme &scheme = b->plan.layout.scheme;
  std::array<float, KernelPlan::kPermutedValues> values;
  for (auto [code, value] : llvm::enumerate(values))
    value = float(scheme.table.valueOf(code % (1U << scheme.bits)) -
                  double(scheme.symmetricZero()));
  Value table = b->constant(DenseElementsAttr::get(
      VectorType::get(values.size(), b->getF32Type()), ArrayRef(values)));
  return PermuteOp::create(*b, b->floats(), table, lowByte(part));
}

// Each 16 bits hold the codes of two parts. Once those of parts 0 and 1 are in
// the register's first half, moving either byte into the carrier's fields gives
// two parts.
Value FloatCodes::carry(int64_t part) {
  const Table &table = b->plan.layout.scheme.table;
  FloatKind carrier = table.carrier();
  int64_t lanes = b->plan.isa.lanes;
  if (part == 0) {
    Value pairs = b->bitcast(codes, b->getI16Type());
    codes = b->shuffle(pairs, pairs, [&](int64_t index) {
      return index % lanes * 2 + index / lanes;
    });
  }
  if (part < 2) {
    int64_t place = mantissaBitsOf(carrier) - table.mantissaBits;
    int64_t size = table.exponentBits + table.mantissaBits;
    Value top = b->apply<arith::ShLIOp>(codes, 16 - 8 * part - table.bits());
    int64_t distance = 16 - table.bits() - place;
    Value moved = table.hasSign ? b->apply<arith::ShRSIOp>(top, distance)
                                : b->apply<arith::ShRUIOp>(top, distance);
    carried[part] = b->apply<arith::AndIOp>(
        moved, table.hasSign * 0x8000 | ((1 << size) - 1) << place);
  }
  Value half = b->slice(carried[part % 2], part / 2 * lanes, lanes);
  Value values = arith::ExtFOp::create(
      *b, b->floats(),
      b->bitcast(half, getFloatType(b->getContext(), carrier)));
  // Carried in bf16, the values are so small that products with them would
  // underflow, so they are scaled up first.
  return b->createOrFold<arith::MulFOp>(
      values, b->splat(b->floats(), table.carrierUnit(carrier) / b->plan.unit));
}

/// Looks a code up with a tree of selects, in which each bit halves the
/// candidates.
Value FloatCodes::select(int64_t part) {
  const WeightLayout &layout = b->plan.layout;
  IndexBuilder::Values left;
  for (int64_t code : llvm::seq(layout.scheme.scalesPerGroup()))
    left.push_back(
        b->load(b->floats(), codebook + code * layout.floatsBytes()));
  Value words = b->bitcast(codes, b->getI32Type());
  for (int64_t bit = 8 * part; left.size() > 1; ++bit) {
    Value isSet = arith::CmpIOp::create(
        *b, arith::CmpIPredicate::slt, b->apply<arith::ShLIOp>(words, 31 - bit),
        b->splat(words.getType(), 0));
    for (size_t pair = 0; pair < left.size() / 2; ++pair)
      left[pair] = b->select(isSet, left[2 * pair + 1], left[2 * pair]);
    left.truncate(left.size() / 2);
  }
  return left.front();
}

Value FloatCodes::gather(int64_t part) {
  const KernelPlan &plan = b->plan;
  int64_t strip = plan.layout.strip;
  VectorType words = b->registerOf(b->getI32Type());
  Value code = b->apply<arith::AndIOp>(lowByte(part), UINT8_MAX);
  Value lanes = b->constant(DenseElementsAttr::get(
      words, ArrayRef(llvm::to_vector(llvm::seq<int32_t>(plan.isa.lanes)))));
  return vector::GatherOp::create(
      *b, b->floats(),
      b->viewFloats(codebook, strip * plan.layout.scheme.scalesPerGroup()),
      b->index(0), b->add(b->apply<arith::MulIOp>(code, strip), lanes),
      b->splat(words.clone(b->getI1Type()), 1), b->splat(b->floats(), 0));
}

Value FloatCodes::getPart(int64_t part) {
  switch (b->plan.decoding) {
  case KernelPlan::Convert:
    return convert(part);
  case KernelPlan::Permute:
    return permute(part);
  case KernelPlan::Carry:
    return carry(part);
  case KernelPlan::Gather:
    return 1 << b->plan.bits <= KernelPlan::kPermutedValues ? select(part)
                                                            : gather(part);
  }
  llvm_unreachable("every decoding is handled");
}
