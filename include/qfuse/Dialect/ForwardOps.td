//===- ForwardOps.td - Arrays, tables and rows ----------------------------===//
//
// Tensors hold one row for each token.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_FORWARDOPS_TD
#define QFUSE_DIALECT_FORWARDOPS_TD

include "qfuse/Dialect/ModelOps.td"

class QFuse_RowsOf<Type element> : ConfinedType<2DTensorOf<[element]>,
    [CPred<"::llvm::cast<::mlir::ShapedType>($_self).getShape().back() > 0">],
    "rows of " # element.summary # " values, of a static width",
    "::mlir::RankedTensorType">;
def QFuse_Rows : QFuse_RowsOf<F32>;
def QFuse_Array : ConfinedType<1DTensorOf<[F32]>, [HasStaticShapePred],
    "static vector of floats", "::mlir::RankedTensorType">;

def QFuse_ArrayOp : QFuse_Op<"array", [InModule, Symbol]> {
  let summary = "A stored tensor of floats, such as a norm's gains";
  let description = [{
    The symbol is the tensor's name. `offset` is as for `qfuse.param`. If it is
    stored `less_one`, the packer adds the one. An array from the IR itself has
    its `values`.

        qfuse.array @model.norm.weight[2048]

    (C1) There are `size` values, if any.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       QFuse_Count:$size, UnitAttr:$less_one,
                       OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<FloatElementsAttr<32>>:$values);
  let assemblyFormat = "$sym_name `` `[` $size `]` attr-dict";
  let hasVerifier = 1;
}

def QFuse_ReadOp : QFuse_Op<"read", [Pure, UsesSymbols]> {
  let summary = "An array as a value";
  let description = [{
    (C1) `array` names a `qfuse.array` of the result's size.
  }];
  let arguments = (ins FlatSymbolRefAttr:$array);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = "$array attr-dict `:` type($result)";
}

def QFuse_EmbedOp : QFuse_Op<"embed", [Pure, QFuse_Splits<"Rows">]> {
  let summary = "Look tokens up in a quantized or dense table";
  let description = [{
        result[m] = tokens[m] < 0 ? given[m] : W[tokens[m]]

    If a row has several tokens, their embeddings lie side by side. The table
    may also be an array. Without `given`, no token is negative.

    (C1) `weight` is a weight, and the result has its K for each token.
    (C2) `given` is like the result, and takes one token for each row.
  }];
  let arguments = (ins TensorRankOf<[I32], [1, 2]>:$tokens,
                       Optional<QFuse_Rows>:$given, AnyRankedTensor:$weight);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_FORWARDOPS_TD
