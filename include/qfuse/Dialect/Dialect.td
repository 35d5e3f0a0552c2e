//===- Dialect.td - The qfuse dialect -------------------------------------===//

#ifndef QFUSE_DIALECT_DIALECT_TD
#define QFUSE_DIALECT_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def QFuse_Dialect : Dialect {
  let name = "qfuse";
  let cppNamespace = "::qfuse";
  let summary = "Quantized checkpoints, from their rules to their kernels";
  let description = [{
    A quantized weight is a tensor of upstream's `!quant.any`, which carries
    the width, the sign and the expressed type, with a `#qfuse.scheme` or
    `#qfuse.layout` encoding for the rest. It stands for codes, scales and
    offsets together, as a sparse tensor stands for its arrays. Their bytes
    stay in the checkpoint.

    The module's attributes say what concerns the whole model:

    | Attribute | Meaning |
    |---|---|
    | `qfuse.stage` | The last stage that ran |
    | `qfuse.format` | The checkpoint's format; no pass reads it |
    | `qfuse.defaults` | The config's default width and group, likewise |
    | `qfuse.source` | The file or folder that holds the tensors |
    | `qfuse.scale_type`, `qfuse.dense_type` | Assumed where no tensor tells |
    | `qfuse.rounding` | The tensors are floats, for the packer to round as this codec would |
    | `qfuse.rounding_method` | How it rounds them; `search` if absent |
    | `qfuse.unmatched` | Config entries that name no module |
    | `qfuse.unreproduced` | The config's settings for activations, which kernels do not follow |
    | `qfuse.target` | What to generate code for |
    | `qfuse.cpu` | The CPU to choose tiles for; none in particular if absent |
    | `qfuse.triple` | The object's operating system; Linux if absent |
    | `qfuse.emulated` | Instruction sets to replace by their definitions |

    A function that holds generated code names its instruction set in
    `qfuse.isa`. An entry point gives its memory needs in `qfuse.workspace` and
    `qfuse.scratch`.

    Before scheduling, a public function is a layer, which `qfuse_linear` calls.
    A private one is a "forward function": that of a `qfuse.entry`, or one that
    it calls. Such a function's argument is `qfuse.stored` if it lies in the
    weights file, and an op's `qfuse.places` say where its results go. A
    dispatch is a `qfuse.prologue` if a GPU runs one row of it within the next.

    An entry's arguments and results may each have a `qfuse.shape`, and its
    function `qfuse.limits` and `qfuse.checks`; see `qfuse.entry`.

    An `scf.forall` that reads weights has the `qfuse.stretches` of its
    `qfuse.parallel`.
  }];
  let discardableAttrs = (ins
    "::mlir::StringAttr":$stage,
    "::mlir::StringAttr":$format,
    "::mlir::DictionaryAttr":$defaults,
    "::mlir::StringAttr":$source,
    "::mlir::TypeAttr":$scale_type,
    "::mlir::TypeAttr":$dense_type,
    "::mlir::StringAttr":$rounding,
    "::mlir::StringAttr":$rounding_method,
    "::mlir::ArrayAttr":$unmatched,
    "::mlir::ArrayAttr":$unreproduced,
    "::mlir::StringAttr":$target,
    "::mlir::StringAttr":$cpu,
    "::mlir::StringAttr":$triple,
    "::mlir::ArrayAttr":$emulated,
    "::mlir::StringAttr":$isa,
    "::mlir::UnitAttr":$stored,
    "::mlir::AffineMapAttr":$shape,
    "::mlir::DictionaryAttr":$limits,
    "::mlir::ArrayAttr":$checks,
    "::mlir::UnitAttr":$prologue,
    "::mlir::ArrayAttr":$places,
    "::mlir::DenseI64ArrayAttr":$stretches,
    "::mlir::IntegerAttr":$workspace,
    "::mlir::IntegerAttr":$scratch
  );
  let dependentDialects = ["::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
                           "::mlir::quant::QuantDialect", "::mlir::tensor::TensorDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class QFuse_Op<string mnemonic, list<Trait> traits = []>
    : Op<QFuse_Dialect, mnemonic, traits>;

#endif // QFUSE_DIALECT_DIALECT_TD
