//===- SegmentOps.td - A batch's segments, and their tasks ----------------===//

#ifndef QFUSE_DIALECT_SEGMENTOPS_TD
#define QFUSE_DIALECT_SEGMENTOPS_TD

include "qfuse/Dialect/ScheduleOps.td"

// Memory of the runtime, whose size the IR does not know.
def QFuse_AnyBytes : Type<CPred<[{$_self == ::mlir::MemRefType::get(
    ::mlir::ShapedType::kDynamic, ::mlir::IntegerType::get($_self.getContext(), 8))}]>,
    "memref<?xi8>", "::mlir::MemRefType">,
    BuildableType<"::mlir::MemRefType::get(::mlir::ShapedType::kDynamic, $_builder.getI8Type())">;

def QFuse_SegmentOp : QFuse_Op<"segment", [Pure]> {
  let summary = "The `runtime::Segment` that a row of a batch belongs to";
  let arguments = (ins QFuse_AnyBytes:$batch, Index:$row);
  let results = (outs Index:$first_row, Index:$rows, Index:$past,
                      QFuse_AnyBytes:$visible, QFuse_AnyBytes:$pages);
  let assemblyFormat = "$batch `[` $row `]` attr-dict";
}

def QFuse_RowStateOp : QFuse_Op<"row_state", [Pure]> {
  let summary = "Where a row of a batch reads and writes its recurrent state";
  let description = [{
    `before` and `after` may be the same memory.
  }];
  let arguments = (ins QFuse_AnyBytes:$batch, Index:$row);
  let results = (outs QFuse_AnyBytes:$before, QFuse_AnyBytes:$after);
  let assemblyFormat = "$batch `[` $row `]` attr-dict";
}

def QFuse_PageOp : QFuse_Op<"page", [Pure]> {
  let summary = "The page at one entry of a segment's table";
  let arguments = (ins QFuse_AnyBytes:$pages, Index:$entry);
  let results = (outs QFuse_AnyBytes:$result);
  let assemblyFormat = "$pages `[` $entry `]` attr-dict";
}

def QFuse_CacheTypeAttr : TypeAttrOf<QFuse_CacheType>;

def QFuse_AppendOp : QFuse_Op<"append", [
    OptionalTypesMatchWith<"values are like keys", "keys", "values", "$_self">]> {
  let summary = "Put one token's keys and values into a page of the cache";
  let description = [{
    `page` starts at the first head's piece; CacheLayout.h draws the rest.
  }];
  let arguments = (ins Arg<QFuse_Floats, "", [MemRead]>:$keys,
                       Arg<Optional<QFuse_Floats>, "", [MemRead]>:$values,
                       Arg<QFuse_Bytes, "", [MemWrite]>:$page, Index:$token,
                       QFuse_CacheTypeAttr:$cache);
  let assemblyFormat = [{
    $keys (`,` $values^)? `into` $page `[` $token `]` attr-dict `:` type($keys) `,`
    type($page)
  }];
}

def QFuse_AttendOp : QFuse_Op<"attend", [AttrSizedOperandSegments]> {
  let summary = "One task of a `qfuse.attention`";
  let description = [{
    Takes run number `head` of `group` heads of queries, in up to `rows` rows
    from `first_row` to `end_row`. The first is in slot `first_slot`. So many
    runs as `sharers` says share each head of keys.
    The pages that they see are cut into `spans`, and the task takes number
    `span`. For each row and head of queries, `totals` gets the highest score
    and the sum of the weights under it.

    `pages` is a segment's table from this cache's group on, with `stride`
    entries for each page, and the cache starts at `offset` in each. A local
    cache's `pages` are the pages themselves. All its rows are in `first_slot`,
    and it uses neither `visible` nor `totals`. The first row's `bias` starts at
    `bias_row`; its other attributes are as for `qfuse.attention`.

    The queries and their sums lie in `scratch`, since large heads would not fit
    a small stack.
  }];
  let arguments = (ins Arg<QFuse_Matrix, "", [MemRead]>:$queries, Index:$head,
                       Index:$first_row, Index:$end_row, Index:$first_slot,
                       Arg<QFuse_Bytes, "", [MemRead]>:$pages, Index:$offset,
                       Arg<QFuse_Bytes, "", [MemRead]>:$visible,
                       Index:$span, Index:$spans,
                       Arg<QFuse_Matrix, "", [MemWrite]>:$into,
                       Arg<QFuse_Matrix, "", [MemWrite]>:$totals,
                       Arg<QFuse_Bytes, "", [MemRead, MemWrite]>:$scratch,
                       Arg<Optional<QFuse_Floats>, "", [MemRead]>:$sinks,
                       Arg<Optional<AnyStridedMemRefOfRank<1>>, "", [MemRead]>:$ahead,
                       Arg<Optional<QFuse_Matrix>, "", [MemRead]>:$bias,
                       Optional<Index>:$bias_row,
                       QFuse_CacheTypeAttr:$cache, QFuse_Count:$rows,
                       QFuse_Count:$group, QFuse_Count:$sharers,
                       QFuse_Count:$stride, F64Attr:$scale,
                       UnitAttr:$bias_per_query, UnitAttr:$bias_per_head);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let extraClassDeclaration = [{
    /// For whole tiles of queries, each with its sums, its scores for one page
    /// and a few registers, on any instruction set; and for a page's latent values.
    int64_t getScratchBytes();
  }];
}

def QFuse_JoinSpansOp : QFuse_Op<"join_spans"> {
  let summary = "Join what the spans of a `qfuse.attend` gave for one row";
  let description = [{
    Span s has row `row` + s * `rows` of `sums` and of `totals`. Each of the
    `heads` of `size` gets the mean of its spans' sums, by their total weights.
  }];
  let arguments = (ins Arg<QFuse_Matrix, "", [MemRead]>:$sums,
                       Arg<QFuse_Matrix, "", [MemRead, MemWrite]>:$totals,
                       Index:$row, Index:$rows, Index:$spans,
                       Arg<QFuse_Matrix, "", [MemWrite]>:$into,
                       QFuse_Count:$heads, QFuse_Count:$size);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def QFuse_ConvolveColumnsOp : QFuse_Op<"convolve_columns"> {
  let summary = "One task of a `qfuse.convolve`";
  let description = [{
    Takes `count` of the `width` columns from `first` on, through all rows. At
    `offset`, a row's state holds the last rows of input, one fewer than the
    `taps`.
  }];
  let arguments = (ins Arg<QFuse_Matrix, "", [MemRead]>:$input,
                       Arg<QFuse_Floats, "", [MemRead]>:$weights, Index:$first,
                       Arg<QFuse_Bytes, "", [MemRead, MemWrite]>:$batch,
                       Index:$offset, Arg<QFuse_Matrix, "", [MemWrite]>:$into,
                       QFuse_Count:$count, QFuse_Count:$width, QFuse_Count:$taps);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def QFuse_DeltaColumnsOp : QFuse_Op<"delta_columns"> {
  let summary = "One task of a `qfuse.delta_rule`";
  let description = [{
    Takes `count` columns of one head's values from `first` on, through all
    rows. At `offset`, a row's state holds `key_size` x `count` floats for each
    such task in turn. `group` heads of `value_size` share their keys.
  }];
  let arguments = (ins Arg<QFuse_Matrix, "", [MemRead]>:$queries,
                       Arg<QFuse_Matrix, "", [MemRead]>:$keys,
                       Arg<QFuse_Matrix, "", [MemRead]>:$values,
                       Arg<QFuse_Matrix, "", [MemRead]>:$decays,
                       Arg<QFuse_Matrix, "", [MemRead]>:$rates, Index:$first,
                       Arg<QFuse_Bytes, "", [MemRead, MemWrite]>:$batch,
                       Index:$offset, Arg<QFuse_Matrix, "", [MemWrite]>:$into,
                       QFuse_Count:$count, QFuse_Count:$key_size,
                       QFuse_Count:$value_size, QFuse_Count:$group);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

#endif // QFUSE_DIALECT_SEGMENTOPS_TD
