//===- WeightFragments.cpp - From words to operands -----------------------===//
//
// A code becomes a float without a conversion. In a 16-bit float of 2^e, where
// the mantissa's bit `place` is worth 1, or-ing the code in at that bit gives
// exactly 2^e + code. One subtraction then removes 2^e and the centre together.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/NVVM/WeightFragments.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/GPU/LaneWeights.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static constexpr uint32_t kBothHalves = 0x00010001;

Values WeightFragments::loadFactors(MmaBuilder &m, Address strip,
                                    Value stepGroup) {
  DeviceBuilder &b = m.b;
  const WeightLayout &layout = m.plan.layout;
  Values factors;
  for (int64_t block : llvm::seq(m.plan.blocksPerStepGroup())) {
    if (layout.scheme.levels) {
      factors.append(LaneWeights::multiplyLevels(b, m.plan, strip, stepGroup,
                                                 b.lane, block));
      continue;
    }
    Address own =
        LaneWeights::locateFactors(b, m.plan, strip, stepGroup, b.lane, block);
    if (layout.scheme.table.kind == Table::Codebook) {
      factors.push_back(b.indexOf(own));
      continue;
    }
    if (bytesOf(layout.scheme.floats) == 1) {
      factors.append(
          b.getFloats(2, layout.scheme.floats, own, /*isConstant=*/true));
      continue;
    }
    for (int64_t at = 0; at < m.plan.fragments.factorsBytes;
         at += layout.floatsBytes())
      factors.append(b.getMany(bytesOf(layout.scheme.floats) / 2,
                               b.getI32Type(), own + at, /*isConstant=*/true));
  }
  return factors;
}

Value WeightFragments::getFactor(int64_t block, int64_t which,
                                 int64_t channel) {
  int64_t first = block * std::ssize(factors) / plan.blocksPerStepGroup();
  FloatKind kind = plan.layout.scheme.floats;
  if (plan.layout.scheme.levels || bytesOf(kind) == 1)
    return factors[first + 2 * which + channel];
  if (kind == FloatKind::F32)
    return b.bitcast(factors[first + 2 * which + channel], b.getF32Type());
  return b.unpackPair(factors[first + which], kind)[channel];
}

Value WeightFragments::scale(int64_t block, int64_t channel) {
  const Scheme &scheme = plan.layout.scheme;
  if (scheme.isDense() || scheme.table.kind == Table::Codebook)
    return b.real(1);
  return b.createOrFold<arith::MulFOp>(getFactor(block, 0, channel),
                                       b.real(m.tableUnit));
}

Value WeightFragments::offset(int64_t block, int64_t channel) {
  Value centre =
      b.splat(b.getF32Type(), double(plan.layout.scheme.symmetricZero()));
  Value shift = arith::MulFOp::create(b, centre, scale(block, channel));
  return arith::AddFOp::create(b, shift, getFactor(block, 1, channel));
}

/// A pair of the centre plus `added`.
Value WeightFragments::getCentre(int64_t block, int64_t channel, float added) {
  const Scheme &scheme = plan.layout.scheme;
  if (scheme.offset != OffsetKind::Zero)
    return m.pairOf(float(scheme.symmetricZero()) + added);
  Type narrow = m.typeOf(plan.operands);
  Value sum = arith::AddFOp::create(b, getFactor(block, 1, channel),
                                    b.splat(b.getF32Type(), added));
  return m.asPair(vector::BroadcastOp::create(
      b, b.vectorOf(4, narrow), arith::TruncFOp::create(b, narrow, sum)));
}

/// Ors a field into a pair of floats, from bit `place` of each up.
Value WeightFragments::insertField(FragmentLayout::Field field, int64_t place,
                                   Value floats) {
  Value bits = words[field.word];
  int64_t distance = field.shift - place;
  bits = distance >= 0 ? b.createOrFold<arith::ShRUIOp>(bits, b.word(distance))
                       : b.createOrFold<arith::ShLIOp>(bits, b.word(-distance));
  return m.maskAndOr(bits, (((1 << field.width) - 1) << place) * kBothHalves,
                     floats);
}

int64_t WeightFragments::blockOf(int64_t pair) const {
  return pair / kPairsPerStep * kMmaDepth / plan.layout.block;
}

Value WeightFragments::centredCodes(int64_t pair) {
  SmallVector<FragmentLayout::Field, 3> fields = plan.fragments.fields(pair);
  int64_t mantissa = mantissaBitsOf(plan.operands),
          bits = plan.layout.scheme.bits;
  int64_t block = blockOf(pair);
  auto power = [&](int64_t place) {
    return std::ldexp(1.0F, int(mantissa - place));
  };

  // bf16 holds every 8-bit code, but not 2^e plus such a code. So each nibble
  // takes a float of its own, and the high one counts in sixteens.
  if (bits > mantissa) {
    auto [word, shift, width] = fields.front();
    Value low = insertField({word, shift, 4}, 0, m.pairOf(power(0)));
    Value high = insertField({word, shift + 4, 4}, 0, m.pairOf(power(-4)));
    Value code = m.applyToPairs<arith::AddFOp>(
        m.applyToPairs<arith::SubFOp>(high, m.pairOf(power(-4) + power(0))),
        low);
    return m.applyToPairs<arith::SubFOp>(code, getCentre(block, pair % 2, 0));
  }

  // A code that is within the mantissa already needs no shift of its own.
  int64_t place = fields.front().shift % 8;
  if (place + bits > mantissa)
    place = 0;
  float added = power(place);
  Value floats = m.pairOf(added);
  for (FragmentLayout::Field field : fields) {
    floats = insertField(field, place, floats);
    place += field.width;
  }
  return m.applyToPairs<arith::SubFOp>(floats,
                                       getCentre(block, pair % 2, added));
}

Value WeightFragments::smallFloats(int64_t pair) {
  const Table &table = plan.layout.scheme.table;
  SmallVector<FragmentLayout::Field, 3> fields = plan.fragments.fields(pair);
  Value floats = b.word(0);
  if (table.hasSign) {
    FragmentLayout::Field &top = fields.back();
    floats = insertField({top.word, top.shift + --top.width, 1}, 15, floats);
  }
  int64_t place = mantissaBitsOf(plan.operands) - table.mantissaBits;
  for (FragmentLayout::Field field : fields) {
    if (field.width > 0)
      floats = insertField(field, place, floats);
    place += field.width;
  }
  return m.applyToPairs<arith::MulFOp>(
      floats, m.pairOf(float(table.carrierUnit(plan.operands))));
}

/// The pair's two values in f32, from the warp's lanes or from a codebook.
Value WeightFragments::lookUp(int64_t pair) {
  Value codes = b.word(0);
  int64_t place = 0;
  for (FragmentLayout::Field field : plan.fragments.fields(pair))
    codes =
        insertField(field, std::exchange(place, place + field.width), codes);
  Values values = {arith::AndIOp::create(b, codes, b.word(UINT16_MAX)),
                   arith::ShRUIOp::create(b, codes, b.word(16))};
  for (Value &value : values) {
    if (m.tableEntry) {
      value = m.shuffle(m.tableEntry, value);
      continue;
    }
    Address entry =
        b.advance({strip.buffer, factors[blockOf(pair)],
                   pair % 2 * bytesOf(plan.layout.scheme.floats)},
                  arith::IndexCastUIOp::create(b, b.getIndexType(), value),
                  plan.layout.floatsBytes());
    value =
        b.getFloats(1, plan.layout.scheme.floats, entry, /*isConstant=*/true)
            .front();
  }
  return vector::FromElementsOp::create(b, VectorType::get(2, b.getF32Type()),
                                        values);
}

/// A shuffle ignores all but five bits of its lane, and the table repeats in
/// those. So a code needs no mask, and two more instructions sort the terms.
Values WeightFragments::lookUpTerms(int64_t pair) {
  FragmentLayout::Field field = plan.fragments.fields(pair).front();
  auto find = [&](int64_t half) {
    Value code = b.shift(words[field.word], field.shift + 16 * half);
    return m.asFloats(m.shuffle(m.tableEntry, code), FloatKind::F16);
  };
  Value first = find(0), second = find(1);
  return llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t term) {
    return m.asPair(
        vector::ShuffleOp::create(b, first, second, ArrayRef{term, term + 2}));
  });
}

/// Each term is the upper 16 bits of what the earlier ones leave.
Values WeightFragments::splitIntoTerms(Value floats, int64_t count) {
  Values terms;
  for (; count > 0; --count) {
    Value halves = b.bitcast(floats, b.getI16Type());
    terms.push_back(m.asPair(
        vector::ShuffleOp::create(b, halves, halves, ArrayRef<int64_t>{1, 3})));
    if (count > 1)
      floats = arith::SubFOp::create(
          b, floats,
          arith::ExtFOp::create(b, floats.getType(),
                                m.asFloats(terms.back(), FloatKind::BF16)));
  }
  return terms;
}

Values WeightFragments::denseTerms(int64_t pair) {
  FloatKind stored = plan.layout.scheme.floats;
  SmallVector<FragmentLayout::Field, 3> fields = plan.fragments.fields(pair);
  Value first = words[fields.front().word];
  if (stored == plan.operands)
    return {first};

  auto wide = VectorType::get(2, b.getF32Type());
  Value rest;
  if (stored == FloatKind::F16)
    rest = arith::ExtFOp::create(b, wide, m.asFloats(first, stored));
  else
    rest = b.bitcast(
        vector::InterleaveOp::create(
            b, b.bitcast(m.asFloats(first, FloatKind::BF16), b.getI16Type()),
            b.bitcast(m.asFloats(words[fields.back().word], FloatKind::BF16),
                      b.getI16Type())),
        b.getF32Type());
  return splitIntoTerms(rest, stored == FloatKind::F16 ? 2 : 3);
}

Values WeightFragments::getTerms(int64_t pair) {
  const Scheme &scheme = plan.layout.scheme;
  if (scheme.isDense())
    return denseTerms(pair);
  if (scheme.table.isInteger())
    return {centredCodes(pair)};
  if (scheme.table.kind == Table::Floats)
    return {smallFloats(pair)};
  if (scheme.table.kind == Table::Bytes) // Any 16-bit float holds these.
    return {m.asPair(arith::TruncFOp::create(
        b, VectorType::get(2, m.typeOf(plan.operands)), lookUp(pair)))};
  return plan.splitsTable() ? lookUpTerms(pair)
                            : splitIntoTerms(lookUp(pair), 3);
}

ArrayRef<MmaBuilder::Quad> WeightFragments::operands(int64_t step) {
  SmallVector<Quad, 1> &quads = built[step];
  if (!quads.empty())
    return quads;
  for (int64_t position : llvm::seq(kPairsPerStep)) {
    Values terms = getTerms(step * kPairsPerStep + position);
    quads.resize(terms.size());
    for (auto [quad, term] : llvm::zip(quads, terms))
      quad[position] = term;
  }
  return quads;
}
