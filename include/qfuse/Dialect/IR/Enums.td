//===- Enums.td - Enums of the qfuse dialect ------------------------------===//

#ifndef QFUSE_DIALECT_IR_ENUMS_TD
#define QFUSE_DIALECT_IR_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class QFuse_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::qfuse";
}

def QFuse_LayerKind : QFuse_Enum<"LayerKind", "kind of layer", [
  I32EnumAttrCase<"Linear", 0, "linear">,
  I32EnumAttrCase<"Embedding", 1, "embedding">,
  I32EnumAttrCase<"Convolution", 2, "convolution">
]>;

// none: w = code * scale, with signed codes.
// zero: w = (code - zero) * scale, with an integer zero point.
// bias: w = code * scale + bias, with a float bias.
def QFuse_OffsetKind : QFuse_Enum<"OffsetKind", "kind of offset", [
  I32EnumAttrCase<"None", 0, "none">,
  I32EnumAttrCase<"Zero", 1, "zero">,
  I32EnumAttrCase<"Bias", 2, "bias">
]>;

def QFuse_RuleAction : QFuse_Enum<"RuleAction", "what a rule does", [
  I32EnumAttrCase<"Skip", 0, "skip">,
  I32EnumAttrCase<"Quantize", 1, "quantize">,
  I32EnumAttrCase<"Set", 2, "set">,
  I32EnumAttrCase<"Keep", 3, "keep">
]>;

def QFuse_Ragged : QFuse_Enum<"Ragged", "fate of a group that does not divide K", [
  I32EnumAttrCase<"Short", 0, "short">,
  I32EnumAttrCase<"Divisor", 1, "divisor">,
  I32EnumAttrCase<"Dense", 2, "dense">
]>;

// Stored tensors win over a guess silently and over a stated rule with a
// warning. Against an override they are an error.
def QFuse_Strength : QFuse_Enum<"Strength", "how firmly a rule is meant", [
  I32EnumAttrCase<"Guess", 0, "guess">,
  I32EnumAttrCase<"Stated", 1, "stated">,
  I32EnumAttrCase<"Override", 2, "override">
]>;

def QFuse_Activations : QFuse_Enum<"Activations", "type of packed inputs", [
  I32EnumAttrCase<"Int8", 0, "int8">,
  I32EnumAttrCase<"F32", 1, "f32">,
  I32EnumAttrCase<"F16", 2, "f16">,
  I32EnumAttrCase<"BF16", 3, "bf16">
]>;

def QFuse_Combiner : QFuse_Enum<"Combiner", "way to combine two rows", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Silu", 1, "silu">,
  I32EnumAttrCase<"Gelu", 2, "gelu">,
  I32EnumAttrCase<"Relu", 3, "relu">,
  I32EnumAttrCase<"GeluErf", 4, "gelu_erf">,
  I32EnumAttrCase<"Sigmoid", 5, "sigmoid">,
  I32EnumAttrCase<"Multiply", 6, "multiply">
]>;

// How much of the weights is unpacked to memory before it is multiplied.
def QFuse_Staging : QFuse_Enum<"Staging", "extent of unpacked weights", [
  I32EnumAttrCase<"None", 0, "none">,
  I32EnumAttrCase<"Block", 1, "block">,
  I32EnumAttrCase<"Panel", 2, "panel">
]>;

#endif // QFUSE_DIALECT_IR_ENUMS_TD
