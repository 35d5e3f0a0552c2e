//===- Interfaces.td - What scheduling asks of an op ----------------------===//

#ifndef QFUSE_DIALECT_INTERFACES_TD
#define QFUSE_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def QFuse_Dispatchable : OpInterface<"Dispatchable"> {
  let cppNamespace = "::qfuse";
  let description = [{
    An op that can run in a `qfuse.dispatch`: a kernel op, or a `linalg.generic`.
  }];
  let methods = [
    InterfaceMethod<"Whether tasks can share its work in that way.",
                    "bool", "canSplit", (ins "::qfuse::Split":$split)>,
    InterfaceMethod<"How much of an input one element of its result needs.",
                    "::qfuse::Access", "getAccess", (ins "::mlir::Value":$input)>
  ];
}

// For a kernel op, which splits in one way. If that is into rows, it reads each
// operand by rows, and otherwise whole.
class QFuse_SplitsTrait<string split>
    : ParamNativeOpTrait<"Splits", "::qfuse::Split::" # split> {
  let cppNamespace = "::qfuse";
}
class QFuse_Splits<string split>
    : TraitList<[QFuse_SplitsTrait<split>, QFuse_Dispatchable]>;

#endif // QFUSE_DIALECT_INTERFACES_TD
