//===- DeviceBuilder.cpp - One thread of any GPU --------------------------===//

#include "qfuse/CodeGen/GPU/DeviceBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

void DeviceBuilder::enterKernel(Block *entry) {
  enter(entry);
  thread =
      gpu::ThreadIdOp::create(*this, gpu::Dimension::x, getIndexAttr(threads));
  Value number = gpu::BlockIdOp::create(*this, gpu::Dimension::x);
  cluster = div(number, tile.clusterSize());
  rank = rem(number, tile.clusterSize());
  warp = div(thread, kWarpLanes);
  // Broadcasting the warp's number from lane 0 tells ptxas that it is uniform,
  // and so are the branches and addresses that depend on it.
  if (tile.usesMma())
    warp = rem(toIndex(gpu::ShuffleOp::create(*this, toWord(warp), 0,
                                              kWarpLanes, gpu::ShuffleMode::IDX)
                           .getShuffleResult()),
               tile.warps);
  lane = rem(thread, kWarpLanes);
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

Value DeviceBuilder::word(uint32_t bits) {
  return constant(getI32IntegerAttr(int32_t(bits)));
}

Value DeviceBuilder::toIndex(Value integer) {
  return createOrFold<arith::IndexCastOp>(getIndexType(), integer);
}

Value DeviceBuilder::toWord(Value index) {
  return createOrFold<arith::IndexCastOp>(getI32Type(), index);
}

Value DeviceBuilder::toAddress(Value index) {
  return createOrFold<arith::IndexCastOp>(getI64Type(), index);
}

Value DeviceBuilder::max(Value a, Value b) {
  return createOrFold<arith::MaxSIOp>(a, b);
}

Value DeviceBuilder::both(Value a, Value b) {
  return createOrFold<arith::AndIOp>(a, b);
}

Value DeviceBuilder::equal(Value a, Value b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, a, b);
}

Value DeviceBuilder::mask(Value bits, uint32_t mask) {
  return both(bits, word(mask));
}

Value DeviceBuilder::merge(Value bits, Value others) {
  return createOrFold<arith::OrIOp>(bits, others);
}

Value DeviceBuilder::shift(Value bits, int64_t distance) {
  Value places = like(bits, double(std::abs(distance)));
  return distance >= 0 ? createOrFold<arith::ShRUIOp>(bits, places)
                       : createOrFold<arith::ShLIOp>(bits, places);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Address DeviceBuilder::jump(Value base, Value count, Value stride) {
  return {add(base, mul(toAddress(count), stride))};
}

Address DeviceBuilder::jump(Value base, Value count, int64_t stride) {
  return jump(base, count, constant(getI64IntegerAttr(stride)));
}

Value DeviceBuilder::get(Type type, Address address, bool isConstant) {
  return LoadOp::create(*this, type, address.buffer, indexOf(address),
                        isConstant);
}

Values DeviceBuilder::getMany(int64_t count, Type element, Address address,
                              bool isConstant) {
  if (count == 1)
    return {get(element, address, isConstant)};
  Values elements;
  auto type = VectorType::get(std::min<int64_t>(count, 4), element);
  for (int64_t first = 0; first < count; first += 4) {
    Value vector = get(type, address + 4 * first, isConstant);
    for (int64_t position : llvm::seq(type.getNumElements()))
      elements.push_back(vector::ExtractOp::create(*this, vector, position));
  }
  return elements;
}

void DeviceBuilder::put(ArrayRef<Value> elements, Address address) {
  while (!elements.empty()) {
    size_t count = llvm::bit_floor(std::min<size_t>(elements.size(), 4));
    Value value = elements.front();
    if (count > 1)
      value = vector::FromElementsOp::create(
          *this, VectorType::get(int64_t(count), value.getType()),
          elements.take_front(count));
    StoreOp::create(*this, value, address.buffer, indexOf(address));
    elements = elements.drop_front(count);
    address = address + 4 * int64_t(count);
  }
}

Values DeviceBuilder::getFloats(int64_t count, FloatKind kind, Address address,
                                bool isConstant) {
  if (kind == FloatKind::F32)
    return getMany(count, getF32Type(), address, isConstant);
  if (bytesOf(kind) == 1) {
    assert(count == 2 && "a lane has the scales of two channels");
    Value pair = arith::ExtUIOp::create(*this, getI32Type(),
                                        get(getI16Type(), address, isConstant));
    return {widenScales(mask(pair, 0xff), kind),
            widenScales(shift(pair, 8), kind)};
  }
  if (count == 1)
    return {unpackPair(
        arith::ExtUIOp::create(*this, getI32Type(),
                               get(getI16Type(), address, isConstant)),
        kind)[0]};
  Values floats;
  for (Value bits : getMany(count / 2, getI32Type(), address, isConstant))
    llvm::append_range(floats, unpackPair(bits, kind));
  return floats;
}

void DeviceBuilder::putFloat(Value x, FloatKind kind, Address address) {
  if (kind != FloatKind::F32)
    x = arith::TruncIOp::create(*this, getI16Type(),
                                packPair(x, real(0), kind));
  put(x, address);
}

Value DeviceBuilder::pointTo(Type pointer, Address address) {
  return PointerOp::create(*this, pointer, address.buffer, indexOf(address));
}

Value DeviceBuilder::packPair(Value first, Value second, FloatKind kind,
                              bool isExact) {
  if (kind == FloatKind::F16)
    return PackHalvesOp::create(
        *this,
        vector::FromElementsOp::create(*this, VectorType::get(2, getF32Type()),
                                       ValueRange{first, second}),
        isExact);
  auto round = [&](Value x) {
    Value bits = bitcast(x, getI32Type());
    Value nearest = add(bits, add(word(0x7fff), mask(shift(bits, 16), 1)));
    Value isNan = arith::CmpFOp::create(*this, arith::CmpFPredicate::UNO, x, x);
    return select(isNan, word(0x7fff0000), mask(nearest, 0xffff0000));
  };
  Value low = shift(round(first), 16);
  return merge(low, round(second));
}

std::array<Value, 2> DeviceBuilder::unpackPair(Value bits, FloatKind kind) {
  if (kind == FloatKind::BF16)
    return {bitcast(shift(bits, -16), getF32Type()),
            bitcast(mask(bits, 0xffff0000), getF32Type())};
  Value floats = UnpackHalvesOp::create(*this, bits);
  return {vector::ExtractOp::create(*this, floats, 0),
          vector::ExtractOp::create(*this, floats, 1)};
}

Value DeviceBuilder::roundTo(Value x, FloatType half) {
  FloatKind kind = *getFloatKind(half);
  return unpackPair(packPair(x, real(0), kind), kind)[0];
}

//===----------------------------------------------------------------------===//
// The workgroup
//===----------------------------------------------------------------------===//

Address DeviceBuilder::takeShared(int64_t bytes, int64_t alignment) {
  sharedEnd = roundUp(sharedEnd, alignment);
  Address start = Address() + sharedEnd;
  sharedEnd += roundUp(bytes, kPieceBytes);
  sharedBytes = std::max(sharedBytes, sharedEnd);
  return start;
}

void DeviceBuilder::barrier() { gpu::BarrierOp::create(*this); }

void DeviceBuilder::spread(Value count, function_ref<void(Value)> body) {
  loop(thread, count, threads, body);
}

void DeviceBuilder::spread(int64_t count, function_ref<void(Value)> body) {
  if (count > threads)
    return spread(index(count), body);
  if (count == threads)
    return body(thread);
  when(less(thread, index(count)), [&] { body(thread); });
}

// Each round leaves at most a sixteenth of a group's values distinct.
Value DeviceBuilder::reduce(Value value, int64_t lanes,
                            function_ref<Value(Value, Value)> combine) {
  Scope scope(*this);
  int64_t size = value.getType().getIntOrFloatBitWidth() / 8;
  Address values = takeShared(lanes > 1 ? size * threads : 0);
  Address group = advance(values, div(thread, lanes), size * lanes);
  for (int64_t left = lanes; left > 1;) {
    int64_t count = std::min<int64_t>(left, 16);
    left /= count;
    put(value, advance(values, thread, size));
    barrier();
    Address first = advance(group, rem(thread, left), size);
    value = get(value.getType(), first);
    for (int64_t next : llvm::seq<int64_t>(1, count))
      value = combine(value, get(value.getType(), first + size * left * next));
    barrier();
  }
  return value;
}

Value DeviceBuilder::addUp(Value value, int64_t lanes) {
  return reduce(value, lanes, [&](Value x, Value y) { return plus(x, y); });
}

void DeviceBuilder::rotate(Address floats, Value size, int64_t block,
                           int64_t radix) {
  Sides butterfly = {.rotation = radix};
  for (int64_t stride = 1; stride < block; stride *= radix) {
    spread(div(size, radix), [&](Value task) {
      Value start = mul(div(task, stride), radix * stride);
      Address first = advance(floats, add(start, rem(task, stride)), 4);
      Values inputs;
      for (int64_t next : llvm::seq(radix))
        inputs.push_back(getFloat(first + 4 * next * stride));
      for (auto [next, output] : llvm::enumerate(mix(butterfly, inputs)))
        put(output, first + 4 * int64_t(next) * stride);
    });
    barrier();
  }
}

// A GPU's own sine is coarse, and many have no f64. An angle is a mantissa
// times 2^e, so its fraction of a turn is that mantissa times 64 bits of 2^e /
// 2 pi, in wrapping integers. That holds for angles up to 2^86.
std::pair<Value, Value> DeviceBuilder::cosAndSin(Value angle) {
  constexpr uint64_t kHigh = 0x28be60db9391054a, kLow = 0x7f09d5f47d4d3770;
  Type i64 = getI64Type();
  auto wide = [&](uint64_t value) {
    return constant(getI64IntegerAttr(int64_t(value)));
  };
  auto down = [&](Value bits, Value places) -> Value {
    return arith::ShRUIOp::create(*this, bits, places);
  };
  Value bits = bitcast(angle, getI32Type());
  Value mantissa = arith::ExtUIOp::create(
      *this, i64, merge(mask(bits, 0x7fffff), word(0x800000)));
  Value power =
      sub(arith::ExtUIOp::create(*this, i64, mask(shift(bits, 23), 0xff)),
          wide(150));
  Value up = min(max(power, wide(1)), wide(63));
  Value large = arith::ShLIOp::create(*this, wide(kHigh), up);
  large = merge(large, down(wide(kLow), sub(wide(64), up)));
  Value small =
      down(wide(kHigh), min(max(sub(wide(0), power), wide(0)), wide(63)));
  Value turn = mul(mantissa, select(less(wide(0), power), large, small));

  // The nearest quarter turn, and the angle from there.
  Value quarter = shift(add(turn, wide(uint64_t(1) << 61)), 62);
  Value rest = sub(turn, shift(quarter, -62));
  Value x = times(arith::SIToFPOp::create(*this, getF32Type(), rest),
                  real(std::ldexp(std::numbers::pi, -63)));
  Value size = bitcast(mask(bits, INT32_MAX), getF32Type());
  Value isSmall = isBelow(size, real(0.75));
  x = fma(size, real(0), select(isSmall, size, x));
  quarter = select(isSmall, word(0),
                   arith::TruncIOp::create(*this, getI32Type(), quarter));

  Value square = times(x, x);
  Value cos = polynomial(square, taylorTerms(0, 2, 6, true));
  Value sin = times(x, polynomial(square, taylorTerms(1, 2, 5, true)));
  Value isEven = isZero(mask(quarter, 1));
  auto negateBy = [&](Value y, Value sign) {
    Value own = bitcast(y, getI32Type());
    return bitcast(arith::XOrIOp::create(*this, own, mask(sign, 1U << 31)),
                   getF32Type());
  };
  Value first = select(isEven, cos, sin), second = select(isEven, sin, cos);
  return {negateBy(first, shift(add(quarter, word(1)), -30)),
          negateBy(second,
                   arith::XOrIOp::create(*this, shift(quarter, -30), bits))};
}
