//===- Graph.h - Building a forward pass ----------------------------------===//

#ifndef QFUSE_MODELS_GRAPH_H
#define QFUSE_MODELS_GRAPH_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/IR/Ops.h"
#include "qfuse/Models/Architecture.h"

namespace qfuse {

/// What an architecture describes its mathematics with. Names are those that it
/// declared; the module must already hold their layers' functions.
class Graph : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;

  /// Adds `@forward`, and stands in it.
  Graph(mlir::ModuleOp module, Spelling spelling, int64_t hiddenSize,
        Outputs outputs);

  const Outputs outputs;
  /// Its arguments, as `qfuse.forward` lists them.
  Value tokens, embeddings, positions, visible, extent, logitRows;
  /// What `qfuse.rotate` takes, once the architecture has computed it.
  Value rotation;

  mlir::RankedTensorType rowsOf(int64_t width);

  /// Of these names, the first that the checkpoint has.
  ParamOp findLayer(ArrayRef<std::string> names);
  Value linear(ParamOp layer, Value x);
  Value embed(ParamOp layer);
  /// Over each `size` columns.
  Value rmsNorm(const std::string &module, Value x, int64_t size,
                double epsilon);
  Value rotate(Value x);
  Value columns(Value x, int64_t first, int64_t count, int64_t period);
  Value combine(Combiner kind, Value x, Value other);

  /// Builds `body` as a function of its own, which equal ones can share.
  Value call(const std::string &name, Value x, function_ref<Value(Value)> body);

  void finish(mlir::ValueRange results, int64_t vocabulary,
              int64_t maxPositions, ArrayRef<int32_t> stopTokens);

private:
  mlir::func::FuncOp startFunction(StringRef name, mlir::TypeRange inputs);
  void finishFunction(mlir::func::FuncOp function, mlir::ValueRange results);

  mlir::SymbolTable symbols;
  Spelling spelling;
  mlir::func::FuncOp forward;
};

} // namespace qfuse

#endif // QFUSE_MODELS_GRAPH_H
