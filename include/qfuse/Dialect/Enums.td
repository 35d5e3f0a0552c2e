//===- Enums.td - Enums of the ops ----------------------------------------===//

#ifndef QFUSE_DIALECT_ENUMS_TD
#define QFUSE_DIALECT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class QFuse_OpEnum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::qfuse";
}

def QFuse_Activation : QFuse_OpEnum<"Activation", "activation function", [
  I32EnumAttrCase<"Identity", 0, "identity">,
  I32EnumAttrCase<"Silu", 1, "silu">,
  I32EnumAttrCase<"Gelu", 2, "gelu">,
  I32EnumAttrCase<"Relu", 3, "relu">,
  I32EnumAttrCase<"GeluErf", 4, "gelu_erf">,
  I32EnumAttrCase<"Sigmoid", 5, "sigmoid">
]>;

// The numbers are the slots of runtime::Slot.
def QFuse_Port : QFuse_OpEnum<"Port", "input or output of a model's entry", [
  I32EnumAttrCase<"Tokens", 2, "tokens">,
  I32EnumAttrCase<"Embeddings", 3, "embeddings">,
  I32EnumAttrCase<"Coordinates", 4, "coordinates">,
  I32EnumAttrCase<"Unmasked", 5, "unmasked">,
  I32EnumAttrCase<"Batch", 6, "batch">,
  I32EnumAttrCase<"Extent", 7, "extent">,
  I32EnumAttrCase<"Wanted", 8, "wanted">,
  I32EnumAttrCase<"Deepstack", 9, "deepstack">,
  I32EnumAttrCase<"HasDeepstack", 10, "has_deepstack">,
  I32EnumAttrCase<"Pixels", 11, "pixels">,
  I32EnumAttrCase<"PatchRows", 12, "patch_rows">,
  I32EnumAttrCase<"PatchColumns", 13, "patch_columns">,
  I32EnumAttrCase<"Logits", 14, "logits">,
  I32EnumAttrCase<"Hidden", 15, "hidden">
]>;

// rows:   each task takes some rows, whole.
// panels: each task takes some columns of a matrix, through all rows.
// own:    the op is alone in its dispatch, and cuts its work as it likes.
def QFuse_Split : QFuse_OpEnum<"Split", "how work is cut into tasks", [
  I32EnumAttrCase<"Rows", 0, "rows">,
  I32EnumAttrCase<"Panels", 1, "panels">,
  I32EnumAttrCase<"Own", 2, "own">
]>;

def QFuse_Memory : QFuse_OpEnum<"Memory", "where a value is kept", [
  I32EnumAttrCase<"Workspace", 0, "workspace">,
  I32EnumAttrCase<"Scratch", 1, "scratch">,
  I32EnumAttrCase<"Result", 2, "result">
]>;

#endif // QFUSE_DIALECT_ENUMS_TD
