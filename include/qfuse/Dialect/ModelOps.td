//===- ModelOps.td - A checkpoint's rules and layers ----------------------===//

#ifndef QFUSE_DIALECT_MODELOPS_TD
#define QFUSE_DIALECT_MODELOPS_TD

include "qfuse/Dialect/Attributes.td"
include "qfuse/Dialect/Interfaces.td"
include "qfuse/Dialect/Types.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

defvar InModule = HasParent<"::mlir::ModuleOp">;
defvar UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;
def QFuse_Count : ConfinedAttr<I64Attr, [IntPositive]>;

def QFuse_RuleOp : QFuse_Op<"rule", [InModule]> {
  let summary = "One of a config's decisions, not yet applied";
  let description = [{
    A rule matches the layers that meet all of its conditions:

    - `name` equals, or the PCRE2 `pattern` is found in, the layer's name or
      one of its aliases, with `suffix` appended;
    - `kind` is the layer's;
    - if the rule matches any layer in which the pattern `prefer` is found,
      this is one of them.

    Rules are tried in order, and the first that matches and gives a field
    decides that field. `skip` and `quantize` decide whether the layer is
    quantized; `set` only gives fields; and if there is a `keep` rule, layers
    that match none are dropped.

    A `floor` counts only for layers to which the first `base` rule gives
    fewer `bits`. A `group` of -1 is a whole row, and `group_per_level`
    multiplies 2^bits. `ragged` says what a group that does not divide K turns
    into: a `short` last group, a `divisor` of K, or a `dense` layer. A group
    that is a `guess` gives way to the stored one. A `table` counts where the
    rule's `bits` do. The rotation among the `sides` is the largest allowed.

    `origin` is the reason that `qfuse plan` prints. A rule with a `name` or an
    `entry`, the config's own spelling, is reported if it matches nothing.

        qfuse.rule skip name = "lm_head" from "modules_to_not_convert"
        qfuse.rule quantize kind = linear from "default"
        qfuse.rule set bits = 4 group = 64 offset = bias ragged = divisor
            from "default"

    (C1) Patterns are valid.
    (C2) `bits` is from 1 to 32, a group is positive or -1, and a table known.
    (C3) `skip` and `keep` give no fields; `floor`, `base` and `table` need
         `bits`.
  }];
  let arguments = (ins QFuse_RuleActionAttr:$action,
                       OptionalAttr<StrAttr>:$name,
                       OptionalAttr<StrAttr>:$pattern,
                       OptionalAttr<StrAttr>:$suffix,
                       OptionalAttr<QFuse_LayerKindAttr>:$kind,
                       OptionalAttr<StrAttr>:$prefer,
                       OptionalAttr<I64Attr>:$bits,
                       OptionalAttr<StrAttr>:$table,
                       OptionalAttr<QFuse_SidesAttr>:$sides,
                       UnitAttr:$floor,
                       UnitAttr:$base,
                       OptionalAttr<I64Attr>:$group,
                       OptionalAttr<I64Attr>:$group_per_level,
                       OptionalAttr<QFuse_OffsetKindAttr>:$offset,
                       OptionalAttr<QFuse_RaggedAttr>:$ragged,
                       OptionalAttr<QFuse_StrengthAttr>:$strength,
                       OptionalAttr<StrAttr>:$entry,
                       StrAttr:$origin);
  let assemblyFormat = [{
    custom<Keyword>($action)
    oilist(`name` `=` $name | `pattern` `=` $pattern | `suffix` `=` $suffix |
           `kind` `=` custom<Keyword>($kind) | `prefer` `=` $prefer | `bits` `=` $bits |
           `table` `=` $table | `sides` `=` $sides |
           `floor` $floor | `base` $base | `group` `=` $group |
           `group_per_level` `=` $group_per_level | `offset` `=` custom<Keyword>($offset) |
           `ragged` `=` custom<Keyword>($ragged) | `strength` `=` custom<Keyword>($strength) |
           `entry` `=` $entry)
    `from` $origin attr-dict
  }];
  let extraClassDeclaration = [{
    /// The origin, with the entry unless that is just the layer's name.
    std::string describe();
  }];
  let hasVerifier = 1;
}

def QFuse_ParamOp : QFuse_Op<"param", [InModule, Symbol]> {
  let summary = "The weight of a layer, or of a stack of experts";
  let description = [{
    The symbol is the layer's name followed by `.weight`. A stack's name has
    its members' numbers in braces, and `type` is that of one member.

    | Attribute | Meaning |
    |---|---|
    | `bias` | The layer adds a bias to its output |
    | `aliases` | Other names by which rules may know it |
    | `codec` | How its tensors are encoded; only the packer reads this |
    | `stored` | Each way to read those tensors; K is `?` if they differ in it |
    | `scale_type` | The type of its scales, where a config states it |
    | `values` | For a weight from the IR itself: its `floats`, or its `codes`, `scales` and `offsets`; and its `bias` |
    | `heads` | Where in another layer its weights lie, if it has no tensors of its own |
    | `expands` | The stored type, whose codes are too wide for a kernel and are packed as f32 |
    | `choice`, `reason` | What the rules decided, and which |
    | `kernel`, `entries` | Its kernel, and the entry point for each instruction set or a GPU's programs |
    | `offset` | Where a forward pass finds it in the weights file's data |

        qfuse.param @"experts.{0..287}.up_proj.weight" linear
            : tensor<1280x4096xf32>

    (C1) The name is a valid template.
    (C2) `type` is a weight: N x K, with floats, or with codes and a scheme.
         Codes are signed exactly if they are integers with no offset.
    (C3) A complete layout fits the weight.
    (C4) The `values` have the shapes that the type implies.
    (C5) `expands` is a weight of the same shape.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       QFuse_LayerKindAttr:$kind,
                       TypeAttrOf<AnyRankedTensor>:$type,
                       UnitAttr:$bias,
                       OptionalAttr<StrArrayAttr>:$aliases,
                       OptionalAttr<StrAttr>:$codec,
                       OptionalAttr<TypedArrayAttrBase<QFuse_StoredAttr,
                                                       "readings">>:$stored,
                       OptionalAttr<TypeAttrOf<AnyTypeOf<[F16, BF16, F32],
                           "float", "::mlir::Type">>>:$scale_type,
                       OptionalAttr<DictionaryAttr>:$values,
                       OptionalAttr<QFuse_HeadsAttr>:$heads,
                       OptionalAttr<TypeAttrOf<AnyRankedTensor>>:$expands,
                       OptionalAttr<QFuse_ChoiceAttr>:$choice,
                       OptionalAttr<StrAttr>:$reason,
                       OptionalAttr<FlatSymbolRefAttr>:$kernel,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$entries,
                       OptionalAttr<I64Attr>:$offset);
  let builders = [
    OpBuilder<(ins "const NameTemplate &":$names, "LayerKind":$kind,
                   "::mlir::RankedTensorType":$type, "bool":$bias)>
  ];
  let assemblyFormat = "$sym_name `` $kind (`bias` $bias^)? `:` $type attr-dict";
  let extraClassDeclaration = [{
    /// The names of its layers.
    NameTemplate getNames();
    static std::string getSymbolFor(const NameTemplate &names);

    ::llvm::SmallVector<Reading, 1> getReadings();

    /// One of the `values`, or null.
    ::mlir::DenseElementsAttr getValue(::llvm::StringRef name);
  }];
  let hasVerifier = 1;
}

def QFuse_ModulesOp : QFuse_Op<"modules", [InModule]> {
  let summary = "The model's modules that are not layers";
  let description = [{
    Norms, convolutions and a tied head. No rule applies to them, but one that
    names them is not unmatched.
  }];
  let arguments = (ins StrArrayAttr:$names);
  let assemblyFormat = "$names attr-dict";
}

def QFuse_BudgetOp : QFuse_Op<"budget", [InModule]> {
  let summary = "The size that a checkpoint's weights file may have";
  let description = [{
    Of those `bytes`, the `fixed` ones go to tensors that are no layers. What is
    left is for the options of each `qfuse.sensitivity`. The model has so many
    `weights` in all.

        qfuse.budget 227000000 fixed 136904 weights 361821120
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$bytes,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$fixed,
                       QFuse_Count:$weights);
  let assemblyFormat = "$bytes `fixed` $fixed `weights` $weights attr-dict";
}

def QFuse_SensitivityOp : QFuse_Op<"sensitivity", [InModule]> {
  let summary = "What each width and group would cost some layers";
  let description = [{
    The `layers` take one of the `options` together, since the format or its
    loader joins them. Their names are templates, as for `qfuse.param`. They
    need no parameter here, so the choice is the same whichever outputs are
    compiled.

        qfuse.sensitivity ["layers.3.v_proj"] [
          #qfuse.option<bits = 4, group = 64, bytes = 172800, divergence = 2.1e-3>,
          #qfuse.option<bytes = 614400, divergence = 0.0>]

    (C1) There is a layer and an option, and each name is a valid template.
  }];
  let arguments = (ins StrArrayAttr:$layers,
                       TypedArrayAttrBase<QFuse_OptionAttr, "options">:$options);
  let assemblyFormat = "$layers $options attr-dict";
  let extraClassDeclaration = [{
    ::llvm::SmallVector<NameTemplate> getNames();
  }];
  let hasVerifier = 1;
}

def QFuse_WeightOp : QFuse_Op<"weight", [Pure, UsesSymbols]> {
  let summary = "A parameter's weight as a value";
  let description = [{
    For a stack, `member` is a position in it. Without one, the value is the
    whole stack, which only a `qfuse.grouped_matmul` takes.

        %w = qfuse.weight @"experts.{0..287}.up_proj.weight"[%e]
            : tensor<1280x4096xf32>

    (C1) The result has the parameter's type.
    (C2) Only a stack has a `member`.
  }];
  let arguments = (ins FlatSymbolRefAttr:$param, Optional<Index>:$member);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$param (`[` $member^ `]`)? attr-dict `:` type($result)";
}

def QFuse_BiasOp : QFuse_Op<"bias", [Pure, UsesSymbols]> {
  let summary = "A parameter's bias as a value";
  let description = [{
    (C1) The parameter has a bias, and the result is N floats.
    (C2) There is a `member` exactly if the parameter is a stack.
  }];
  let arguments = (ins FlatSymbolRefAttr:$param, Optional<Index>:$member);
  let results = (outs 1DTensorOf<[F32]>:$result);
  let assemblyFormat = "$param (`[` $member^ `]`)? attr-dict `:` type($result)";
}

def QFuse_ComponentsOp : QFuse_Op<"components", [Pure]> {
  let summary = "The arrays that a quantized weight stands for";
  let description = [{
    Gives a weight's unsigned codes, one per byte, and its scales and offsets
    per group. A symmetric weight's offsets are its zero, 2^(bits - 1). Only
    the reference lowering looks inside a weight like this.

    (C1) `codes` is N x K; `scales` and `offsets` are N x groups.
    (C2) The weight has no codebook, no sides and no codes over 8 bits.
  }];
  let arguments = (ins AnyRankedTensor:$weight);
  let results = (outs 2DTensorOf<[I8]>:$codes, 2DTensorOf<[F32]>:$scales,
                      2DTensorOf<[F32]>:$offsets);
  let assemblyFormat = "$weight attr-dict `:` type($weight) `->` type(results)";
  let hasVerifier = 1;
}

def QFuse_MatmulOp : QFuse_Op<"matmul", [Pure, QFuse_Splits<"Panels">]> {
  let summary = "Multiply by a weight without expanding it";
  let description = [{
    For an input of M x K and a quantized or dense weight of N x K:

        result[m, n] = bias[n] + sum over k of input[m, k] * W[n, k]

    The input is floats, or what `qfuse.pack_activations` made of them.

    (C1) `weight` is a weight, as for `qfuse.param`.
    (C2) `input` and `weight` have the same K.
    (C3) Packed activations are cut into the weight's blocks, and if its sides
         work on the input, packed for it.
    (C4) `result` is M x N, and `bias` is N.
  }];
  let arguments = (ins TensorRankOf<[AnyType], [2]>:$input,
                       AnyRankedTensor:$weight,
                       Optional<1DTensorOf<[F32]>>:$bias);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $input `,` $weight (`bias` $bias^)? attr-dict `:` type($input) `,`
    type($weight) (`,` type($bias)^)? `->` type($result)
  }];
  let hasVerifier = 1;
}

def QFuse_PackActivationsOp
    : QFuse_Op<"pack_activations", [Pure, QFuse_Splits<"Rows">]> {
  let summary = "Cut the input into padded blocks, as floats or int8";
  let description = [{
    For int8, each block of each row is scaled so that its largest magnitude
    becomes 127, and rounded to nearest. A CPU pads to whole steps. A GPU takes
    floats, and pads to whole blocks as it loads. If a weight's sides work
    on the input, the packing is `for` that weight alone, and does that work
    first.

        %a = qfuse.pack_activations %x : tensor<?x4304xf32> ->
            tensor<?x4352x!quant.any<i8:f32>,
                   #qfuse.blocks<k = 4304, group = 269, block = 96>>

    (C1) The result has the input's rows, and blocks that cover its K.
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$input,
                       Optional<AnyRankedTensor>:$weight);
  let results = (outs TensorRankOf<[AnyType], [2]>:$result);
  let assemblyFormat = [{
    $input (`for` $weight^)? attr-dict `:` type($input) (`,` type($weight)^)?
    `->` type($result)
  }];
  let extraClassDeclaration = [{
    Activations getActivations();
  }];
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_MODELOPS_TD
