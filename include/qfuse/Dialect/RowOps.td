//===- RowOps.td - Ops that work on each token by itself ------------------===//

#ifndef QFUSE_DIALECT_ROWOPS_TD
#define QFUSE_DIALECT_ROWOPS_TD

include "qfuse/Dialect/ForwardOps.td"

class QFuse_RowOf<Type element>
    : Arg<AnyTypeOf<[Non0RankedTensorOf<[element]>, MemRefRankOf<[element], [1]>]>,
          "", [MemRead]>;
def QFuse_Row : QFuse_RowOf<F32>;

// Each row of the result depends on that row of the operands alone. As in
// linalg, one op serves before and after scheduling: it takes tensors and has
// a result, or takes memrefs of one row and writes `into` another.
// An array stands for the same row in every token.
def QFuse_RowWise : NativeOpTrait<"RowWise"> { let cppNamespace = "::qfuse"; }
class QFuse_RowOp<string mnemonic, dag inputs, string head, Type element = F32>
    : QFuse_Op<mnemonic, [QFuse_RowWise]> {
  let arguments = !con(inputs, (ins
      Arg<Optional<MemRefRankOf<[element], [1]>>, "", [MemWrite]>:$into));
  let results = (outs Optional<2DTensorOf<[element]>>:$result);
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

def QFuse_LayerNormOp : QFuse_RowOp<"layer_norm",
    (ins QFuse_Row:$input, QFuse_Row:$gains, QFuse_Row:$biases, F32Attr:$epsilon),
    "$input `,` $gains `,` $biases"> {
  let summary = "Centre and normalise a row, or each of its pieces";
  let description = [{
    As `qfuse.rms_norm` of x - mean(x), plus `biases`.

    (C1) A row is whole pieces, and the result is as wide.
  }];
}

def QFuse_RotationOp : QFuse_RowOp<"rotation",
    (ins QFuse_RowOf<I32>:$positions, Index:$extent,
         DenseF32ArrayAttr:$frequencies, OptionalAttr<DenseI32ArrayAttr>:$axes,
         F32Attr:$scale,
         OptionalAttr<F32Attr>:$stretch, OptionalAttr<I64Attr>:$limit),
    "$positions `,` $extent"> {
  let summary = "The cosines, and then the sines, of RoPE's angles";
  let description = [{
    With h frequencies, and the product rounded to f32:

        result[m, i]     = scale * cos(positions[m, axes[i]] * frequencies[i])
        result[m, h + i] = scale * sin(positions[m, axes[i]] * frequencies[i])

    Without `axes`, all are 0. Dynamic NTK scaling first divides frequency i by
    r^(i / (h - 1)), where r = 1 + `stretch` * max(0, `extent` / `limit` - 1).

    (C1) The result is 2h wide.
    (C2) `stretch` comes with a positive `limit`, and with h over 1.
    (C3) Each frequency has an axis, which `positions` has.
  }];
}

def QFuse_RotateOp : QFuse_RowOp<"rotate",
    (ins QFuse_Row:$input, QFuse_Row:$rotation, QFuse_Count:$head_size),
    "$input `by` $rotation"> {
  let summary = "Apply RoPE to each head";
  let description = [{
    For each head x, where a row of `rotation` is 2h wide:

        result[i]     = x[i] * cos[i] - x[h + i] * sin[i]
        result[h + i] = x[i] * sin[i] + x[h + i] * cos[i]

    The rest of a head stays as it is.

    (C1) A row is whole heads of at least 2h, and the result is as wide.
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

def QFuse_RepeatOp : QFuse_RowOp<"repeat", (ins QFuse_Row:$input), "$input"> {
  let summary = "Repeat each column, as for a gate on each head";
  let description = [{
    (C1) The result is a whole number of times as wide.
  }];
}

def QFuse_MaskOp : QFuse_RowOp<"mask",
    (ins QFuse_Row:$input, QFuse_RowOf<I8>:$flags), "$input `by` $flags"> {
  let summary = "Zeros in place of the rows whose flag is 0";
  let description = [{
    Those rows are not read. If there are more flags than rows, the last count.

    (C1) The result is as wide.
  }];
}

def QFuse_DecayOp : QFuse_RowOp<"decay",
    (ins QFuse_Row:$steps, QFuse_Row:$log_rates), "$steps `,` $log_rates"> {
  let summary = "How much of a recurrent state outlasts a token";
  let description = [{
        result = exp(-exp(log_rates) * log(1 + exp(steps)))

    (C1) All three are equally wide.
  }];
}

def QFuse_ActivateOp : QFuse_RowOp<"activate",
    (ins QFuse_Combiner:$kind, QFuse_Row:$input), "$kind $input"> {
  let summary = "An activation function";
  let description = [{
    `gelu` is the approximation by tanh, and `multiply` the identity.

    (C1) `kind` is not `add`, and the result is as wide.
  }];
}

def QFuse_CombineOp : QFuse_RowOp<"combine",
    (ins QFuse_Combiner:$kind, QFuse_Row:$input, QFuse_Row:$other,
         OptionalAttr<F32Attr>:$limit),
    "$kind $input `,` $other"> {
  let summary = "A residual connection, or a gated activation";
  let description = [{
    Gives `input + other` for `add`, and otherwise `other` times the
    `qfuse.activate` of `input`. A `limit` bounds the latter factor from above,
    and the former in magnitude.

    (C1) All three are equally wide.
  }];
}

#endif // QFUSE_DIALECT_ROWOPS_TD
