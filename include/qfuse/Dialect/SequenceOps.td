//===- SequenceOps.td - Ops that mix tokens -------------------------------===//
//
// Each op has a memory of its own in every context, through which it sees the
// tokens of earlier chunks.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_SEQUENCEOPS_TD
#define QFUSE_DIALECT_SEQUENCEOPS_TD

include "qfuse/Dialect/ForwardOps.td"

def QFuse_AttentionOp
    : QFuse_Op<"attention", [AllTypesMatch<["queries", "result"]>,
                             AllTypesMatch<["keys", "values"]>]> {
  let summary = "Attention over this op's own cache";
  let description = [{
    Rounds the keys and values to f16, and appends them to those of earlier
    chunks. With heads of d = `head_size`, of which equally many consecutive
    query heads share each head of keys, the token in slot i gets

        result[i] = sum over j of softmax(q[i] . k[j] / sqrt(d)) * v[j]

    over the `visible` slots j with i - `window` < j <= i, or zeros if there
    are none. Without `visible`, every row sees all rows and nothing is kept.

    (C1) Keys are whole heads, and queries a whole number of times as wide.
    (C2) A `window` comes with `visible`.
    (C3) d is at most 1024, and a head of keys has at most 32768 / d queries.
  }];
  let arguments = (ins QFuse_Rows:$queries, QFuse_Rows:$keys, QFuse_Rows:$values,
                       Optional<1DTensorOf<[I8]>>:$visible,
                       QFuse_Count:$head_size,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$window);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type($queries) `,` type($keys) (`,` type($visible)^)?
  }];
  let hasVerifier = 1;
}

def QFuse_ConvolveOp : QFuse_Op<"convolve", [AllTypesMatch<["input", "result"]>]> {
  let summary = "A causal convolution of each column by itself";
  let description = [{
    With t taps for each column, and zeros before the first token:

        result[m, n] = sum over j of taps[n, j] * input[m - t + 1 + j, n]

    (C1) `taps` has a row for each column, of at most 16 taps.
  }];
  let arguments = (ins QFuse_Rows:$input, 2DTensorOf<[F32]>:$taps);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($taps)";
  let hasVerifier = 1;
}

def QFuse_DeltaRuleOp
    : QFuse_Op<"delta_rule", [AllTypesMatch<["queries", "keys"]>,
                              AllTypesMatch<["values", "result"]>,
                              AllTypesMatch<["decays", "rates"]>]> {
  let summary = "The recurrence of a gated delta net";
  let description = [{
    Each head of values has a decay and a rate for each token, and a matrix S,
    which starts as zeros. Equally many consecutive heads share a head of
    queries and keys, of d = `key_size`. Token by token:

        k = key / sqrt(sum(key^2) + 1e-6), and q likewise
        S = decay * S
        S = S + rate * (value - S k) k^T
        result = S q / sqrt(d)

    (C1) Keys and values are whole heads, in groups of equal size.
  }];
  let arguments = (ins QFuse_Rows:$queries, QFuse_Rows:$keys, QFuse_Rows:$values,
                       QFuse_Rows:$decays, QFuse_Rows:$rates,
                       QFuse_Count:$key_size);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type($keys) `,` type($values) `,` type($rates)
  }];
  let extraClassDeclaration = [{
    static constexpr double kEpsilon = 1e-6;
  }];
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_SEQUENCEOPS_TD
