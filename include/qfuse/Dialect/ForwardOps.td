//===- ForwardOps.td - A whole model's forward pass -----------------------===//
//
// Tensors hold one row for each token.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_FORWARDOPS_TD
#define QFUSE_DIALECT_FORWARDOPS_TD

include "qfuse/Dialect/ModelOps.td"

def QFuse_Rows : 2DTensorOf<[F32]>;

def QFuse_ForwardOp : QFuse_Op<"forward", [InModule]> {
  let summary = "The function behind `qfuse_eval`, and what callers may know";
  let description = [{
    `function` takes, for the tokens of one chunk:

    | Argument | Meaning |
    |---|---|
    | `tensor<?xi32>` | Their ids; -1 where an embedding is given |
    | `tensor<?xHxf32>` | Those embeddings |
    | `tensor<?x3xi32>` | Their coordinates; for text, three times the position |
    | `tensor<?xi8>` | Whether each token so far, these included, may be attended to |
    | `index` | One more than the highest position in the whole call |
    | `index` | For how many of the last tokens logits are wanted |
    | `tensor<?xDxf32>` | `deepstack` more embeddings of each, side by side |
    | `tensor<?xi8>` | Whether each has those |

    It returns the `logits`, if any, and then the `hidden` states, numbered as
    in transformers. It and the functions that it calls, but for layers, are
    marked `qfuse.part`. Scheduling replaces it by `entries`, one for each
    instruction set, and sets the `cache_bytes` of one block of tokens and the
    `state_bytes` of a context. Unless it is `multimodal`, it reads just the
    first coordinate. `--qfuse-digest-forward` sets `digest`.

    (C1) A module has at most one.
  }];
  let arguments = (ins OptionalAttr<FlatSymbolRefAttr>:$function,
                       I64Attr:$hidden_size, I64Attr:$vocabulary,
                       I64Attr:$max_positions, UnitAttr:$logits,
                       DenseI32ArrayAttr:$hidden, DenseI32ArrayAttr:$stop_tokens,
                       UnitAttr:$multimodal,
                       DefaultValuedAttr<I64Attr, "0">:$deepstack,
                       OptionalAttr<StrAttr>:$digest,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$entries,
                       OptionalAttr<I64Attr>:$cache_bytes,
                       DefaultValuedAttr<I64Attr, "0">:$state_bytes);
  let assemblyFormat = "($function^)? attr-dict";
  let extraClassDeclaration = [{
    /// Null if the module has none.
    static ForwardOp of(::mlir::ModuleOp module);
  }];
  let hasVerifier = 1;
}

def QFuse_ArrayOp : QFuse_Op<"array", [InModule, Symbol]> {
  let summary = "A stored tensor of floats, such as a norm's gains";
  let description = [{
    The symbol is the tensor's name. `offset` is as for `qfuse.param`. If it is
    stored `less_one`, the packer adds the one.

        qfuse.array @model.norm.weight[2048]
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       QFuse_Count:$size, UnitAttr:$less_one,
                       OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "$sym_name `` `[` $size `]` attr-dict";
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

def QFuse_EmbedOp : QFuse_Op<"embed", [Pure]> {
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

def QFuse_TailOp : QFuse_Op<"tail", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The last `count` rows";
  let arguments = (ins QFuse_Rows:$input, Index:$count);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "$count `of` $input attr-dict `:` type($input)";
}

#endif // QFUSE_DIALECT_FORWARDOPS_TD
