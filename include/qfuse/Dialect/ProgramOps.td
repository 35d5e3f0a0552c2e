//===- ProgramOps.td - What a GPU runs, and how the host starts it --------===//
//
// The host passes a program "words" of 64 bits. The first two are its rows and
// its columns, and one workgroup runs for each tile of those.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_PROGRAMOPS_TD
#define QFUSE_DIALECT_PROGRAMOPS_TD

include "qfuse/Dialect/SegmentOps.td"

def QFuse_ProgramOp
    : QFuse_Op<"program", [InModule, Symbol, UsesSymbols, IsolatedFromAbove,
                           SingleBlock, NoTerminator]> {
  let summary = "The work of one launch on a GPU";
  let description = [{
    The region's arguments are the words, and its ops those of a dispatch.
    `qfuse.attach` and `qfuse.keep` tie their values to memory. A program for
    `qfuse_linear` names its `kernel` instead.

    | Job | A workgroup takes |
    |---|---|
    | `rows` | One row of each op in turn |
    | `prepare` | One row, to apply the sides that work on the input, and some terms of their rank |
    | `multiply` | A tile of a chain of matmuls and formulas |
    | `attend`, `join` | Some queries over a span of pages; one head of one row over all spans |
    | `convolve`, `recur` | Some columns of a delta net, through all rows |
    | `sort`, `gather` | The rows that chose one expert; as `prepare`, for one choice |
    | `choices`, `experts` | A tile of one choice's product; of one expert's, after `sort` |

    A launch takes the first of the `tiles` that allows its rows and that the
    device can run. Generating replaces the region by `grids`, and makes a
    `gpu.module` named `PROGRAM_N` for tile N.

        qfuse.program @mlp_1 multiply tiles [#qfuse.warp_tile<...>] {
        ^bb0(%rows: i64, %columns: i64, %a: i64, %b: i64, %c: i64):
          %w = qfuse.attach %b : tensor<128x256x!quant.any<u4:f32>, ...>
          ...
          qfuse.keep %y at %c stride %stride : tensor<?x128xf32>
        }

    (C1) It has a region, a `kernel` in fragments or a grid for each tile.
    (C2) The region's arguments are at least two words, and its ops suit the
         job. Each has its operands from `qfuse.attach` or from an earlier op.
    (C3) The last tile is for any device and any rows.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, QFuse_Job:$job,
                       OptionalAttr<FlatSymbolRefAttr>:$kernel,
                       TypedArrayAttrBase<QFuse_WarpTileAttr, "tiles">:$tiles,
                       OptionalAttr<TypedArrayAttrBase<QFuse_GridAttr,
                                                       "grids">>:$grids);
  let regions = (region MaxSizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name $job (`of` $kernel^)? `tiles` $tiles (`grids` $grids^)? ($region^)?
    attr-dict
  }];
  let extraClassDeclaration = [{
    /// Kernels are numbered through the module's programs and their tiles.
    int64_t getFirstKernel();
    std::string getModuleName(size_t tile) {
      return (getSymName() + "_" + ::llvm::Twine(tile)).str();
    }
  }];
  let hasRegionVerifier = 1;
}

def QFuse_AttachOp : QFuse_Op<"attach", [Pure, HasParent<"ProgramOp">]> {
  let summary = "A value that lies in the device's memory";
  let description = [{
    A tensor has `rows`, which are `stride` bytes apart. A weight and a batch
    have just an address, and a state its offset.
  }];
  let arguments = (ins I64:$address, Variadic<I64>:$stride_and_rows);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $address (`,` $stride_and_rows^)? attr-dict `:` type($result)
  }];
}

def QFuse_KeepOp : QFuse_Op<"keep", [HasParent<"ProgramOp">]> {
  let summary = "Where a program puts a value";
  let description = [{
    A value that is not kept is computed wherever it is read; or if it is a
    sum, once by each workgroup, in shared memory. With `own`, this gives the
    workspace that the value's op needs while it runs.
  }];
  let arguments = (ins AnyType:$value, I64:$address, Optional<I64>:$stride,
                       UnitAttr:$own);
  let assemblyFormat = [{
    $value (`own` $own^)? `at` $address (`stride` $stride^)? attr-dict `:`
    type($value)
  }];
}

def QFuse_LaunchOp : QFuse_Op<"launch", [UsesSymbols]> {
  let summary = "Have the device run a program, after all earlier ones";
  let description = [{
    Bytes are passed as their address.

    (C1) `program` names a `qfuse.program`, which takes so many words.
  }];
  let arguments = (ins QFuse_PoolType:$pool, FlatSymbolRefAttr:$program,
                       Variadic<AnyTypeOf<[Index, I64, QFuse_Bytes]>>:$words);
  let assemblyFormat = "$program `(` $words `)` `on` $pool attr-dict `:` type($words)";
}

def QFuse_OnDeviceOp : QFuse_Op<"on_device"> {
  let summary = "The device's copy of a weight, an array or a constant";
  let arguments = (ins QFuse_PoolType:$pool, QFuse_AnyBytes:$bytes);
  let results = (outs QFuse_AnyBytes:$result);
  let assemblyFormat = "$bytes `on` $pool attr-dict";
}

#endif // QFUSE_DIALECT_PROGRAMOPS_TD
