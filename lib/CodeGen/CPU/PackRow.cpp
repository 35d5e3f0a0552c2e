//===- PackRow.cpp - From a row of floats to its records ------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/CPU/Sides.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// Keeps 127 / largest finite.
static constexpr float kSmallestRange = 0x1p-119F;

namespace {

struct Quantized {
  Values pieces;
  Value scale;
};

/// Packs one block, for one plan.
class BlockPacker {
public:
  BlockPacker(KernelBuilder &b, const PackOperands &pack, Value packed,
              const KernelPlan &plan, const BlockPosition &at)
      : b(b), plan(plan), pack(pack), size(at.size),
        record(plan.record(at.size)),
        firstK(b.locateBlock({}, at, {0, [](int64_t size) { return size; }})),
        row(b.locateRow(plan, packed, pack.slot)),
        target(b.locateBlock(row, at, plan.activationSizes())), at(at) {}

  void copyFloats();
  /// Leaves out what exceeds `limit`, if that is not null. The result serves
  /// every plan.
  Quantized quantize(Value limit);
  void storeRecord(const Quantized &block);

private:
  void store(Value value, int64_t byte) {
    b.store(value, target + plan.locateInRecord(0, byte));
  }
  Values loadPieces(int64_t length) {
    return b.loadPieces(pack.input, pack.row, firstK, size, length);
  }
  void storeValues(ArrayRef<Value> pieces);
  Value toShorts(Value piece);
  void storeAmxCopy(ArrayRef<Value> pieces, Factors factors);
  Value findLargest(ArrayRef<Value> pieces);
  Value addUp(ArrayRef<Value> pieces);
  Value storeStarts(ArrayRef<Value> pieces);

  KernelBuilder &b;
  const KernelPlan &plan;
  const PackOperands &pack;
  int64_t size;
  KernelPlan::Record record;
  Address firstK, row, target;
  const BlockPosition &at;
};

} // namespace

static int64_t lengthOf(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

template <typename Op>
static Value combine(KernelBuilder &b, ArrayRef<Value> values) {
  if (values.size() == 1)
    return values.front();
  size_t half = values.size() / 2;
  Value low = combine<Op>(b, values.take_front(half));
  return Op::create(b, low, combine<Op>(b, values.drop_front(half)));
}

void BlockPacker::storeValues(ArrayRef<Value> pieces) {
  int64_t valueBytes = plan.valueBytes();
  int64_t padded = record.starts / valueBytes,
          length = lengthOf(pieces.front());
  int64_t unit = plan.rowsPerStream() == 2 ? kInterleaveBytes : length;
  for (int64_t k = 0; k < padded; k += unit)
    store(b.slice(pieces[k / length], k % length, std::min(unit, padded - k)),
          k * valueBytes);
}

/// Puts each step's bytes in the order 0 2 1 3, and extends them.
Value BlockPacker::toShorts(Value piece) {
  piece = b.shuffle(piece, piece, [](int64_t k) {
    return k - k % kStepSize + k % 2 * 2 + k % kStepSize / 2;
  });
  return arith::ExtSIOp::create(b, b.bytes().clone(b.getI16Type()), piece);
}

void BlockPacker::storeAmxCopy(ArrayRef<Value> pieces, Factors factors) {
  if (!plan.hasAmxCopy())
    return;
  auto locate = [&](int64_t start, int64_t bytes) {
    return b.locateBlock(row + start, at, {0, [=](int64_t) { return bytes; }});
  };
  KernelPlan::AmxCopy copy = plan.amxCopy();
  Address values = locate(copy.values, copy.blockBytes);
  auto type = cast<VectorType>(pieces.front().getType());
  int64_t unit = bitsIn(type) / 8;
  for (int64_t byte = 0; byte < copy.blockBytes; byte += unit) {
    Value piece = byte / unit < std::ssize(pieces) ? pieces[byte / unit]
                                                   : b.splat(type, 0);
    b.store(b.slice(b.bitcast(piece, b.getI8Type()), 0,
                    std::min(unit, copy.blockBytes - byte)),
            values + byte);
  }
  Address both = locate(copy.factors, kAmxFactorsBytes);
  if (factors.scale)
    b.store(factors.scale, both);
  if (factors.offset)
    b.store(factors.offset, both + 4);
}

void BlockPacker::copyFloats() {
  Values pieces = loadPieces(plan.isa.lanes), halves;
  if (plan.activations == Activations::BF16)
    for (Value &piece : pieces) {
      Value half =
          arith::TruncFOp::create(b, b.floats().clone(b.getBF16Type()), piece);
      halves.push_back(b.bitcast(half, b.getI16Type()));
      piece = arith::ExtFOp::create(b, b.floats(), half);
    }
  storeValues(plan.usesPairDot() ? halves : pieces);
  Value sum;
  if (plan.hasOffsetTerm()) {
    sum = vector::ReductionOp::create(b, vector::CombiningKind::ADD,
                                      combine<arith::AddFOp>(b, pieces),
                                      arith::FastMathFlags::reassoc);
    store(sum, record.sum);
  }
  storeAmxCopy(halves, {nullptr, sum});
}

/// The bits of the largest magnitude, so that a NaN reaches the block's scale.
Value BlockPacker::findLargest(ArrayRef<Value> pieces) {
  Values magnitudes = llvm::map_to_vector(
      pieces, [&](Value piece) { return b.magnitudeBits(piece); });
  return vector::ReductionOp::create(b, vector::CombiningKind::MAXSI,
                                     combine<arith::MaxSIOp>(b, magnitudes));
}

/// The sum is at most 128 * 127, so it fits 16 bits too.
Value BlockPacker::addUp(ArrayRef<Value> pieces) {
  Value sums = b.splat(b.byteSums(), 0);
  for (Value piece : pieces)
    sums = b.dot(sums, b.splat(b.bytes(), 1), piece);
  Value sum = vector::ReductionOp::create(b, vector::CombiningKind::ADD, sums);
  return sum.getType().isInteger(32)
             ? sum
             : arith::ExtSIOp::create(b, b.getI32Type(), sum);
}

/// Stores each run's start. Returns the sum of all the values.
Value BlockPacker::storeStarts(ArrayRef<Value> pieces) {
  if (plan.sumBits() == 32) {
    Value sum = addUp(pieces);
    store(b.apply<arith::MulIOp>(sum, -plan.centre), record.starts);
    return sum;
  }
  // One lane of sums per step, laid out as the kernel's sums are.
  int64_t perStep = kStepSize / plan.isa.dot.products, lanes = plan.isa.lanes;
  Values stepSums;
  for (Value piece : pieces)
    stepSums.push_back(
        b.dot(b.splat(b.sums(), 0), b.splat(b.bytes(), 1), piece));

  int64_t steps = stepsIn(size), span = std::min(lanes, plan.runSteps);
  Values runSums;
  for (int64_t first = 0; first < steps; first += plan.runSteps) {
    Values spans;
    for (int64_t step = first; step < std::min(steps, first + plan.runSteps);
         step += span)
      spans.push_back(b.slice(stepSums[step / lanes], step % lanes * perStep,
                              span * perStep));
    Value sum = combine<arith::AddIOp>(b, spans);
    for (int64_t half = lengthOf(sum) / 2; half >= perStep; half /= 2) {
      Value low = b.slice(sum, 0, half);
      sum = arith::AddIOp::create(b, low, b.slice(sum, half, half));
    }
    store(b.apply<arith::MulIOp>(sum, -plan.centre),
          record.starts + 4 * int64_t(runSums.size()));
    runSums.push_back(sum);
  }
  return vector::ReductionOp::create(b, vector::CombiningKind::ADD,
                                     combine<arith::AddIOp>(b, runSums));
}

Quantized BlockPacker::quantize(Value limit) {
  Type f32 = b.getF32Type(), i32 = b.getI32Type();
  Values pieces = loadPieces(plan.vectorBytes());
  Type wide = pieces.front().getType();
  if (limit)
    for (Value &piece : pieces) {
      Value bits = b.magnitudeBits(piece);
      piece = b.select(
          b.less(vector::BroadcastOp::create(b, bits.getType(), limit), bits),
          b.splat(wide, 0), piece);
    }

  Value largest = findLargest(pieces);
  Value range = arith::BitcastOp::create(
      b, f32,
      arith::MaxSIOp::create(
          b, largest, b.splat(i32, llvm::bit_cast<int32_t>(kSmallestRange))));
  Value inverse = vector::BroadcastOp::create(
      b, wide, arith::DivFOp::create(b, b.splat(f32, INT8_MAX), range));
  for (Value &piece : pieces) {
    Value rounded =
        arith::AddFOp::create(b, arith::MulFOp::create(b, piece, inverse),
                              b.splat(wide, kRoundingConstant));
    piece = arith::TruncIOp::create(b, b.bytes(), b.bitcast(rounded, i32));
  }

  // A tiny scale on a block of zeros would make slow subnormal products.
  Value isZero = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, largest,
                                       b.splat(i32, 0));
  Value scale = arith::SelectOp::create(
      b, isZero, b.splat(f32, 0),
      arith::DivFOp::create(b, range, b.splat(f32, INT8_MAX)));
  return {pieces, scale};
}

void BlockPacker::storeRecord(const Quantized &block) {
  const auto &[pieces, scale] = block;
  storeValues(llvm::map_to_vector(block.pieces, [&](Value piece) {
    return plan.usesShorts ? toShorts(piece) : piece;
  }));
  store(scale, record.scale);
  Value sum = arith::SIToFPOp::create(
      b, b.getF32Type(), plan.hasStarts ? storeStarts(pieces) : addUp(pieces));
  sum = arith::MulFOp::create(b, scale, sum);
  store(sum, record.sum);
  storeAmxCopy(pieces, {scale, sum});
}

void qfuse::buildPackRow(KernelBuilder &b, PackOperands operands) {
  if (operands.weights) {
    Address sideBuffer = b.locateSideBuffer(
        b.plan, operands.targets.front().first, operands.slot);
    operands.input = buildPreparation(b, operands.weights, operands.input,
                                      operands.row, sideBuffer);
    operands.row = b.index(0);
  }
  Value limit =
      b.plan.maxOutliers() ? buildOutlierSearch(b, operands) : nullptr;
  b.forEachBlock([&](const BlockPosition &at) {
    Quantized block;
    for (const auto &[packed, plan] : operands.targets) {
      BlockPacker packer(b, operands, packed, plan, at);
      if (!plan.isInteger) {
        packer.copyFloats();
        continue;
      }
      if (!block.scale)
        block = packer.quantize(limit);
      packer.storeRecord(block);
    }
  });
}
