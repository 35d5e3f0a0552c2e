//===- ScheduleOps.td - Kernels, and when they run ------------------------===//

#ifndef QFUSE_DIALECT_SCHEDULEOPS_TD
#define QFUSE_DIALECT_SCHEDULEOPS_TD

include "qfuse/Dialect/ModelOps.td"

def QFuse_Bytes : MemRefRankOf<[I8], [1]>;
def QFuse_Floats : MemRefRankOf<[F32], [1]>;
def QFuse_Matrix : MemRefRankOf<[F32], [2]>;

def QFuse_KernelOp : QFuse_Op<"kernel", [InModule, Symbol]> {
  let summary = "One distinct matmul, shared by all layers like it";
  let description = [{
    A kernel is specialised to everything about a weight but its N. It is
    `narrow` if it serves layers with too few channels to fill a GPU. On a CPU,
    `tiles` lists for each instruction set its loop nests, by rising row count.
    On a GPU it may list warp tiles, in the place of the target's.

        qfuse.kernel @u4_g64_bias_f16_k2048 int8
            : tensor<?x2048x!quant.any<u4:f32>, #qfuse.layout<...>>

    (C1) `type` is a weight with a complete layout.
    (C2) Only a weight whose values are bytes takes int8 activations.
    (C3) A layout in fragments takes floats. Of the others, none takes f16, and
         only a weight of bf16 or of narrower floats may take bf16.
    (C4) In each list, tiles take ever more rows, up to 64, and none is wider
         than a panel. The last takes any number, so it stages a panel or
         nothing.
    (C5) Only the last, or one before a panel, repeats without staging. Its
         `rows` are even, since some targets pack them in pairs.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, QFuse_ActivationsAttr:$activations,
                       TypeAttrOf<AnyRankedTensor>:$type, UnitAttr:$narrow,
                       OptionalAttr<DictionaryAttr>:$tiles);
  let assemblyFormat = [{
    $sym_name `` $activations (`narrow` $narrow^)? `:` $type attr-dict
  }];
  let hasVerifier = 1;
}

def QFuse_PackRowOp
    : QFuse_Op<"pack_row", [UsesSymbols, AttrSizedOperandSegments]> {
  let summary = "Pack one row of activations for a kernel";
  let description = [{
    Packs row `row` of `input` as row `slot` of `packed`. Kernels of other
    widths may lay out their records differently: the same quantized values
    then go into `other_packed` too, for `other_kernels`.

    (C1) `kernel` names a kernel, and `input` has its K.
    (C2) Each other kernel has a buffer, and the same blocks and activations.
    (C3) There are `weights` exactly if the kernel's sides work on the input,
         and then no other kernels.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Arg<QFuse_Matrix, "", [MemRead]>:$input, Index:$row,
                       Arg<QFuse_Bytes, "", [MemWrite]>:$packed, Index:$slot,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$other_kernels,
                       Arg<Variadic<QFuse_Bytes>, "", [MemWrite]>:$other_packed,
                       Arg<Optional<QFuse_Bytes>, "", [MemRead]>:$weights);
  let assemblyFormat = [{
    $kernel $input `[` $row `]` `into` $packed `[` $slot `]`
    (`and` $other_kernels^ `into` $other_packed)? (`for` $weights^)? attr-dict
    `:` type($input) `,` type($packed) (`,` type($other_packed)^)?
    (`for` type($weights)^)?
  }];
}

def QFuse_LookupOp : QFuse_Op<"lookup", [UsesSymbols]> {
  let summary = "Dequantize one channel of a kernel's packed weights";
  let description = [{
    So a tied embedding needs no second copy. `into` must have room for whole
    steps after its end.

    (C1) `kernel` names a kernel, and `into` has its K.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Arg<QFuse_Bytes, "", [MemRead]>:$weights, Index:$channel,
                       Arg<QFuse_Floats, "", [MemWrite]>:$into);
  let assemblyFormat = [{
    $kernel $weights `[` $channel `]` `into` $into attr-dict `:` type($weights)
    `,` type($into)
  }];
}

def QFuse_RunOp : QFuse_Op<"run", [UsesSymbols]> {
  let summary = "Run one loop nest of a kernel over a range of strips";
  let description = [{
    Multiplies the first `rows` rows of `packed` by strips `first_strip` to
    `end_strip` of `weights`, and stores the products in `output` from row
    `first_row` on. It neither allocates nor starts threads, and reads nothing
    of `weights` but those strips. `packed` must hold whole tiles of rows.

    (C1) `kernel` names a kernel.
    (C2) There is `scratch` exactly if the tile stages a panel.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, QFuse_TileAttr:$tile,
                       Arg<QFuse_Bytes, "", [MemRead]>:$weights,
                       Index:$first_strip, Index:$end_strip,
                       Arg<QFuse_Bytes, "", [MemRead]>:$packed, Index:$rows,
                       Arg<QFuse_Matrix, "", [MemWrite]>:$output,
                       Index:$first_row,
                       Arg<Optional<QFuse_Bytes>, "",
                           [MemRead, MemWrite]>:$scratch);
  let assemblyFormat = [{
    $kernel `tile` $tile $weights `[` $first_strip `to` $end_strip `]` `,`
    $packed `[` $rows `]` `into` $output `[` $first_row `]`
    (`using` $scratch^)? attr-dict `:` type($weights) `,` type($packed) `,`
    type($output) (`,` type($scratch)^)?
  }];
  let hasVerifier = 1;
}

def QFuse_AddOutliersOp : QFuse_Op<"add_outliers", [UsesSymbols]> {
  let summary = "Add the products of the inputs that int8 left out";
  let description = [{
    Packing takes a row's few outliers out of their blocks, and lists them. This
    follows the `qfuse.run` of the same operands, and adds each outlier times
    its weights to `output`, in f32. The strips are at most one panel.
    `tile` is the kernel's first, whose prefetching this carries on.

    (C1) `kernel` names a kernel with int8 activations.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, QFuse_TileAttr:$tile,
                       Arg<QFuse_Bytes, "", [MemRead]>:$weights,
                       Index:$first_strip, Index:$end_strip,
                       Arg<QFuse_Bytes, "", [MemRead]>:$packed, Index:$rows,
                       Arg<QFuse_Matrix, "", [MemRead, MemWrite]>:$output,
                       Index:$first_row);
  let assemblyFormat = [{
    $kernel `tile` $tile $weights `[` $first_strip `to` $end_strip `]` `,`
    $packed `[` $rows `]` `into` $output `[` $first_row `]` attr-dict `:`
    type($weights) `,` type($packed) `,` type($output)
  }];
}

def QFuse_CheckWeightsOp : QFuse_Op<"check_weights"> {
  let summary = "Hold weights to their checksum, if this is their first use";
  let description = [{
    `weights` starts at a layer, or at an array. If they are damaged, the pool
    skips all further loops, and the call fails. Only the caller's thread may
    run this: outside an `scf.forall`, or in one of a single iteration.
  }];
  let arguments = (ins QFuse_PoolType:$pool, QFuse_Bytes:$weights);
  let assemblyFormat = "$weights `on` $pool attr-dict `:` type($weights)";
}

def QFuse_ScratchOp : QFuse_Op<"scratch", [NoMemoryEffect]> {
  let summary = "The memory that belongs to the running thread";
  let description = [{
    Valid inside an `scf.forall`, for one iteration. The entry point's
    `qfuse.scratch` attribute gives its size.
  }];
  let results = (outs QFuse_Bytes:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def QFuse_ParallelOp : QFuse_Op<"parallel", [UsesSymbols]> {
  let summary = "The runtime's parallel-for";
  let description = [{
    Cuts 0 to `count` into ranges, has the pool's threads call

        task(begin, end, scratch, captures...)

    on each, and waits for them all.

    A "stretch" is a run of iterations that goes through some layers' weights
    once, from start to end. `stretches` has their lengths, and repeats until
    `count`; without it the loop is one stretch. A NUMA node's threads take the
    same part of each stretch as that node holds of each layer.

    (C1) `task` is a function of that signature.
  }];
  let arguments = (ins QFuse_PoolType:$pool, FlatSymbolRefAttr:$task,
                       Index:$count, Variadic<AnyType>:$captures,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr,
                           [DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>>:$stretches);
  let assemblyFormat = [{
    $task `(` $captures `)` `count` $count `on` $pool attr-dict
    (`:` type($captures)^)?
  }];
}

#endif // QFUSE_DIALECT_SCHEDULEOPS_TD
