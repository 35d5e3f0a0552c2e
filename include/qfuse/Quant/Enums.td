//===- Enums.td - Enums that need no IR -----------------------------------===//

#ifndef QFUSE_QUANT_ENUMS_TD
#define QFUSE_QUANT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class QFuse_Enum<string name, string summary, list<I32EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::qfuse";
}

def QFuse_LayerKind : QFuse_Enum<"LayerKind", "kind of layer", [
  I32EnumCase<"Linear", 0, "linear">,
  I32EnumCase<"Embedding", 1, "embedding">,
  I32EnumCase<"Convolution", 2, "convolution">
]>;

// none: w = code * scale, with signed codes.
// zero: w = (code - zero) * scale, with an integer zero point.
// bias: w = code * scale + bias, with a float bias.
def QFuse_OffsetKind : QFuse_Enum<"OffsetKind", "kind of offset", [
  I32EnumCase<"None", 0, "none">,
  I32EnumCase<"Zero", 1, "zero">,
  I32EnumCase<"Bias", 2, "bias">
]>;

def QFuse_RuleAction : QFuse_Enum<"RuleAction", "what a rule does", [
  I32EnumCase<"Skip", 0, "skip">,
  I32EnumCase<"Quantize", 1, "quantize">,
  I32EnumCase<"Set", 2, "set">,
  I32EnumCase<"Keep", 3, "keep">
]>;

def QFuse_Ragged : QFuse_Enum<"Ragged", "fate of a group that does not divide K", [
  I32EnumCase<"Short", 0, "short">,
  I32EnumCase<"Divisor", 1, "divisor">,
  I32EnumCase<"Dense", 2, "dense">
]>;

// Stored tensors win over a guess silently and over a stated rule with a
// warning. Against an override they are an error.
def QFuse_Strength : QFuse_Enum<"Strength", "how firmly a rule is meant", [
  I32EnumCase<"Guess", 0, "guess">,
  I32EnumCase<"Stated", 1, "stated">,
  I32EnumCase<"Override", 2, "override">
]>;

// How floats become codes. Each does what the one before it does, and more.
// nearest:  a group's grid spans its range.
// search:   the grid is the one with the least error.
// weighted: an error counts as much as its input is large, on some text.
// feedback: the columns that are rounded later make up for earlier errors.
def QFuse_RoundingMethod : QFuse_Enum<"RoundingMethod", "way of rounding", [
  I32EnumCase<"Nearest", 0, "nearest">,
  I32EnumCase<"Search", 1, "search">,
  I32EnumCase<"Weighted", 2, "weighted">,
  I32EnumCase<"Feedback", 3, "feedback">
]>;

def QFuse_Activations : QFuse_Enum<"Activations", "type of packed inputs", [
  I32EnumCase<"Int8", 0, "int8">,
  I32EnumCase<"F32", 1, "f32">,
  I32EnumCase<"F16", 2, "f16">,
  I32EnumCase<"BF16", 3, "bf16">
]>;

// How much of the weights is unpacked to memory before it is multiplied.
def QFuse_Staging : QFuse_Enum<"Staging", "extent of unpacked weights", [
  I32EnumCase<"None", 0, "none">,
  I32EnumCase<"Block", 1, "block">,
  I32EnumCase<"Panel", 2, "panel">
]>;

#endif // QFUSE_QUANT_ENUMS_TD
