//===- VisionOps.td - From an image to tokens -----------------------------===//

#ifndef QFUSE_DIALECT_VISIONOPS_TD
#define QFUSE_DIALECT_VISIONOPS_TD

include "qfuse/Dialect/RowOps.td"

def QFuse_TowerOp : QFuse_Op<"tower", [InModule]> {
  let summary = "The function behind `qfuse_encode_image`";
  let description = [{
    `function` takes a whole image, with a row for each square patch of
    `patch_size` pixels. The `merge` x `merge` patches of one token follow each
    other; both they and the tokens are in reading order. With a `class_token`,
    one more row comes last.

    | Argument | Meaning |
    |---|---|
    | `tensor<?xi32>` | -1 for a patch, and 0 for the class token |
    | `tensor<?x3xi32>` | 0, and the patch's row and column; -1 for the class token |
    | `tensor<?x?x3xf32>` | The pixels |
    | `index`, `index` | How many rows and columns of patches there are |

    It returns each token's embedding, and then `deepstack` more of them. An
    `image_size` is the only height and width that it takes. Scheduling and
    `digest` are as for `qfuse.forward`.

    (C1) A module has at most one.
    (C2) Its embeddings are as wide as those of any `qfuse.forward`.
  }];
  let arguments = (ins OptionalAttr<FlatSymbolRefAttr>:$function,
                       QFuse_Count:$patch_size, QFuse_Count:$merge,
                       DefaultValuedAttr<I64Attr, "0">:$image_size,
                       UnitAttr:$class_token, QFuse_Count:$embedding_size,
                       DefaultValuedAttr<I64Attr, "0">:$deepstack,
                       OptionalAttr<StrAttr>:$digest,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$entries);
  let assemblyFormat = "($function^)? attr-dict";
  let extraClassDeclaration = [{
    /// Null if the module has none.
    static TowerOp of(::mlir::ModuleOp module);
  }];
  let hasVerifier = 1;
}

def QFuse_PatchesOp : QFuse_RowOp<"patches",
    (ins QFuse_RowOf<I32>:$coordinates,
         Arg<AnyTypeOf<[3DTensorOf<[F32]>, MemRefRankOf<[F32], [3]>]>, "",
             [MemRead]>:$pixels,
         QFuse_Count:$size, QFuse_Count:$frames),
    "$coordinates `of` $pixels"> {
  let summary = "Each patch's pixels, as a convolution's weight wants them";
  let description = [{
    A row is 3 colours x `frames` x `size` x `size`, where every frame is the
    same image. A negative coordinate counts as 0.

    (C1) There are three coordinates and three colours.
  }];
}

// A table of `side` x `side` entries is stretched so that its corners lie on
// those of the image's `rows` x `columns` patches.
class QFuse_GridOp<string mnemonic, Type element> : QFuse_RowOp<mnemonic,
    (ins QFuse_RowOf<I32>:$coordinates, Index:$rows, Index:$columns,
         QFuse_Count:$side, UnitAttr:$class_token),
    "$coordinates `in` $rows `,` $columns", element>;

def QFuse_CornersOp : QFuse_GridOp<"corners", I32> {
  let summary = "The four entries of a square table around each patch";
  let description = [{
    The table's corners lie on the image's, and its entries are numbered in
    reading order. With a `class_token` they start from 1, and that token gets
    entry 0.

    (C1) There are three coordinates, and four results.
  }];
}

def QFuse_NearnessOp : QFuse_GridOp<"nearness", F32> {
  let summary = "The bilinear weights of `qfuse.corners`' entries";
  let description = [{
    (C1) There are three coordinates, and four results.
  }];
}

def QFuse_MergeOp : QFuse_Op<"merge", [Pure]> {
  let summary = "Join each few rows into one";
  let description = [{
    Rows that are left over are dropped.

    (C1) The result is a whole number of times as wide.
  }];
  let arguments = (ins QFuse_Rows:$input);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_VISIONOPS_TD
