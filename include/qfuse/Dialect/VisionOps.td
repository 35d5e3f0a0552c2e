//===- VisionOps.td - From an image to tokens -----------------------------===//

#ifndef QFUSE_DIALECT_VISIONOPS_TD
#define QFUSE_DIALECT_VISIONOPS_TD

include "qfuse/Dialect/RowOps.td"

def QFuse_PatchesOp : QFuse_RowOp<"patches",
    (ins QFuse_RowsOf<I32>:$coordinates,
         3DTensorOf<[F32]>:$pixels,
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
    (ins QFuse_RowsOf<I32>:$coordinates, Index:$rows, Index:$columns,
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
