//===- ExpertOps.td - Mixtures of experts ---------------------------------===//
//
// A token keeps its one row throughout. Between the grouped matmuls, that row
// has a "piece" for each expert that the token chose, so that the usual row ops
// apply:
//
//     %experts = qfuse.top_k %scores                      ? x 8
//     %weights = qfuse.pick %scores, %experts             ? x 8
//     %gates   = qfuse.grouped_matmul %x by %experts      ? x (8 * 1280)
//     ...
//     %outputs = qfuse.grouped_matmul %h by %experts      ? x (8 * 4096)
//     %y       = qfuse.mix %outputs, %weights             ? x 4096
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_EXPERTOPS_TD
#define QFUSE_DIALECT_EXPERTOPS_TD

include "qfuse/Dialect/RowOps.td"

def QFuse_SoftmaxOp : QFuse_RowOp<"softmax", (ins QFuse_Rows:$input), "$input"> {
  let summary = "Turn a row into probabilities";
  let description = [{
    (C1) The result is as wide.
  }];
}

def QFuse_TopKOp : QFuse_RowOp<"top_k", (ins QFuse_Rows:$scores), "$scores", I32,
                               [QFuse_Splits<"Rows">]> {
  let summary = "The columns of a row's highest scores";
  let description = [{
    Highest first, and of equal ones the leftmost. They are distinct whatever
    the scores are.

    (C1) The result is no wider than the scores.
  }];
}

def QFuse_PickOp : QFuse_RowOp<"pick",
    (ins QFuse_Rows:$scores, QFuse_RowsOf<I32>:$columns, UnitAttr:$normalize,
         F32Attr:$scale),
    "$scores `,` $columns"> {
  let summary = "Make the chosen scores into weights";
  let description = [{
        result[m, j] = scale * scores[m, columns[m, j]]

    To `normalize`, it is divided by the sum of the chosen scores, plus 1e-20.

    (C1) The result is as wide as `columns`.
  }];
  let extraClassDeclaration = [{
    static constexpr double kEpsilon = 1e-20;
  }];
}

def QFuse_MixOp : QFuse_RowOp<"mix",
    (ins QFuse_Rows:$pieces, QFuse_Rows:$weights), "$pieces `,` $weights"> {
  let summary = "The weighted sum of a row's pieces";
  let description = [{
        result[m, i] = sum over j of weights[m, j] * pieces[m, j * n + i]

    (C1) A row has one piece of the result's width n for each weight.
  }];
}

def QFuse_GroupedMatmulOp
    : QFuse_Op<"grouped_matmul", [Pure, QFuse_Splits<"Own">]> {
  let summary = "Multiply each row by the experts that it chose";
  let description = [{
    Piece j of row m of the result is what the layer numbered `experts[m, j]`
    gives for that row of the input, or for its piece j. The layers are the
    members of `stacks`, which may differ in all but their shape, and `numbers`
    lists those of each stack. The weights of an expert that no row chose are
    not read.

        %y = qfuse.grouped_matmul %x by %experts in %most, %other
            {numbers = [array<i32: 0, 2, 3>, array<i32: 1>]} : ...

    (C1) The stacks are weights of N x K, and have each number from 0 on once.
    (C2) A row of the input is K wide or has pieces of K, and the result's
         pieces are N wide.
    (C3) `experts` is the `qfuse.top_k` of one score for each member, or in a
         GPU's program is attached.
  }];
  let arguments = (ins QFuse_Rows:$input, QFuse_RowsOf<I32>:$experts,
                       Variadic<AnyRankedTensor>:$stacks,
                       TypedArrayAttrBase<DenseI32ArrayAttr, "lists">:$numbers);
  let results = (outs QFuse_Rows:$result);
  let assemblyFormat = [{
    $input `by` $experts `in` $stacks attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int32_t> getNumbersOf(size_t stack);
    int64_t countExperts();
    /// `stack` is the `qfuse.weight` of the whole of `param`.
    void addStack(::mlir::Value stack, ParamOp param);
    void removeStack(::mlir::Value stack);
  }];
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_EXPERTOPS_TD
