//===- MixersToLinalg.cpp - The reference of the ops that mix -------------===//
//
// It has no memory, so it sees just the tokens of one chunk and one sequence.
// A batch is then the `tensor<?xi8>` that says which of them are not padding,
// behind a cast.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Conversion/ForwardToLinalg.h"

using namespace mlir;
using namespace qfuse;

static LogicalResult lowerAttention(AttentionOp op, PatternRewriter &rewriter) {
  auto write = op.getCache().getDefiningOp<WriteCacheOp>();
  if (!write || write.getType().getBits() == 8)
    return rewriter.notifyMatchFailure(op, "expected keys of floats, in sight");
  Value keys = write.getKeys(),
        values = write.getValues() ? write.getValues() : keys, visible;
  if (op.getBatch())
    visible = UnrealizedConversionCastOp::create(
                  rewriter, op.getLoc(),
                  RankedTensorType::get(op.getType().getDimSize(0),
                                        rewriter.getI8Type()),
                  op.getBatch())
                  .getResult(0);
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term d = n[write.getType().getSize()];
    Term head = n / n[write.getType().getValueSize()], query = head * d;
    Term key = head / n[widthOf(op.getQueries()) / widthOf(keys)] * d;
    Term page = n[runtime::kPageTokens], one = n[1];
    Term sequences = op.getSequences() ? Term{m.b, op.getSequences()} : one;
    Term share = (m.rowsOf(op.getQueries()) + sequences - one) / sequences,
         sequence = m / share;
    Term pages = (m.rowsOf(keys) + page - one) / page / sequences,
         first = sequence * pages * page;
    auto bias = [&](Term j) {
      if (!op.getBias())
        return m(0);
      Term owner = op.getBiasPerSequence() ? sequence : n[0];
      return ((op.getBiasPerQuery() ? owner * share + m % share : owner) *
                  pages +
              j / page)
          .in(op.getBias(),
              (head * page + j % page) % n[widthOf(op.getBias())]);
    };
    auto cached = [&](Term x) {
      if (write.getType().getBits() == 32)
        return x;
      Value half = arith::TruncFOp::create(m.b, m.b.getF16Type(), x.value);
      return m.make<arith::ExtFOp>(m.b.getF32Type(), half);
    };
    auto score = [&](Term j) {
      Term dot = d.sum([&](Term i) {
        return m.in(op.getQueries(), query + i) *
               cached((first + j).in(keys, key + i));
      });
      Term seen = (m - j < n[write.getType().getGroup().window])
                      .choose(visible ? j.in(visible) : n[1], n[0]);
      return (n[0] < seen)
                 .choose(op.getScale()
                             ? dot * m(op.getScaleAttr().getValueAsDouble())
                             : dot / d.toFloat().sqrt(),
                         m(-INFINITY)) +
             bias(j);
    };
    Term ahead = op.getAhead() ? m.in(op.getAhead()) : n[0];
    Term slots = visible ? (m + ahead + n[1]).min(m.rowsOf(keys))
                         : (pages * page).min(m.rowsOf(keys) - first);
    Term sink = op.getSinks() ? head.in(op.getSinks()) : m(-INFINITY);
    Term top =
        slots.fold(sink.max(m(std::numeric_limits<float>::lowest())),
                   [&](Term most, Term j) { return most.max(score(j)); });
    auto weight = [&](Term j) { return (score(j) - top).exp(); };
    return slots.sum([&](Term j) {
      return weight(j) *
             cached((first + j).in(
                 values, key + n % n[write.getType().getValueSize()]));
    }) / (slots.sum(weight) + (sink - top).exp()).max(m(1));
  });
}

template <typename Op>
static LogicalResult dropUnused(Op op, PatternRewriter &rewriter) {
  if (!op->use_empty())
    return rewriter.notifyMatchFailure(op, "still read");
  rewriter.eraseOp(op);
  return success();
}

static LogicalResult lowerConvolve(ConvolveOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term taps = n[widthOf(op.getTaps())];
    return taps.sum([&](Term j) {
      Term token = m - taps + n[1] + j;
      return (token < n[0])
          .choose(m(0),
                  n.in(op.getTaps(), j) * token.max(n[0]).in(op.getInput(), n));
    });
  });
}

// S is a sum of one term for each token, so column n of the result needs only
// their "changes": rate * (value - S k).
static LogicalResult lowerDeltaRule(DeltaRuleOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    int64_t heads = widthOf(op.getRates());
    Term d = n[op.getKeySizeAttr().getInt()], head = n / n[widthOf(op) / heads];
    Term first = head * (n[widthOf(op.getKeys())] / d) / n[heads] * d;
    auto dot = [&](Value left, Term i, Value right, Term j) {
      return d.sum([&](Term k) {
        return i.in(left, first + k) * j.in(right, first + k);
      });
    };
    auto length = [&](Value rows, Term i) {
      return (dot(rows, i, rows, i) + m(DeltaRuleOp::kEpsilon)).sqrt();
    };
    // S, after `count` tokens, times row i of `rows` at unit length.
    auto apply = [&](Term changes, Term count, Value rows, Term i) {
      return count.fold(m(0), [&](Term total, Term j) {
        return total * j.in(op.getDecays(), head) +
               j.in(changes.value) * dot(op.getKeys(), j, rows, i) /
                   length(op.getKeys(), j);
      }) / length(rows, i);
    };
    Term count = m + n[1];
    Term empty = m.make<tensor::EmptyOp>(ArrayRef<OpFoldResult>{count.value},
                                         m.b.getF32Type());
    Term changes = count.fold(empty, [&](Term known, Term j) {
      Term recalled =
          j.in(op.getDecays(), head) * apply(known, j, op.getKeys(), j);
      Term change =
          j.in(op.getRates(), head) * (j.in(op.getValues(), n) - recalled);
      return m.make<tensor::InsertOp>(change.value, known.value, j.value);
    });
    return apply(changes, count, op.getQueries(), m) / d.toFloat().sqrt();
  });
}

static LogicalResult lowerSoftmax(SoftmaxOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    return m(1) / n[widthOf(op.getInput())].sum([&](Term j) {
      return (m.in(op.getInput(), j) - m.in(op.getInput(), n)).exp();
    });
  });
}

// Place n has the column that just n others come before.
static LogicalResult lowerTopK(TopKOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term columns = n[widthOf(op.getScores())];
    auto findPlace = [&](Term i) {
      return columns.fold(n[0], [&](Term place, Term j) {
        Term own = m.in(op.getScores(), i), other = m.in(op.getScores(), j);
        Term tie = (j < i).choose(n[1], n[0]);
        return place +
               (own < other).choose(n[1], (other < own).choose(n[0], tie));
      });
    };
    return columns
        .fold(n[0],
              [&](Term found, Term i) {
                Term place = findPlace(i);
                return (place.min(n) < place.max(n)).choose(found, i);
              })
        .toInteger();
  });
}

static LogicalResult lowerPick(PickOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    auto score = [&](Term j) {
      return m.in(op.getScores(), m.in(op.getColumns(), j));
    };
    Term total = op.getNormalize() ? n[widthOf(op.getColumns())].sum(score) +
                                         m(PickOp::kEpsilon)
                                   : m(1);
    return m(op.getScaleAttr().getValueAsDouble()) * score(n) / total;
  });
}

static LogicalResult lowerMix(MixOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    return n[widthOf(op.getWeights())].sum([&](Term j) {
      return m.in(op.getWeights(), j) *
             m.in(op.getPieces(), j * n[widthOf(op.getResult())] + n);
    });
  });
}

// Each element comes from a `qfuse.matmul` of its own, with each stack.
static LogicalResult lowerGroupedMatmul(GroupedMatmulOp op,
                                        PatternRewriter &rewriter) {
  SmallVector<ParamOp> stacks;
  for (Value stack : op.getStacks()) {
    auto weight = stack.getDefiningOp<WeightOp>();
    if (!weight)
      return rewriter.notifyMatchFailure(op, "its weights are out of sight");
    stacks.push_back(SymbolTable::lookupNearestSymbolFrom<ParamOp>(
        op, weight.getParamAttr()));
  }
  return tabulate(op, rewriter, [&](Term m, Term n) {
    ImplicitLocOpBuilder &b = m.b;
    Value result = m(0).value;
    for (ParamOp stack : stacks) {
      int64_t width = stack.getType().getDimSize(0),
              k = stack.getType().getDimSize(1);
      std::vector<int32_t> members(op.countExperts(), -1);
      NameTemplate names = stack.getNames();
      for (auto [member, number] : llvm::enumerate(names.numbers))
        members[number] = int32_t(member);
      Term member =
          m.in(op.getExperts(), n / n[width])
              .in(arith::ConstantOp::create(b, b.getI32TensorAttr(members)));
      Value own = member.max(n[0]).value, bias;
      Term first = n / n[width] * n[k] % n[widthOf(op.getInput())];
      OpFoldResult one = b.getIndexAttr(1);
      Value row = tensor::ExtractSliceOp::create(
          b, op.getInput(), ArrayRef<OpFoldResult>{m.value, first.value},
          ArrayRef<OpFoldResult>{one, b.getIndexAttr(k)}, ArrayRef{one, one});
      if (stack.getBias())
        bias = BiasOp::create(b, RankedTensorType::get(width, b.getF32Type()),
                              stack.getSymName(), own);
      Value weight =
          WeightOp::create(b, stack.getType(), stack.getSymName(), own);
      Value product =
          MatmulOp::create(b, RankedTensorType::get({1, width}, b.getF32Type()),
                           row, weight, bias);
      result = (member < n[0])
                   .choose({b, result}, n[0].in(product, n % n[width]))
                   .value;
    }
    return Term{b, result};
  });
}

void qfuse::populateMixersToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerAttention)
      .add(lowerConvolve)
      .add(lowerDeltaRule)
      .add(lowerSoftmax);
  patterns.add(lowerTopK).add(lowerPick).add(lowerMix).add(lowerGroupedMatmul);
  patterns.add(dropUnused<WriteCacheOp>).add(dropUnused<OpenOp>);
}
