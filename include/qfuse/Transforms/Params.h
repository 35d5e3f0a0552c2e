//===- Params.h - Editing a parameter with its uses -----------------------===//

#ifndef QFUSE_TRANSFORMS_PARAMS_H
#define QFUSE_TRANSFORMS_PARAMS_H

#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Where each parameter of a module is read. Keeps the parameter, the ops that
/// read it and their functions in step.
class Params {
public:
  explicit Params(mlir::ModuleOp module);

  /// Those that existed at construction, in order.
  ArrayRef<ParamOp> all() const { return params; }

  /// The parameter that a weight value comes from, or null.
  ParamOp find(mlir::Value weight) const;

  SmallVector<WeightOp> getWeights(ParamOp param) const;

  void setType(ParamOp param, mlir::RankedTensorType type) const;

  /// Edits what the parameter's type says about its layout.
  void editLayout(ParamOp param, function_ref<void(WeightLayout &)> edit) const;

  /// Copies a stack and its functions for just these members. Grouped matmuls
  /// list the copy too.
  ParamOp cloneFor(ParamOp param, ArrayRef<size_t> members);

  /// Erases a parameter and the functions that read it, and unlists it.
  void erase(ParamOp param);

private:
  mlir::SymbolTable symbols;
  SmallVector<ParamOp> params;
  /// The module-level ops that read each parameter, by its symbol.
  llvm::DenseMap<mlir::StringAttr, llvm::SetVector<mlir::Operation *>> readers;
  /// Apart from those, the reads of whole stacks, for grouped matmuls.
  llvm::DenseMap<mlir::StringAttr, SmallVector<WeightOp>> wholeStacks;
};

/// An error that starts with the layer's name, and does not dump the op.
mlir::InFlightDiagnostic emitLayerError(ParamOp param);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_PARAMS_H
