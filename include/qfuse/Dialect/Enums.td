//===- Enums.td - Enums of the ops ----------------------------------------===//

#ifndef QFUSE_DIALECT_ENUMS_TD
#define QFUSE_DIALECT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class QFuse_OpEnum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::qfuse";
}

def QFuse_Combiner : QFuse_OpEnum<"Combiner", "way to combine two rows", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Silu", 1, "silu">,
  I32EnumAttrCase<"Gelu", 2, "gelu">,
  I32EnumAttrCase<"Relu", 3, "relu">,
  I32EnumAttrCase<"GeluErf", 4, "gelu_erf">,
  I32EnumAttrCase<"Sigmoid", 5, "sigmoid">,
  I32EnumAttrCase<"Multiply", 6, "multiply">
]>;

#endif // QFUSE_DIALECT_ENUMS_TD
