//===- ShortCodes.cpp - Turning codes into shorts, in registers -----------===//

#include "qfuse/CodeGen/CPU/ShortCodes.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

/// A byte permute works within each run of this many, which has so many
/// channels.
static constexpr int64_t kRunBytes = KernelPlan::kPermutedValues,
                         kRunChannels = kRunBytes / kStepSize;

/// Interleaves the first or the second halves of each run of two registers, in
/// units of `size` bytes.
static Value interleaveRuns(KernelBuilder &b, Value first, Value second,
                            int64_t size, int64_t half) {
  return b.shuffle(first, second, [&](int64_t byte) {
    int64_t within = byte % kRunBytes, turn = within / size;
    return turn % 2 * b.plan.vectorBytes() + byte - within +
           half * kRunBytes / 2 + turn / 2 * size + within % size;
  });
}

ShortCodes::ShortCodes(KernelBuilder &b, Address codebook, Value largest)
    : unit(b.splat(b.floats(), 1)), b(b) {
  if (b.plan.decoding == KernelPlan::Permute)
    prepareList();
  if (b.plan.decoding == KernelPlan::Gather)
    prepareCodebook(codebook);
  if (b.plan.decoding == KernelPlan::Carry)
    prepareFloats(largest);
}

void ShortCodes::prepareList() {
  const Scheme &scheme = b.plan.layout.scheme;
  auto list = [&](unsigned bits, unsigned shift) {
    SmallVector<APInt> values;
    for (uint32_t code : llvm::seq<uint32_t>(kRunBytes)) {
      int64_t value = std::lround(scheme.table.valueOf(code) / b.plan.unit);
      values.push_back(APInt(16, value, true).extractBits(bits, shift));
    }
    return b.constant(DenseElementsAttr::get(
        VectorType::get(kRunBytes, b.getIntegerType(bits)), values));
  };
  if (b.plan.isa.permute.shorts.empty())
    planes.push_back({list(8, 0), list(8, 8)});
  else
    table = list(16, 0);
}

void ShortCodes::prepareCodebook(Address codebook) {
  // Keeps INT16_MAX / range finite.
  constexpr float kSmallestCodebook = 0x1p-110F;
  const WeightLayout &layout = b.plan.layout;
  IndexBuilder::Values values;
  Value range = b.splat(b.dots(), std::bit_cast<int32_t>(kSmallestCodebook));
  for (int64_t code : llvm::seq(layout.scheme.scalesPerGroup())) {
    values.push_back(
        b.load(b.floats(), codebook + code * layout.floatsBytes()));
    range = arith::MaxSIOp::create(b, range, b.magnitudeBits(values.back()));
  }
  range = b.bitcast(range, b.getF32Type());
  unit = arith::MulFOp::create(b, range, b.splat(b.floats(), 1.0 / INT16_MAX));
  Value inverse =
      arith::DivFOp::create(b, b.splat(b.floats(), INT16_MAX), range);
  for (Value &value : values)
    value =
        b.bitcast(vector::FMAOp::create(b, value, inverse,
                                        b.splat(b.floats(), kRoundingConstant)),
                  b.getI8Type());
  values.resize(kRunBytes, b.splat(b.bytes(), 0));

  // This transposes the bytes of each run. A round interleaves the values of
  // twice as many codes as the one before, for half as many bytes of the lanes.
  for (int64_t size = 1; size < kRunBytes; size *= 2) {
    IndexBuilder::Values next;
    for (int64_t first = 0; first < kRunBytes; first += 2 * size)
      for (int64_t index : llvm::seq(first, first + size))
        for (int64_t half : {0, 1})
          next.push_back(interleaveRuns(b, values[index], values[index + size],
                                        size, half));
    values = next;
  }
  for (int64_t channel : llvm::seq(kRunChannels))
    planes.push_back({values[4 * channel], values[4 * channel + 1]});
}

void ShortCodes::prepareFloats(Value largest) {
  const Table &floats = b.plan.layout.scheme.table;
  int64_t one = 1 << floats.mantissaBits;
  for (int64_t distance : {1, 2})
    largest = arith::MaxUIOp::create(
        b, largest, b.shuffle(largest, largest, [&](int64_t byte) {
          return byte ^ distance;
        }));
  top = b.apply<arith::OrIOp>(b.apply<arith::MaxUIOp>(largest, one), one - 1);
  // A number with the top exponent has its leading one at bit 14.
  constexpr int64_t kF32MantissaBits = 23;
  Value exponent = b.apply<arith::ShRUIOp>(b.bitcast(top, b.getI32Type()),
                                           24 + floats.mantissaBits);
  auto least = float(std::ldexp(floats.valueOf(one), -15));
  unit = b.bitcast(
      b.apply<arith::AddIOp>(b.apply<arith::ShLIOp>(exponent, kF32MantissaBits),
                             std::bit_cast<int32_t>(least)),
      b.getF32Type());
}

/// The even bytes and the odd ones, without signs.
std::pair<Value, Value> ShortCodes::split(Value bytes) {
  Value pairs = b.bitcast(bytes, b.getI16Type());
  Value even = b.apply<arith::AndIOp>(pairs, UINT8_MAX);
  return {even, b.apply<arith::ShRUIOp>(pairs, 8)};
}

// Interleaving the two planes takes the halves of each run, so the even codes
// go into the first half beforehand.
std::pair<Value, Value> ShortCodes::lookUpBytes(Value codes) {
  codes = b.shuffle(codes, codes, [](int64_t byte) {
    int64_t within = byte % kRunBytes;
    return byte - within + 2 * within % kRunBytes + 2 * within / kRunBytes;
  });
  Planes found;
  for (int64_t channel : llvm::seq(std::ssize(planes))) {
    for (auto [bytes, plane] : llvm::zip(found, planes[channel])) {
      Value own = PermuteOp::create(b, b.bytes(), plane, codes);
      bytes = channel == 0 ? own : b.shuffle(bytes, own, [&](int64_t byte) {
        return byte +
               (byte / 2 % kRunChannels == channel) * b.plan.vectorBytes();
      });
    }
  }
  auto join = [&](int64_t half) {
    return b.bitcast(interleaveRuns(b, found[0], found[1], 1, half),
                     b.getI16Type());
  };
  return {join(0), join(1)};
}

// Each signed mantissa starts at the top of its short, and moves down by as
// much as its exponent is below the top one.
std::pair<Value, Value> ShortCodes::shiftMantissas(Value codes) {
  int64_t bits = b.plan.layout.scheme.table.mantissaBits, one = 1 << bits;
  Value size = b.apply<arith::AndIOp>(codes, INT8_MAX),
        zero = b.splat(b.bytes(), 0);
  // A subnormal number has no leading one, and counts as of the exponent 1.
  Value mantissa = arith::MinUIOp::create(
      b, size,
      b.apply<arith::OrIOp>(b.apply<arith::AndIOp>(codes, one - 1), one));
  mantissa = b.select(b.less(codes, zero), b.sub(zero, mantissa), mantissa);
  mantissa = b.bitcast(mantissa, b.getI16Type());
  Value below =
      b.bitcast(b.sub(top, b.apply<arith::MaxUIOp>(size, one)), b.getI16Type());
  auto place = [&](Value own, int64_t up, Value distance, int64_t down) {
    own = b.apply<arith::ShLIOp>(own, up - bits);
    distance = b.apply<arith::ShRUIOp>(distance, down + bits);
    return arith::ShRSIOp::create(b, own,
                                  b.apply<arith::MinUIOp>(distance, 15));
  };
  return {place(mantissa, 14, b.apply<arith::AndIOp>(below, UINT8_MAX), 0),
          place(b.apply<arith::AndIOp>(mantissa, ~UINT8_MAX), 6, below, 8)};
}

std::pair<Value, Value> ShortCodes::decode(Value codes) {
  if (top)
    return shiftMantissas(codes);
  if (!planes.empty())
    return lookUpBytes(codes);
  auto [even, odd] = split(codes);
  if (!table)
    return {even, odd};
  // The permute ignores the odd code above each even one.
  return {PermuteOp::create(b, b.operands(), table,
                            b.bitcast(codes, b.getI16Type())),
          PermuteOp::create(b, b.operands(), table, odd)};
}
