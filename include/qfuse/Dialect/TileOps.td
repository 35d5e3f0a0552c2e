//===- TileOps.td - The operations inside a kernel ------------------------===//
//
// Kernels are first built from these, then lowered by the target's table.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_TILEOPS_TD
#define QFUSE_DIALECT_TILEOPS_TD

include "qfuse/Dialect/Dialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class QFuse_Vector<list<Type> elements>
    : FixedVectorOfRankAndType<[1], elements>;

def QFuse_UnpackOp : QFuse_Op<"unpack", [Pure, SameOperandsAndResultType]> {
  let summary = "Join bit fields into codes, one per byte";
  let description = [{
    In each byte, takes `widths[i]` bits from `shifts[i]` up out of `lines[i]`,
    and concatenates them with the first lowest.

        %codes = qfuse.unpack %low, %high shifts [4, 2] widths [4, 2]
            : vector<32xi8>

    (C1) Each line has a shift and a width, and there is at least one.
    (C2) Each field lies within a byte, and so do all of them together.
    (C3) The vector is whole 32-bit lanes.
  }];
  let arguments = (ins Variadic<QFuse_Vector<[I8]>>:$lines,
                       DenseI64ArrayAttr:$shifts, DenseI64ArrayAttr:$widths);
  let results = (outs QFuse_Vector<[I8]>:$result);
  let assemblyFormat = [{
    $lines `shifts` $shifts `widths` $widths attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def QFuse_PermuteOp : QFuse_Op<"permute", [Pure, AllShapesMatch<["codes", "result"]>,
    AllElementTypesMatch<["table", "result"]>]> {
  let summary = "Look codes up in a table of 16";
  let description = [{
        result[i] = table[codes[i] mod 16]

    Bytes must be under 16 already. A table of bytes may also be as long as
    the codes, and each run of 16 codes then has its own 16 values.

    (C1) The table has 16 values, or a byte for each code. A value is as wide
         as a code.
  }];
  let arguments = (ins QFuse_Vector<[I8, I16, F32]>:$table,
                       QFuse_Vector<[I8, I16, I32]>:$codes);
  let results = (outs QFuse_Vector<[I8, I16, F32]>:$result);
  let assemblyFormat = [{
    $table `[` $codes `]` attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def QFuse_DotOp : QFuse_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>,
                                   AllTypesMatch<["codes", "values"]>]> {
  let summary = "Add products of bytes to running sums";
  let description = [{
    Each sum takes p consecutive products. Values are signed, and codes only
    if the op says so.

        result[i] = sums[i] + sum over j of codes[p * i + j] * values[p * i + j]

    The addition to `sums` wraps. For i16, two products alone saturate.

        %r = qfuse.dot signed %s, %c, %v : vector<4xi32>, vector<16xi8>

    (C1) p is 4 for an i32, and 2 or 1 for an i16.
  }];
  let arguments = (ins QFuse_Vector<[I16, I32]>:$sums,
                       QFuse_Vector<[I8]>:$codes, QFuse_Vector<[I8]>:$values,
                       UnitAttr:$is_signed);
  let results = (outs QFuse_Vector<[I16, I32]>:$result);
  let assemblyFormat = [{
    (`signed` $is_signed^)? $sums `,` $codes `,` $values attr-dict `:`
    type($sums) `,` type($codes)
  }];
  let extraClassDeclaration = [{
    /// p.
    int64_t getProducts() {
      return getCodes().getType().getNumElements() / getType().getNumElements();
    }
  }];
  let hasVerifier = 1;
}

class QFuse_Register<int length, Type element, string builder>
    : ConfinedType<QFuse_Vector<[element]>,
                   [IsFixedVectorOfLengthPred<[length]>],
                   "vector of " # length # " x " # element.summary,
                   "::mlir::VectorType">,
      BuildableType<"::mlir::VectorType::get(" # length # ", " # builder # ")">;
def QFuse_4xI32 : QFuse_Register<4, I32, "$_builder.getI32Type()">;
def QFuse_16xI8 : QFuse_Register<16, I8, "$_builder.getI8Type()">;

def QFuse_MatrixDotOp : QFuse_Op<"matrix_dot", [Pure]> {
  let summary = "Add the dot products of two rows with two channels";
  let description = [{
    `codes` holds 8 signed bytes of each of two channels, and `values` 8 of each
    of two rows. The sums are a 2 x 2 matrix, channel by channel.

        result[2 * c + r] = sums[2 * c + r] +
                            sum over j of codes[8 * c + j] * values[8 * r + j]
  }];
  let arguments = (ins QFuse_4xI32:$sums, QFuse_16xI8:$codes,
                       QFuse_16xI8:$values);
  let results = (outs QFuse_4xI32:$result);
  let assemblyFormat = "$sums `,` $codes `,` $values attr-dict";
}

def QFuse_PairDotOp : QFuse_Op<"pair_dot", [Pure, AllTypesMatch<["sums", "result"]>,
                                            AllTypesMatch<["weights", "values"]>]> {
  let summary = "Add pairs of 16-bit products to running sums";
  let description = [{
        result[i] = sums[i] + weights[2 * i + 1] * values[2 * i + 1]
                            + weights[2 * i] * values[2 * i]

    An instruction may take subnormal numbers for zero. Integers are signed, and
    their sums wrap.

    (C1) All vectors have the same size in bits.
    (C2) The sums are f32 for bf16, and i32 for i16.
  }];
  let arguments = (ins QFuse_Vector<[F32, I32]>:$sums,
                       QFuse_Vector<[BF16, I16]>:$weights,
                       QFuse_Vector<[BF16, I16]>:$values);
  let results = (outs QFuse_Vector<[F32, I32]>:$result);
  let assemblyFormat = [{
    $sums `,` $weights `,` $values attr-dict `:` type($sums) `,` type($weights)
  }];
  let hasVerifier = 1;
}

def QFuse_WidenOp
    : QFuse_Op<"widen", [Pure, AllTypesMatch<["dots", "result"]>]> {
  let summary = "Add each lane's two i16 sums to its i32";
  let description = [{
        result[i] = dots[i] + sums[2 * i] + sums[2 * i + 1]

    (C1) All vectors have the same size in bits.
  }];
  let arguments = (ins QFuse_Vector<[I32]>:$dots, QFuse_Vector<[I16]>:$sums);
  let results = (outs QFuse_Vector<[I32]>:$result);
  let assemblyFormat = [{
    $dots `,` $sums attr-dict `:` type($dots) `,` type($sums)
  }];
  let hasVerifier = 1;
}

def QFuse_RescaleOp : QFuse_Op<"rescale", [Pure, AllShapesMatch<["dots", "total"]>,
    AllTypesMatch<["total", "scale", "result"]>]> {
  let summary = "Add one block's scaled dot products to the totals";
  let description = [{
        result = total + float(dots) * scale
  }];
  let arguments = (ins QFuse_Vector<[F32]>:$total,
                       QFuse_Vector<[I32, F32]>:$dots,
                       QFuse_Vector<[F32]>:$scale);
  let results = (outs QFuse_Vector<[F32]>:$result);
  let assemblyFormat = [{
    $total `,` $dots `,` $scale attr-dict `:` type($total) `,` type($dots)
  }];
}

#endif // QFUSE_DIALECT_TILEOPS_TD
