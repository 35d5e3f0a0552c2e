//===- SequenceOps.td - Ops that mix tokens -------------------------------===//
//
// These ops see the tokens of earlier chunks through a handle to a state. Each
// segment of the batch sees only its own sequence.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_SEQUENCEOPS_TD
#define QFUSE_DIALECT_SEQUENCEOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "qfuse/Dialect/ForwardOps.td"

def QFuse_TakeRowsOp
    : QFuse_Op<"take_rows", [Pure, AllTypesMatch<["input", "result"]>,
                             QFuse_Splits<"Rows">]> {
  let summary = "The `count` rows for which the batch wants logits";
  let description = [{
    They are the last row of a segment, or all its rows, or none.
  }];
  let arguments = (ins QFuse_Rows:$input, Index:$count, QFuse_BatchType:$batch);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "$count `of` $input `for` $batch attr-dict `:` type($input)";
}

def QFuse_WriteCacheOp
    : QFuse_Op<"write_cache", [OptionalTypesMatchWith<"values are like keys", "keys",
                                                      "values", "$_self">,
                               AttrSizedOperandSegments, QFuse_Splits<"Rows">]> {
  let summary = "Append keys and values to a cache";
  let description = [{
    Rounds them to the cache's type, and puts each row's after those of its
    sequence's earlier tokens. Without a `cache` to append to, it makes a local one.

        %new = qfuse.write_cache %k, %v to %old for %batch : ...

    (C1) A row is the result's heads. There are `values` unless it is latent.
    (C2) The result is local, or else of the type of `cache`, which comes with a
         `batch` and has no other user.
  }];
  let arguments = (ins QFuse_Rows:$keys, Optional<QFuse_Rows>:$values,
                       Optional<QFuse_CacheType>:$cache,
                       Optional<QFuse_BatchType>:$batch);
  let results = (outs QFuse_CacheType:$result);
  let assemblyFormat = [{
    $keys (`,` $values^)? (`to` $cache^)? (`for` $batch^)? attr-dict `:` type($keys)
    (`,` qualified(type($cache))^)? `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def QFuse_AttentionOp
    : QFuse_Op<"attention", [Pure, AttrSizedOperandSegments, InferTypeOpAdaptor,
                             QFuse_Splits<"Own">]> {
  let summary = "Attention over a cache";
  let description = [{
    With the cache's heads of size d, of which equally many consecutive query
    heads share each head of keys, the token in slot i gets

        result[i] = sum over j of softmax(scale * q[i] . k[j]) * v[j]

    over the slots j <= i in the cache's window that are not padding, or zeros
    if there are none. In a local cache, every row sees all rows. `scale` is
    1 / sqrt(d) by default.

    A head's sink is one more score in its softmax, whose value is zeros.

    A row also sees as many of the next rows of its segment as `ahead` says. The
    last row that it sees must not come after the next row's last.

    With a local cache, each of the `sequences` has an equal share of the rows
    and of the cache's pages of 64 tokens, and sees just its own. `bias` is
    added to the scores. It has a row for each page that a sequence sees: for
    each query in turn if `bias_per_query`, and all that for each sequence in
    turn if `bias_per_sequence`.

    (C1) The queries are a whole number of times as wide as the keys.
    (C2) There is a `batch` unless the cache is local, and `ahead` needs one.
    (C3) `sinks` has one for each head of queries.
    (C4) `sequences` and `bias` need a local cache. A row of `bias` has 64
         scores, or as many for each head of queries.
  }];
  let arguments = (ins QFuse_Rows:$queries, QFuse_CacheType:$cache,
                       Optional<QFuse_BatchType>:$batch,
                       Optional<QFuse_Array>:$sinks,
                       Optional<1DTensorOf<[I32]>>:$ahead,
                       Optional<Index>:$sequences, Optional<QFuse_Rows>:$bias,
                       OptionalAttr<F64Attr>:$scale, UnitAttr:$bias_per_query,
                       UnitAttr:$bias_per_sequence);
  let results = (outs QFuse_Rows:$result);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$queries, "::mlir::Value":$cache,
                   "::mlir::Value":$batch, "::mlir::Value":$sinks,
                   "::mlir::Value":$ahead, "::mlir::FloatAttr":$scale), [{
      build($_builder, $_state, queries, cache, batch, sinks, ahead,
            /*sequences=*/nullptr, /*bias=*/nullptr, scale);
    }]>
  ];
  let assemblyFormat = [{
    $queries `,` $cache (`for` $batch^)? (`sinks` `(` $sinks^ `:` type($sinks) `)`)?
    (`ahead` `(` $ahead^ `:` type($ahead) `)`)? (`in` $sequences^)?
    (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict `:` type($queries) `,`
    qualified(type($cache))
  }];
  let extraClassDeclaration = [{
    /// Of queries.
    int64_t countHeads();
    /// `scale`, or its default.
    double findScale();
  }];
  let hasVerifier = 1;
}

def QFuse_ConvolveOp
    : QFuse_Op<"convolve", [AllTypesMatch<["input", "result"]>,
                            QFuse_Splits<"Own">]> {
  let summary = "A causal convolution of each column by itself";
  let description = [{
    With t taps for each column, and zeros before the first token:

        result[m, n] = sum over j of taps[n, j] * input[m - t + 1 + j, n]

    (C1) `taps` has a row for each column, of at most 16 taps.
    (C2) `state` has t - 1 floats for each column, and no other user.
  }];
  let arguments = (ins QFuse_Rows:$input, QFuse_Rows:$taps,
                       QFuse_RecurrentType:$state, QFuse_BatchType:$batch);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    $input `,` $taps `with` $state `for` $batch attr-dict `:` type($input) `,`
    type($taps) `,` qualified(type($state))
  }];
  let hasVerifier = 1;
}

def QFuse_DeltaRuleOp
    : QFuse_Op<"delta_rule", [AllTypesMatch<["queries", "keys"]>,
                              AllTypesMatch<["values", "result"]>,
                              AllTypesMatch<["decays", "rates"]>,
                              QFuse_Splits<"Own">]> {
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
    (C2) `state` has d floats for each column of values, and no other user.
  }];
  let arguments = (ins QFuse_Rows:$queries, QFuse_Rows:$keys, QFuse_Rows:$values,
                       QFuse_Rows:$decays, QFuse_Rows:$rates,
                       QFuse_RecurrentType:$state, QFuse_BatchType:$batch,
                       QFuse_Count:$key_size);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    $queries `,` $keys `,` $values `,` $decays `,` $rates `with` $state `for`
    $batch attr-dict `:` type($keys) `,` type($values) `,` type($rates) `,`
    qualified(type($state))
  }];
  let extraClassDeclaration = [{
    static constexpr double kEpsilon = 1e-6;
  }];
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_SEQUENCEOPS_TD
