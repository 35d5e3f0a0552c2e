//===- GraphTables.cpp - The tensors and sizes of a user's entry ----------===//

#include "qfuse/Emit/TableBuilder.h"

#include "qfuse/ABI/Abi.h"
#include "qfuse/Dialect/Rows.h"

using namespace qfuse;
using llvm::Constant;

namespace {
/// Writes the tables of an entry that has no model.
class GraphWriter {
public:
  GraphWriter(TableBuilder &b, EntryOp entry);
  Constant *describe(int64_t number);

private:
  void encode(mlir::AffineExpr size, std::vector<int64_t> &words);
  Constant *encode(ArrayRef<mlir::AffineExpr> sizes);
  Constant *describeTensor(mlir::Type tensor, mlir::AffineMap shape,
                           mlir::AffineExpr rows);

  TableBuilder &b;
  EntryOp entry;
  mlir::FunctionType type;
  SmallVector<mlir::AffineMap> shapes;
  /// For each symbol, the input and its axis.
  SmallVector<std::array<int64_t, 2>> axes;
};
} // namespace

GraphWriter::GraphWriter(TableBuilder &b, EntryOp entry)
    : b(b), entry(entry), type(*entry.getSignature()),
      shapes(entry.getShapesAttr().getAsValueRange<mlir::AffineMapAttr>()) {
  for (auto [position, input] : llvm::enumerate(type.getInputs()))
    for (auto [axis, size] : llvm::enumerate(shapes[position].getResults()))
      if (!input.isIndex() && !mlir::isa<mlir::AffineConstantExpr>(size))
        axes.push_back({int64_t(position), int64_t(axis)});
}

void GraphWriter::encode(mlir::AffineExpr size, std::vector<int64_t> &words) {
  auto encodeBinary = [&](runtime::SizeOp op) {
    words.push_back(op);
    encode(mlir::cast<mlir::AffineBinaryOpExpr>(size).getLHS(), words);
    encode(mlir::cast<mlir::AffineBinaryOpExpr>(size).getRHS(), words);
  };
  switch (size.getKind()) {
  case mlir::AffineExprKind::Add:
    return encodeBinary(runtime::kSum);
  case mlir::AffineExprKind::Mul:
    return encodeBinary(runtime::kProduct);
  case mlir::AffineExprKind::FloorDiv:
    return encodeBinary(runtime::kFloorQuotient);
  case mlir::AffineExprKind::CeilDiv:
    return encodeBinary(runtime::kCeilQuotient);
  case mlir::AffineExprKind::Mod:
    return encodeBinary(runtime::kRemainder);
  case mlir::AffineExprKind::Constant:
    return llvm::append_values(
        words, runtime::kConstant,
        mlir::cast<mlir::AffineConstantExpr>(size).getValue());
  case mlir::AffineExprKind::SymbolId:
    words.push_back(runtime::kAxis);
    return llvm::append_range(
        words, axes[mlir::cast<mlir::AffineSymbolExpr>(size).getPosition()]);
  case mlir::AffineExprKind::DimId:
    llvm_unreachable("the verifier allows no dimension");
  }
}

Constant *GraphWriter::encode(ArrayRef<mlir::AffineExpr> sizes) {
  std::vector<int64_t> words;
  for (mlir::AffineExpr size : sizes)
    encode(size, words);
  return b.integers(ArrayRef(words), "sizes");
}

Constant *GraphWriter::describeTensor(mlir::Type tensor, mlir::AffineMap shape,
                                      mlir::AffineExpr rows) {
  SmallVector<int64_t> sizes;
  int64_t rowsPerMultiple = 0, bytes = getElementBytes(tensor);
  for (mlir::AffineExpr size : shape.getResults()) {
    auto fixed = mlir::dyn_cast<mlir::AffineConstantExpr>(size);
    sizes.push_back(fixed ? fixed.getValue() : -1);
    if (fixed || entry.getChunkBytes())
      continue;
    mlir::AffineExpr multiple = mlir::getAffineConstantExpr(
        int64_t(*entry.getRowMultiple()), entry.getContext());
    fixed =
        mlir::dyn_cast<mlir::AffineConstantExpr>(size.replaceSymbols(multiple));
    rowsPerMultiple = fixed ? fixed.getValue() : 0;
  }
  auto own = mlir::cast<mlir::ShapedType>(tensor);
  return b.record(
      {b.integer(*getApiType(own.getElementType())),
       b.integer(std::ssize(sizes)), b.integers(ArrayRef(sizes), "shape"),
       b.integer(rowsPerMultiple), encode(shape.getResults()), encode(rows),
       b.integer(RowShape::of(own)->width * bytes), b.integer(bytes)});
}

Constant *GraphWriter::describe(int64_t number) {
  std::vector<Constant *> tensors, limits, checks;
  SmallVector<mlir::AffineExpr> sizes;
  for (auto [input, shape] : llvm::zip(type.getInputs(), shapes)) {
    if (input.isIndex()) {
      sizes.push_back(shape.getResult(0));
      continue;
    }
    RowShape own = *RowShape::of(mlir::cast<mlir::ShapedType>(input));
    mlir::AffineExpr rows =
        own.isDynamic()
            ? countRows(shape, own.width)
            : mlir::getAffineConstantExpr(own.rows, entry.getContext());
    tensors.push_back(describeTensor(input, shape, rows));
  }
  int64_t inputs = std::ssize(tensors);
  for (auto [position, result] : llvm::enumerate(type.getResults()))
    tensors.push_back(describeTensor(result,
                                     shapes[type.getNumInputs() + position],
                                     shapes.back().getResult(position)));
  if (mlir::DictionaryAttr all = entry.getLimitsAttr()) {
    for (mlir::NamedAttribute limit : all) {
      mlir::AffineMap margins =
          mlir::cast<mlir::AffineMapAttr>(limit.getValue()).getValue();
      limits.push_back(
          b.record({b.string(limit.getName()), encode(margins.getResults()),
                    b.integer(margins.getNumResults())}));
    }
  }
  if (mlir::ArrayAttr all = entry.getChecksAttr()) {
    tensors.pop_back();
    checks.push_back(b.string("a check failed"));
    for (StringRef message : all.getAsValueRange<mlir::StringAttr>())
      checks.push_back(b.string(message));
  }
  std::optional<ArrayRef<int64_t>> chunkBytes = entry.getChunkBytes();
  return b.record(
      {b.integer(number), b.string(entry.getFunction()), b.integer(inputs),
       b.integer(std::ssize(tensors) - inputs),
       b.integer(int64_t(*entry.getRowMultiple())), b.array(tensors, "tensors"),
       encode(sizes), b.integer(std::ssize(sizes)),
       chunkBytes ? b.integers(*chunkBytes, "chunk_bytes") : b.null(),
       b.array(limits, "limits"), b.integer(std::ssize(limits)),
       b.array(checks, "checks"), b.integer(std::ssize(checks))});
}

Constant *qfuse::buildGraphTables(TableBuilder &b, EntryOp entry,
                                  int64_t number) {
  return GraphWriter(b, entry).describe(number);
}
