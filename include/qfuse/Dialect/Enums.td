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
  I32EnumAttrCase<"Ahead", 14, "ahead">,
  I32EnumAttrCase<"Logits", 15, "logits">,
  I32EnumAttrCase<"Hidden", 16, "hidden">,
  I32EnumAttrCase<"Adapter", 17, "adapter">
]>;

// rows:   each task takes some rows, whole.
// panels: each task takes some columns of a matrix, through all rows.
// own:    the op is alone in its dispatch, and cuts its work as it likes.
def QFuse_Split : QFuse_OpEnum<"Split", "how work is cut into tasks", [
  I32EnumAttrCase<"Rows", 0, "rows">,
  I32EnumAttrCase<"Panels", 1, "panels">,
  I32EnumAttrCase<"Own", 2, "own">
]>;

// `qfuse.program` describes these.
def QFuse_Job : QFuse_OpEnum<"Job", "what a GPU's program does", [
  I32EnumAttrCase<"Rows", 0, "rows">,
  I32EnumAttrCase<"Prepare", 1, "prepare">,
  I32EnumAttrCase<"Multiply", 2, "multiply">,
  I32EnumAttrCase<"Attend", 3, "attend">,
  I32EnumAttrCase<"Join", 4, "join">,
  I32EnumAttrCase<"Convolve", 5, "convolve">,
  I32EnumAttrCase<"Recur", 6, "recur">,
  I32EnumAttrCase<"Sort", 7, "sort">,
  I32EnumAttrCase<"Gather", 8, "gather">,
  I32EnumAttrCase<"Choices", 9, "choices">,
  I32EnumAttrCase<"Experts", 10, "experts">
]>;

// `#qfuse.warp_tile` describes these.
def QFuse_Method : QFuse_OpEnum<"Method", "how a GPU multiplies", [
  I32EnumAttrCase<"Floats", 0, "floats">,
  I32EnumAttrCase<"Bytes", 1, "bytes">,
  I32EnumAttrCase<"Matrix8", 2, "matrix8">,
  I32EnumAttrCase<"Matrix16", 3, "matrix16">,
  I32EnumAttrCase<"Mma", 4, "mma">,
  I32EnumAttrCase<"Wgmma", 5, "wgmma">
]>;

def QFuse_Memory : QFuse_OpEnum<"Memory", "where a value is kept", [
  I32EnumAttrCase<"Workspace", 0, "workspace">,
  I32EnumAttrCase<"Scratch", 1, "scratch">,
  I32EnumAttrCase<"Result", 2, "result">
]>;

#endif // QFUSE_DIALECT_ENUMS_TD
