//===- Matmuls.cpp - Layers in upstream's ops -----------------------------===//

#include "qfuse/Transforms/Fuse/Matmuls.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace qfuse;

bool qfuse::isZeros(Value init) {
  if (auto fill = init.getDefiningOp<linalg::FillOp>())
    init = fill.value();
  return matchPattern(init, m_AnyZeroFloat()) ||
         init.getDefiningOp<tensor::EmptyOp>();
}

func::FuncOp qfuse::buildLayer(ImplicitLocOpBuilder &b, ParamOp param) {
  NameTemplate names = param.getNames();
  Type f32 = b.getF32Type();
  int64_t n = param.getType().getDimSize(0), k = param.getType().getDimSize(1);
  auto output = RankedTensorType::get({ShapedType::kDynamic, n}, f32);
  SmallVector<Type> inputs = {
      RankedTensorType::get({ShapedType::kDynamic, k}, f32)};
  if (names.isStack())
    inputs.push_back(b.getIndexType());
  auto function =
      func::FuncOp::create(b, names.str(), b.getFunctionType(inputs, output));

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(function.addEntryBlock());
  Value x = function.getArgument(0);
  Value member = names.isStack() ? function.getArgument(1) : nullptr;
  Value rows = tensor::DimOp::create(b, x, 0);
  Value start = tensor::EmptyOp::create(b, output, rows);
  if (param.getBias()) {
    Value bias = BiasOp::create(b, RankedTensorType::get(n, f32),
                                param.getSymName(), member);
    start = linalg::BroadcastOp::create(b, bias, start, ArrayRef<int64_t>{0})
                ->getResult(0);
  } else {
    Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
    start = linalg::FillOp::create(b, zero, start).getResult(0);
  }
  Value weight =
      WeightOp::create(b, param.getType(), param.getSymName(), member);
  auto floats = RankedTensorType::get({n, k}, f32);
  if (param.getType().getEncoding())
    weight = quant::DequantizeCastOp::create(b, floats, weight);
  else if (param.getType() != floats)
    weight = arith::ExtFOp::create(b, floats, weight);
  auto product = linalg::MatmulTransposeBOp::create(
      b, b.getLoc(), ValueRange{x, weight}, ValueRange{start});
  func::ReturnOp::create(b, product.getResults());
  return function;
}
