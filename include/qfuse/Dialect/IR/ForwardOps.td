//===- ForwardOps.td - A whole model's forward pass -----------------------===//
//
// Tensors hold one row for each token.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_IR_FORWARDOPS_TD
#define QFUSE_DIALECT_IR_FORWARDOPS_TD

include "qfuse/Dialect/IR/ModelOps.td"

def QFuse_Rows : 2DTensorOf<[F32]>;

def QFuse_ForwardOp : QFuse_Op<"forward", [InModule]> {
  let summary = "The function behind `qfuse_eval`, and what callers may know";
  let description = [{
    `function` takes, for the tokens of one chunk:

    | Argument | Meaning |
    |---|---|
    | `tensor<?xi32>` | Their ids; -1 where an embedding is given |
    | `tensor<?xHxf32>` | Those embeddings |
    | `tensor<?xi32>` | Their positions |
    | `tensor<?xi8>` | Whether each token so far, these included, may be attended to |
    | `index` | One more than the highest position in the whole call |
    | `index` | For how many of the last tokens logits are wanted |

    It returns the `logits`, if any, and then the `hidden` states, numbered as
    in transformers. It and the functions that it calls, but for layers, are
    marked `qfuse.part`. Scheduling replaces it by `entries`, one for each
    instruction set, and sets the `cache_bytes` of one block of tokens.

    (C1) A module has at most one.
  }];
  let arguments = (ins OptionalAttr<FlatSymbolRefAttr>:$function,
                       I64Attr:$hidden_size, I64Attr:$vocabulary,
                       I64Attr:$max_positions, UnitAttr:$logits,
                       DenseI32ArrayAttr:$hidden, DenseI32ArrayAttr:$stop_tokens,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$entries,
                       OptionalAttr<I64Attr>:$cache_bytes);
  let assemblyFormat = "($function^)? attr-dict";
  let extraClassDeclaration = [{
    /// Null if the module is just layers.
    static ForwardOp of(::mlir::ModuleOp module);
  }];
  let hasVerifier = 1;
}

def QFuse_ArrayOp : QFuse_Op<"array", [InModule, Symbol]> {
  let summary = "A stored vector of floats, such as a norm's gains";
  let description = [{
    The symbol is the tensor's name. `offset` is as for `qfuse.param`.

        qfuse.array @model.norm.weight[2048]
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntPositive]>:$size,
                       OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "$sym_name `` `[` $size `]` attr-dict";
}

def QFuse_ReadOp : QFuse_Op<"read", [Pure, UsesSymbols]> {
  let summary = "An array as a value";
  let description = [{
    (C1) `array` names a `qfuse.array` of the result's size.
  }];
  let arguments = (ins FlatSymbolRefAttr:$array);
  let results = (outs 1DTensorOf<[F32]>:$result);
  let assemblyFormat = "$array attr-dict `:` type($result)";
}

def QFuse_EmbedOp : QFuse_Op<"embed", [Pure]> {
  let summary = "Look tokens up in a quantized or dense table";
  let description = [{
        result[m] = tokens[m] < 0 ? given[m] : W[tokens[m]]

    (C1) `weight` is a weight whose K is the width of `given` and the result.
  }];
  let arguments = (ins 1DTensorOf<[I32]>:$tokens, QFuse_Rows:$given,
                       AnyRankedTensor:$weight);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def QFuse_TailOp : QFuse_Op<"tail", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The last `count` rows";
  let arguments = (ins QFuse_Rows:$input, Index:$count);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "$count `of` $input attr-dict `:` type($input)";
}

def QFuse_AttentionOp
    : QFuse_Op<"attention", [AllTypesMatch<["queries", "result"]>,
                             AllTypesMatch<["keys", "values"]>]> {
  let summary = "Causal attention over this op's own cache";
  let description = [{
    Rounds the keys and values to f16, and appends them to those of earlier
    chunks. With heads of d = `head_size`, of which equally many consecutive
    query heads share each head of keys, the token in slot i gets

        result[i] = sum over j of softmax(q[i] . k[j] / sqrt(d)) * v[j]

    over the `visible` slots j with i - `window` < j <= i, or zeros if there
    are none.

    (C1) Keys are whole heads, and queries a whole number of times as wide.
  }];
  let arguments = (ins QFuse_Rows:$queries, QFuse_Rows:$keys, QFuse_Rows:$values,
                       1DTensorOf<[I8]>:$visible,
                       ConfinedAttr<I64Attr, [IntPositive]>:$head_size,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$window);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type($queries) `,` type($keys) `,` type($visible)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Row ops
//===----------------------------------------------------------------------===//

class QFuse_RowOf<Type element>
    : Arg<AnyTypeOf<[Non0RankedTensorOf<[element]>, MemRefRankOf<[element], [1]>]>,
          "", [MemRead]>;
def QFuse_Row : QFuse_RowOf<F32>;

// Each row of the result depends on that row of the operands alone. As in
// linalg, one op serves before and after scheduling: it takes tensors and has
// a result, or takes memrefs of one row and writes `into` another.
class QFuse_RowOp<string mnemonic, dag inputs, string head>
    : QFuse_Op<mnemonic> {
  let arguments = !con(inputs, (ins
      Arg<Optional<MemRefRankOf<[F32], [1]>>, "", [MemWrite]>:$into));
  let results = (outs Optional<QFuse_Rows>:$result);
  let assemblyFormat = head # [{
    (`into` $into^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def QFuse_RmsNormOp : QFuse_RowOp<"rms_norm",
    (ins QFuse_Row:$input, QFuse_Row:$gains, F32Attr:$epsilon),
    "$input `,` $gains"> {
  let summary = "Normalise a row, or each of its heads";
  let description = [{
    For each piece x of a row that is as long as `gains`:

        result[i] = gains[i] * x[i] / sqrt(mean(x^2) + epsilon)

    (C1) A row is whole pieces, and the result is as wide.
  }];
}

def QFuse_RotationOp : QFuse_RowOp<"rotation",
    (ins QFuse_RowOf<I32>:$positions, Index:$extent,
         DenseF32ArrayAttr:$frequencies, F32Attr:$scale,
         OptionalAttr<F32Attr>:$stretch, OptionalAttr<I64Attr>:$limit),
    "$positions `,` $extent"> {
  let summary = "The cosines, and then the sines, of RoPE's angles";
  let description = [{
    With h frequencies, and the product rounded to f32:

        result[m, i]     = scale * cos(positions[m] * frequencies[i])
        result[m, h + i] = scale * sin(positions[m] * frequencies[i])

    Dynamic NTK scaling first divides frequency i by r^(i / (h - 1)), where
    r = 1 + `stretch` * max(0, `extent` / `limit` - 1).

    (C1) The result is 2h wide.
    (C2) `stretch` comes with a positive `limit`, and with h over 1.
  }];
}

def QFuse_RotateOp : QFuse_RowOp<"rotate",
    (ins QFuse_Row:$input, QFuse_Row:$rotation), "$input `by` $rotation"> {
  let summary = "Apply RoPE to each head";
  let description = [{
    For each piece x of a row that is as long as a row of `rotation`, 2h:

        result[i]     = x[i] * cos[i] - x[h + i] * sin[i]
        result[h + i] = x[i] * sin[i] + x[h + i] * cos[i]

    (C1) A row is whole pieces of even length, and the result is as wide.
  }];
}

def QFuse_ColumnsOp : QFuse_RowOp<"columns",
    (ins QFuse_Row:$input, I64Attr:$first, I64Attr:$count, I64Attr:$period),
    "$input `[` $first `for` $count `every` $period `]`"> {
  let summary = "Pick evenly spaced runs of columns";
  let description = [{
        result[m, i * count + j] = input[m, i * period + first + j]

    (C1) A row is whole periods, each of which holds the run, and the result
         is one run for each.
  }];
}

def QFuse_CombineOp : QFuse_RowOp<"combine",
    (ins QFuse_Combiner:$kind, QFuse_Row:$input, QFuse_Row:$other),
    "$kind $input `,` $other"> {
  let summary = "A residual connection, or a gated activation";
  let description = [{
    Gives `input + other` for `add`, and otherwise `kind(input) * other`.
    `gelu` is the approximation by tanh.

    (C1) All three are equally wide.
  }];
}

#endif // QFUSE_DIALECT_IR_FORWARDOPS_TD
