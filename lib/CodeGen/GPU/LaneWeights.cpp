//===- LaneWeights.cpp - From words to floats and bytes -------------------===//

#include "qfuse/CodeGen/GPU/LaneWeights.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static constexpr int64_t kF32MantissaBits = 23;

/// By integers, since a GPU may flush a subnormal f32 to zero.
static Value decodeFloat(DeviceBuilder &b, const Table &table, Value code) {
  int64_t one = 1 << table.mantissaBits, top = one << table.exponentBits;
  Value size = b.mask(code, top - 1);
  auto first = std::bit_cast<uint32_t>(float(table.valueOf(1) * double(one)));
  Value normal = b.add(
      b.shift(b.sub(size, b.word(one)), table.mantissaBits - kF32MantissaBits),
      b.word(first));
  Value tiny = b.times(arith::SIToFPOp::create(b, b.getF32Type(), size),
                       b.real(table.valueOf(1)));
  Value x = b.select(b.less(size, b.word(one)), tiny,
                     b.bitcast(normal, b.getF32Type()));
  return b.select(b.less(code, b.word(top)), x, arith::NegFOp::create(b, x));
}

Address LaneWeights::buildTable(DeviceBuilder &b, const GpuPlan &plan) {
  const Table &table = plan.layout.scheme.table;
  if (table.bits() == 0)
    return {};
  int64_t count = 1 << table.bits();
  Address values = b.takeShared(4 * count);
  b.spread(count, [&](Value code) {
    Value x =
        table.isList() ? b.real(0) : decodeFloat(b, table, b.toWord(code));
    for (uint32_t own = 0; table.isList() && own < count; ++own)
      x = b.select(b.equal(code, b.index(own)), b.real(table.valueOf(own)), x);
    b.put(x, b.advance(values, code, 4));
  });
  return values;
}

Values LaneWeights::loadWords(DeviceBuilder &b, const GpuPlan &plan,
                              Address stepGroup, Value lane) {
  Values words;
  for (FragmentLayout::Load load : plan.fragments.loads)
    words.append(
        b.getMany(load.count, b.getI32Type(),
                  b.advance(stepGroup + load.offset, lane, 4 * load.count),
                  /*isConstant=*/bool(stepGroup.buffer)));
  return words;
}

Address LaneWeights::locateFactors(DeviceBuilder &b, const GpuPlan &plan,
                                   Address strip, Value stepGroup, Value lane,
                                   int64_t block) {
  const FragmentLayout &fragments = plan.fragments;
  Value number =
      b.add(b.mul(stepGroup, plan.blocksPerStepGroup()), b.index(block));
  Address group =
      b.advance(strip + fragments.factorsOffset,
                b.div(number, fragments.paddedGroup / plan.layout.block),
                fragments.factorsBytes);
  const Scheme &scheme = plan.layout.scheme;
  return b.advance(group, b.div(lane, kChannelLanes),
                   scheme.levels ? 2 : 2 * bytesOf(scheme.floats));
}

Values LaneWeights::multiplyLevels(DeviceBuilder &b, const GpuPlan &plan,
                                   Address strip, Value stepGroup, Value lane,
                                   int64_t block) {
  const WeightLayout &layout = plan.layout;
  const Scheme &scheme = layout.scheme;
  int64_t bits = scheme.levels.bits;
  Address inner = locateFactors(b, plan, strip, stepGroup, lane, block);
  Address outer = b.advance(
      b.advance(strip + layout.headBytes(),
                b.div(stepGroup, scheme.levels.span / kFragmentStepGroupSize),
                layout.outerBytes()),
      b.div(lane, kChannelLanes), 2 * bytesOf(scheme.floats));
  Values factors;
  for (int64_t which : llvm::seq(scheme.factorsPerGroup())) {
    Values floats =
        b.getFloats(2, scheme.floats, outer + which * layout.floatsBytes(),
                    /*isConstant=*/true);
    Value pair = arith::ExtUIOp::create(
        b, b.getI32Type(),
        b.get(b.getI16Type(), inner + which * bits / 8 * layout.strip,
              /*isConstant=*/true));
    for (int64_t channel : {0, 1}) {
      Value own =
          bits == 4 ? b.mask(b.shift(pair, 8 * channel + 4 * which), 0xf)
                    : arith::ShRSIOp::create(b, b.shift(pair, 8 * channel - 24),
                                             b.word(24));
      own = arith::SIToFPOp::create(b, b.getF32Type(), own);
      factors.push_back(b.times(own, floats[channel]));
    }
  }
  return factors;
}

LaneWeights::LaneWeights(DeviceBuilder &b, const GpuPlan &plan, Address table,
                         Address strip, Value stepGroup, Value lane)
    : b(b), plan(plan), table(table),
      words(loadWords(b, plan,
                      b.advance(strip + plan.fragments.stepGroupsOffset,
                                stepGroup, plan.fragments.stepGroupBytes()),
                      lane)) {
  const WeightLayout &layout = plan.layout;
  for (int64_t block : llvm::seq(plan.blocksPerStepGroup())) {
    if (layout.scheme.levels) {
      factors.push_back(multiplyLevels(b, plan, strip, stepGroup, lane, block));
      continue;
    }
    places.push_back(locateFactors(b, plan, strip, stepGroup, lane, block));
    Values &own = factors.emplace_back();
    for (int64_t at = 0; layout.scheme.table.kind != Table::Codebook &&
                         at < plan.fragments.factorsBytes;
         at += layout.floatsBytes())
      own.append(b.getFloats(2, layout.scheme.floats, places.back() + at,
                             /*isConstant=*/true));
  }
}

Value LaneWeights::getScale(int64_t block, int64_t channel) {
  return factors[block].empty() ? b.real(1) : factors[block][channel];
}

Value LaneWeights::getCentre(int64_t block, int64_t channel) {
  const Scheme &scheme = plan.layout.scheme;
  return scheme.offset == OffsetKind::Zero
             ? factors[block][2 + channel]
             : b.real(double(scheme.symmetricZero()));
}

Value LaneWeights::getOffset(int64_t block, int64_t channel) {
  return b.fma(getCentre(block, channel), getScale(block, channel),
               factors[block][2 + channel]);
}

/// The code, from bit `lowest` up.
Value LaneWeights::gatherCode(int64_t pair, int64_t half, int64_t lowest) {
  Value code = b.word(0);
  for (auto [word, shift, width] : plan.fragments.fields(pair)) {
    code = b.merge(b.mask(b.shift(words[word], 16 * half + shift - lowest),
                          ((1U << width) - 1) << lowest),
                   code);
    lowest += width;
  }
  return code;
}

Value LaneWeights::getValue(int64_t place, int64_t channel) {
  const Scheme &scheme = plan.layout.scheme;
  int64_t pair = place / 2 * 2 + channel, half = place % 2,
          block = place / placesPerBlock();
  FragmentLayout::Field field = plan.fragments.fields(pair).front();
  if (scheme.isDense())
    return scheme.floats == FloatKind::F32
               ? b.bitcast(gatherCode(pair, half, 0), b.getF32Type())
               : b.unpackPair(words[field.word], scheme.floats)[half];
  if (scheme.table.kind == Table::Codebook)
    return b.getFloats(
        1, scheme.floats,
        b.advance(places[block] + channel * bytesOf(scheme.floats),
                  b.toIndex(gatherCode(pair, half, 0)),
                  plan.layout.floatsBytes()),
        /*isConstant=*/true)[0];
  auto centre = [&](Value x, Value subtrahend) -> Value {
    return arith::SubFOp::create(b, x, subtrahend,
                                 arith::FastMathFlags::contract);
  };
  if (!scheme.table.isInteger()) {
    Value x = b.getFloat(
        {nullptr, b.toIndex(gatherCode(pair, half, 2)), table.bytes});
    return scheme.offset == OffsetKind::Zero
               ? centre(x, getCentre(block, channel))
               : x;
  }
  // In the float whose bit `lowest` is worth 1, or-ing the code in adds it. So
  // most codes need neither a shift nor a conversion.
  float power = std::ldexp(1.0F, int(kF32MantissaBits - field.shift));
  Value bits = b.merge(gatherCode(pair, half, field.shift),
                       b.word(std::bit_cast<uint32_t>(power)));
  return centre(
      b.bitcast(bits, b.getF32Type()),
      b.createOrFold<arith::AddFOp>(getCentre(block, channel), b.real(power)));
}

Value LaneWeights::getBytes(int64_t step, int64_t channel) {
  int64_t pair = kPairsPerStep * step + channel, lowest = 0;
  Value bytes = b.word(0);
  auto insert = [&](FragmentLayout::Field field, int64_t bit, uint32_t copies) {
    bytes = b.merge(b.mask(b.shift(words[field.word], field.shift - bit),
                           (((1U << field.width) - 1) << bit) * copies),
                    bytes);
  };
  for (auto [first, second] : llvm::zip(plan.fragments.fields(pair),
                                        plan.fragments.fields(pair + 2))) {
    if (first.word == second.word && first.shift + 8 == second.shift) {
      insert(first, lowest, 0x01010101);
    } else {
      insert(first, lowest, 0x00010001);
      insert(second, lowest + 8, 0x00010001);
    }
    lowest += first.width;
  }
  return b.createOrFold<arith::XOrIOp>(bytes,
                                       b.word(getByteCentre() * 0x01010101));
}
