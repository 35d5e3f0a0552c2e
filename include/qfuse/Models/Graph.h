//===- Graph.h - Building a forward pass ----------------------------------===//

#ifndef QFUSE_MODELS_GRAPH_H
#define QFUSE_MODELS_GRAPH_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Models/Architecture.h"

namespace qfuse {

/// What an architecture describes its mathematics with. Names are those that it
/// declared; the module must already hold their layers' functions.
class Graph : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;

  Graph(mlir::ModuleOp module, Spelling spelling);

  /// These add `@forward` or `@tower`, and stand in it.
  void startForward(int64_t hiddenSize, int64_t deepstackCount);
  void startTower();
  /// Ends it, and stands before it, where its `qfuse.forward` or `qfuse.tower`
  /// belongs.
  mlir::FlatSymbolRefAttr finish(mlir::ValueRange results);

  /// Its arguments, as those two ops list them.
  Value tokens, coordinates;
  Value embeddings, visible, extent, logitRows, deepstack, hasDeepstack;
  Value pixels, patchRows, patchColumns;

  mlir::RankedTensorType rowsOf(int64_t width, mlir::Type element = nullptr);
  /// A row op, from its operands and then its attributes.
  template <typename Op, typename... Arguments>
  Value row(mlir::Type type, Arguments... arguments) {
    return Op::create(*this, type, arguments..., /*into=*/Value()).getResult();
  }
  mlir::FloatAttr real(double value) { return getF32FloatAttr(float(value)); }

  /// Of these names, the first that the checkpoint has.
  ParamOp findLayer(ArrayRef<std::string> names);
  Value weight(ParamOp layer);
  Value array(const std::string &tensor, ArrayRef<int64_t> shape,
              bool isLessOne = false);

  Value linear(ParamOp layer, Value x);
  /// With the experts that are named as `anyExpert` is, but for the number.
  Value groupedLinear(const std::string &anyExpert, Value x, Value experts);
  /// Computed once, however many blocks ask for it.
  Value rotation(ArrayRef<double> frequencies, ArrayRef<int32_t> axes,
                 double scale = 1, std::optional<double> stretch = {},
                 int64_t limit = 0);
  Value rotate(Value x, Value rotation, int64_t headSize);
  /// By default the period is the whole row.
  Value columns(Value x, int64_t first, int64_t count, int64_t period = 0);
  Value activate(Combiner kind, Value x);
  /// A `limit` of 0 is none.
  Value combine(Combiner kind, Value x, Value other, double limit = 0);
  Value add(Value x, Value other) { return combine(Combiner::Add, x, other); }
  /// Multiplies each piece of a row by the sigmoid of its own gate.
  Value gate(Value x, Value gates);

  /// Builds `body` as a function of its own, which equal ones can share.
  Value call(const std::string &name, Value x, function_ref<Value(Value)> body);

private:
  void startEntry(StringRef name,
                  ArrayRef<std::pair<Value *, mlir::Type>> arguments);
  mlir::func::FuncOp startFunction(StringRef name, mlir::TypeRange inputs);
  void finishFunction(mlir::func::FuncOp function, mlir::ValueRange results);

  mlir::SymbolTable symbols;
  Spelling spelling;
  mlir::func::FuncOp entry;
  /// By what their members' names have before and after the number.
  std::map<std::pair<std::string, std::string>, SmallVector<mlir::Attribute>>
      stacks;
};

} // namespace qfuse

#endif // QFUSE_MODELS_GRAPH_H
