//===- EntryOps.td - What the runtime calls, and what it keeps ------------===//

#ifndef QFUSE_DIALECT_ENTRYOPS_TD
#define QFUSE_DIALECT_ENTRYOPS_TD

include "qfuse/Dialect/ModelOps.td"

def QFuse_EntryOp : QFuse_Op<"entry", [InModule, UsesSymbols]> {
  let summary = "A function that the runtime calls";
  let description = [{
    Without a `model`, `qfuse_run` calls `function` by its name, with the
    caller's own tensors. Those with dynamic rows all have equally many, unless
    every argument and result has a `qfuse.shape`. That is the caller's shape of
    the same elements, as a map whose symbols are the dynamic axes of all inputs
    in turn. After its tensors, such a function may take "sizes": indices that
    the runtime computes, from 1 up. A tensor that it makes may have as many
    rows as any argument. Its `qfuse.limits` map a condition in words to sizes,
    and a call is refused if one of those is negative.

        func.func @f(
            %x: tensor<?x8xf32> {qfuse.shape = affine_map<()[b, n] -> (b, n, 8)>},
            %b: index {qfuse.shape = affine_map<()[b, n] -> (b)>})
            -> (tensor<?x8xf32> {qfuse.shape = affine_map<()[b, n] -> (b, 8)>})

    If a function has `qfuse.checks`, which are messages, its last result is not
    the caller's. It is 0, or else the call fails with that message, counted
    from 1.

    A `#qfuse.language` is behind `qfuse_eval`, and a `#qfuse.tower` behind
    `qfuse_encode_image`. `inputs` and `outputs` then say what each argument and
    result is. The function takes the inputs that it needs, in any order.

    | Port | Type | Language model, for one chunk | Tower, for one image |
    |---|---|---|---|
    | `tokens` | `tensor<?xi32>` | Ids; -1 where an embedding is given | -1 for a patch, 0 for the class token |
    | `embeddings` | `tensor<?xHxf32>` | Those embeddings | Output: one for each token |
    | `coordinates` | `tensor<?x3xi32>` | For text, three times the position | 0, a patch's row and its column; -1 for the class token |
    | `unmasked` | `tensor<?xi8>` | 0 for padding | |
    | `batch` | `!qfuse.batch` | The rows' sequences, and their places in those | |
    | `extent` | `tensor<?xi32>` | One more than the highest position of the row's sequence in this call | |
    | `ahead` | `tensor<?xi32>` | For a given embedding, how many more follow it directly; in an encoder, how many tokens do. No chunk cuts such a run | |
    | `wanted` | `index` | How many rows get logits | |
    | `deepstack` | `tensor<?xDxf32>` | More embeddings of each, side by side | Outputs: more embeddings, each H wide |
    | `has_deepstack` | `tensor<?xi8>` | Whether a row has those | |
    | `adapter` | `tensor<?x1xf32>` | Its place among `adapters`, from 1 on; 0 for none | |
    | `pixels` | `tensor<?x?x3xf32>` | | The image |
    | `patch_rows`, `patch_columns` | `index` | | Its size in patches |
    | `logits` | `tensor<?xVxf32>` | Output, first if at all: the wanted rows' | |
    | `hidden` | `tensor<?xHxf32>` | Outputs: the hidden states | |

        qfuse.entry @forward inputs [tokens, batch, wanted] outputs [logits]
            model #qfuse.language<...>

    A language model may have the names of `adapters`, and a `pooling` for
    `qfuse_embed`. With `encoder_types` it is an encoder: it gets each sequence
    whole in one chunk, and a token's second coordinate is one of so many types.
    Its logits are a first token's, one for each of the pooling's labels.

    With a `position_table` it refuses positions that the table lacks. With
    `long_from`, all of a sequence's keys turn in another way once it has more
    tokens than that, so the runtime then evaluates it again. `blocks` has the
    first decoder block and the one after the last, if it is not the whole model.

    `--qfuse-digest-forward` sets `digest`. `--qfuse-plan-buffers` replaces the
    function by its `variants`, one for each instruction set, and keeps its
    `signature`. Without a model, it also keeps the `limits`, the `checks`, and the
    `shapes` of the arguments, of the results, and last of each result's rows. Either
    `row_multiple` divides the rows of a call, or each argument's rows need
    `chunk_bytes` of workspace for each 512.

    (C1) `function` is private, and no other entry names it.
    (C2) Its arguments and results are as the ports say, or else they are at
         most 128 sizes and tensors of the C API's types, dynamic only in their
         rows.
    (C3) A module has at most one language model and one tower, whose
         embeddings are equally wide.
    (C4) Only a language model has `adapters` or a `pooling`, or is an encoder.
         It has the hidden state or the logits that its pooling takes.
    (C5) Shapes and limits have no dimensions, and no more symbols than the
         inputs have dynamic axes. A size's shape has one result.
    (C6) `checks` are strings, for a last result of `tensor<1x1xi64>` after
         others.
  }];
  let arguments = (ins FlatSymbolRefAttr:$function,
                       OptionalAttr<DenseI32ArrayAttr>:$input_ports,
                       OptionalAttr<DenseI32ArrayAttr>:$output_ports,
                       OptionalAttr<AnyAttrOf<[QFuse_LanguageAttr,
                                               QFuse_TowerAttr]>>:$model,
                       OptionalAttr<StrArrayAttr>:$adapters,
                       OptionalAttr<QFuse_PoolingAttr>:$pooling,
                       OptionalAttr<QFuse_Count>:$encoder_types,
                       UnitAttr:$position_table,
                       OptionalAttr<QFuse_Count>:$long_from,
                       OptionalAttr<DenseI64ArrayAttr>:$blocks,
                       OptionalAttr<StrAttr>:$digest,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$variants,
                       OptionalAttr<TypeAttrOf<FunctionType>>:$signature,
                       OptionalAttr<QFuse_Count>:$row_multiple,
                       OptionalAttr<AffineMapArrayAttr>:$shapes,
                       OptionalAttr<DictionaryAttr>:$limits,
                       OptionalAttr<StrArrayAttr>:$checks,
                       OptionalAttr<DenseI64ArrayAttr>:$chunk_bytes);
  let builders = [
    OpBuilder<(ins "::llvm::StringRef":$function,
                   CArg<"::llvm::ArrayRef<Port>", "{}">:$inputs,
                   CArg<"::llvm::ArrayRef<Port>", "{}">:$outputs,
                   CArg<"::mlir::Attribute", "nullptr">:$model)>
  ];
  let assemblyFormat = [{
    $function (`inputs` custom<Ports>($input_ports)^)?
    (`outputs` custom<Ports>($output_ports)^)? (`model` $model^)? attr-dict
  }];
  let extraClassDeclaration = [{
    /// The module's entry whose `model` is of that kind; null if it has none.
    template <typename Model>
    static EntryOp find(::mlir::ModuleOp module) {
      for (EntryOp entry : module.getOps<EntryOp>())
        if (::llvm::isa_and_present<Model>(entry.getModelAttr()))
          return entry;
      return nullptr;
    }
    /// Null for another kind of entry.
    LanguageAttr getLanguage();
    TowerAttr getTower();

    ::llvm::SmallVector<Port> getInputs();
    ::llvm::SmallVector<Port> getOutputs();
    bool hasLogits();
    bool isEncoder() { return getEncoderTypes().has_value(); }

    /// The type of an input, for embeddings of `width` and `deepstack` more.
    static ::mlir::Type getPortType(::mlir::MLIRContext *context, Port port,
                                    int64_t width, int64_t deepstack);
  }];
  let hasVerifier = 1;
}

def QFuse_FactorsOp : QFuse_Op<"factors", [InModule]> {
  let summary = "What low-rank adapters add to a layer, not yet applied";
  let description = [{
    The ranks of all adapters lie side by side, in R columns. For a row x of
    a sequence with the adapter a, the language model's calls of `layer` gain

        up * (gains[a] . (down * x))

    where `.` multiplies element by element. `gains[a]` has that adapter's scale
    for its own ranks, and zeros for the others; `gains[0]` is all zeros. `down`
    and `up` will be stored as `type`.

    (C1) `down` is R x K, `up` is N x R, and `gains` has rows of R.
  }];
  let arguments = (ins StrAttr:$layer, FloatElementsAttr<32>:$down,
                       FloatElementsAttr<32>:$up, FloatElementsAttr<32>:$gains,
                       TypeAttrOf<AnyTypeOf<[F16, BF16, F32], "float",
                                            "::mlir::Type">>:$type);
  let assemblyFormat = "$layer `:` $type attr-dict";
  let hasVerifier = 1;
}

def QFuse_StateOp : QFuse_Op<"state", [InModule, Symbol]> {
  let summary = "Memory that each context keeps from call to call";
  let description = [{
    `--qfuse-place-states` sets `offset`: for a cache within each page of its
    group, and otherwise within the context's recurrent state.

        qfuse.state @cache : !qfuse.cache<heads = 8, size = 64>

    (C1) A cache is not local.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<AnyTypeOf<[QFuse_CacheType, QFuse_RecurrentType],
                                            "state", "::mlir::Type">>:$type,
                       OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "$sym_name `:` $type attr-dict";
  let extraClassDeclaration = [{
    /// The groups of a module's caches, in the order of their first ones.
    static ::llvm::SmallVector<runtime::PageGroup> listGroups(::mlir::ModuleOp module);
    /// The number of the cache's group, or else how many there are.
    static size_t findGroup(::llvm::ArrayRef<runtime::PageGroup> groups,
                            CacheType cache);
    /// What a module's other states take of a context.
    static int64_t countRecurrentBytes(::mlir::ModuleOp module);
  }];
  let hasVerifier = 1;
}

def QFuse_OpenOp : QFuse_Op<"open", [UsesSymbols]> {
  let summary = "A state, as earlier calls left it";
  let description = [{
    The op that writes through a handle must be its only user. So a write can be
    in place, and every reader of its result comes after it.

    (C1) `state` names a `qfuse.state` of the result's type.
  }];
  let arguments = (ins FlatSymbolRefAttr:$state);
  let results = (outs AnyTypeOf<[QFuse_CacheType, QFuse_RecurrentType]>:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

#endif // QFUSE_DIALECT_ENTRYOPS_TD
