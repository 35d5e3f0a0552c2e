//===- Rows.h - A tensor as rows ------------------------------------------===//
//
// Scheduling sees every tensor as rows, each of which is contiguous. The row
// axis is the dynamic one, which only axes of 1 may precede. A static tensor's
// is its first axis over 1, short of the last:
//
//     tensor<?x4x16xf32>    ? rows of 64
//     tensor<1x8x16xf32>    8 rows of 16
//     tensor<16xf32>        1 row of 16
//
// All dynamic tensors that a function takes have equally many rows. Every other
// has a fixed multiple of those, so memory can be planned before the call. In a
// function that states its shapes, each argument has its own number of rows,
// and every other tensor a fixed multiple of one of them.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_ROWS_H
#define QFUSE_DIALECT_ROWS_H

#include "qfuse/Dialect/Ops.h"

namespace qfuse {

struct RowShape {
  /// None for a tensor that is dynamic in more than its rows.
  static std::optional<RowShape> of(mlir::ShapedType type);
  static std::optional<RowShape> of(mlir::Value value);

  /// None if the whole tensor is one row.
  std::optional<unsigned> axis;
  /// `rows` may be dynamic, and `width` counts elements.
  int64_t rows = 1, width = 1;

  bool isDynamic() const { return mlir::ShapedType::isDynamic(rows); }
};

/// A boolean or a narrow integer takes a whole byte.
int64_t getElementBytes(mlir::Type shaped);

/// The `qfuse_type` of an element; none if the C API has none.
std::optional<int32_t> getApiType(mlir::Type element);

/// Whether the function's arguments and results have a `qfuse.shape`.
bool statesShapes(mlir::Operation *function);
/// Those of the arguments and then of the results; null where one has none.
llvm::SmallVector<mlir::Attribute> getStatedShapes(mlir::Operation *function);
/// How many rows of that width the elements of a stated shape make.
mlir::AffineExpr countRows(mlir::AffineMap shape, int64_t width);

/// `times` / `per` rows for each of `origin`'s, or just `times` without one.
struct RowCount {
  /// None where the count is not of that form.
  static std::optional<RowCount> of(mlir::Value tensor);
  static std::optional<RowCount> ofIndex(mlir::Value index);
  /// That of each of a function's dynamic arguments.
  static std::optional<RowCount> ofArguments(mlir::Block &body);
  /// The rows that a dispatchable op works through.
  static std::optional<RowCount> ofWork(mlir::Operation *op);

  /// An argument of the function: a tensor, or the count itself.
  mlir::Value origin;
  int64_t times = 1, per = 1;

  std::optional<RowCount> scale(int64_t more, int64_t fewer) const;
  /// The most rows that one chunk can give.
  int64_t getCapacity() const;
  mlir::Value build(mlir::ImplicitLocOpBuilder &b) const;

  bool operator==(const RowCount &) const = default;
};

/// Whether the op's result is the memory of its first operand: a reshape that
/// keeps the rows or has static shapes, or `qfuse.take_rows`.
bool isView(mlir::Operation *op);

/// `value`, or for a dispatch's result what that yields.
mlir::Value seeThroughDispatch(mlir::Value value);
/// Likewise, and through views: the value that owns the memory.
mlir::Value findOwner(mlir::Value value);

/// The operands, and the values from outside that its regions use.
llvm::SmallVector<mlir::Value> getInputs(mlir::Operation *op);

/// Whether the tasks that make `input` in a dispatch of that `split` make all
/// that the same tasks of `op` read of it.
bool canFollow(Dispatchable op, mlir::Value input, Split split);

} // namespace qfuse

#endif // QFUSE_DIALECT_ROWS_H
