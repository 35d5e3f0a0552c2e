//===- RowOps.td - Ops that work on each token by itself ------------------===//

#ifndef QFUSE_DIALECT_ROWOPS_TD
#define QFUSE_DIALECT_ROWOPS_TD

include "qfuse/Dialect/ForwardOps.td"

// Each row of the result depends on that row of the operands alone, and an array
// stands for the same row in every token. `--qfuse-decompose` turns these ops
// into formulas.
class QFuse_RowOp<string mnemonic, dag inputs, string head, Type element = F32,
                  list<Trait> traits = []>
    : QFuse_Op<mnemonic, !listconcat([Pure], traits)> {
  let arguments = inputs;
  let results = (outs QFuse_RowsOf<element>:$result);
  let assemblyFormat = head # " attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def QFuse_RmsNormOp : QFuse_RowOp<"rms_norm",
    (ins QFuse_Rows:$input, QFuse_Array:$gains, F32Attr:$epsilon),
    "$input `,` $gains"> {
  let summary = "Normalise a row, or each of its heads";
  let description = [{
    For each piece x of a row that is as long as `gains`:

        result[i] = gains[i] * x[i] / sqrt(mean(x^2) + epsilon)

    (C1) A row is whole pieces, and the result is as wide.
  }];
}

def QFuse_LayerNormOp : QFuse_RowOp<"layer_norm",
    (ins QFuse_Rows:$input, QFuse_Array:$gains, QFuse_Array:$biases, F32Attr:$epsilon),
    "$input `,` $gains `,` $biases"> {
  let summary = "Centre and normalise a row, or each of its pieces";
  let description = [{
    As `qfuse.rms_norm` of x - mean(x), plus `biases`.

    (C1) A row is whole pieces, and the result is as wide.
  }];
}

def QFuse_RotationOp : QFuse_RowOp<"rotation",
    (ins QFuse_RowsOf<I32>:$positions, Optional<1DTensorOf<[I32]>>:$extent,
         DenseF32ArrayAttr:$frequencies, OptionalAttr<DenseI32ArrayAttr>:$axes,
         F32Attr:$scale,
         OptionalAttr<F32Attr>:$stretch, OptionalAttr<I64Attr>:$limit),
    "$positions (`,` $extent^)?"> {
  let summary = "The cosines, and then the sines, of RoPE's angles";
  let description = [{
    With h frequencies, and the product rounded to f32:

        result[m, i]     = scale * cos(positions[m, axes[i]] * frequencies[i])
        result[m, h + i] = scale * sin(positions[m, axes[i]] * frequencies[i])

    Without `axes`, all are 0. Dynamic NTK scaling first divides frequency i by
    r^(i / (h - 1)), where r = 1 + `stretch` * max(0, extent[m] / `limit` - 1).

    (C1) The result is 2h wide.
    (C2) `stretch` comes with an `extent`, a positive `limit`, and h over 1.
    (C3) Each frequency has an axis, which `positions` has.
  }];
}

def QFuse_RotateOp : QFuse_RowOp<"rotate",
    (ins QFuse_Rows:$input, QFuse_Rows:$rotation, QFuse_Count:$head_size,
         UnitAttr:$interleaved),
    "$input `by` $rotation"> {
  let summary = "Apply RoPE to each head";
  let description = [{
    For each head x, where a row of `rotation` is 2h wide:

        result[i]     = x[i] * cos[i] - x[h + i] * sin[i]
        result[h + i] = x[i] * sin[i] + x[h + i] * cos[i]

    The rest of a head stays as it is. If the input is `interleaved`, it has x[i]
    at 2i and x[h + i] at 2i + 1. The result is never so.

    (C1) A row is whole heads of at least 2h, or if interleaved of just 2h. The
         result is as wide.
  }];
}

def QFuse_ColumnsOp : QFuse_RowOp<"columns",
    (ins QFuse_Rows:$input, I64Attr:$first, I64Attr:$count, I64Attr:$period),
    "$input `[` $first `for` $count `every` $period `]`"> {
  let summary = "Pick evenly spaced runs of columns";
  let description = [{
        result[m, i * count + j] = input[m, i * period + first + j]

    (C1) A row is whole periods, each of which holds the run, and the result
         is one run for each.
  }];
}

def QFuse_RepeatOp : QFuse_RowOp<"repeat", (ins QFuse_Rows:$input), "$input"> {
  let summary = "Repeat each column, as for a gate on each head";
  let description = [{
    (C1) The result is a whole number of times as wide.
  }];
}

def QFuse_MaskOp : QFuse_RowOp<"mask",
    (ins QFuse_Rows:$input, 1DTensorOf<[I8]>:$flags), "$input `by` $flags"> {
  let summary = "Zeros in place of the rows whose flag is 0";
  let description = [{
    (C1) The result is as wide.
  }];
}

def QFuse_ActivateOp : QFuse_RowOp<"activate",
    (ins QFuse_Activation:$kind, QFuse_Rows:$input), "$kind $input"> {
  let summary = "An activation function";
  let description = [{
    `gelu` is the approximation by tanh.

    (C1) The result is as wide.
  }];
}

def QFuse_RowsOrArray : AnyTypeOf<[QFuse_Rows, QFuse_Array]>;

def QFuse_GateOp : QFuse_RowOp<"gate",
    (ins QFuse_Activation:$kind, QFuse_Rows:$gates, QFuse_RowsOrArray:$values,
         OptionalAttr<F32Attr>:$limit),
    "$kind $gates `,` $values"> {
  let summary = "A gated activation";
  let description = [{
    Gives `values` times the `qfuse.activate` of `gates`. A `limit` bounds the
    latter factor from above, and the former in magnitude.

    (C1) All three are equally wide.
  }];
}

def QFuse_AddOp : QFuse_RowOp<"add",
    (ins QFuse_Rows:$input, QFuse_RowsOrArray:$other), "$input `,` $other"> {
  let summary = "A residual connection, or a bias";
  let description = [{
    (C1) All three are equally wide.
  }];
}

#endif // QFUSE_DIALECT_ROWOPS_TD
