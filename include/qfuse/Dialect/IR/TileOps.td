//===- TileOps.td - The operations inside a kernel ------------------------===//
//
// Kernels are first built from these, then lowered by the target's table.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_IR_TILEOPS_TD
#define QFUSE_DIALECT_IR_TILEOPS_TD

include "qfuse/Dialect/IR/Dialect.td"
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

def QFuse_DotOp : QFuse_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>,
                                   AllTypesMatch<["codes", "values"]>]> {
  let summary = "Add products of unsigned and signed bytes to running sums";
  let description = [{
    Each sum takes the products of the bytes that lie beside it: four for an
    i32, two for an i16.

        result[i] = sums[i] + sum over j of codes[p * i + j] * values[p * i + j]

    The addition to `sums` wraps. For i16, the two products alone saturate.

    (C1) All vectors have the same size in bits.
  }];
  let arguments = (ins QFuse_Vector<[I16, I32]>:$sums,
                       QFuse_Vector<[I8]>:$codes, QFuse_Vector<[I8]>:$values);
  let results = (outs QFuse_Vector<[I16, I32]>:$result);
  let assemblyFormat = [{
    $sums `,` $codes `,` $values attr-dict `:` type($sums) `,` type($codes)
  }];
  let hasVerifier = 1;
}

def QFuse_WidenOp
    : QFuse_Op<"widen", [Pure, AllTypesMatch<["dots", "result"]>]> {
  let summary = "Add each lane's two i16 sums to its i32";
  let description = [{
        result[i] = dots[i] + ((sums[2 * i] + sums[2 * i + 1]) << shift)

    (C1) All vectors have the same size in bits.
  }];
  let arguments = (ins QFuse_Vector<[I32]>:$dots, QFuse_Vector<[I16]>:$sums,
                       ConfinedAttr<I64Attr, [IntMinValue<0>,
                                              IntMaxValue<14>]>:$shift);
  let results = (outs QFuse_Vector<[I32]>:$result);
  let assemblyFormat = [{
    $dots `,` $sums `shift` $shift attr-dict `:` type($dots) `,` type($sums)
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

#endif // QFUSE_DIALECT_IR_TILEOPS_TD
