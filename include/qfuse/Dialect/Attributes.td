//===- Attributes.td - Attributes of the qfuse dialect --------------------===//

#ifndef QFUSE_DIALECT_ATTRIBUTES_TD
#define QFUSE_DIALECT_ATTRIBUTES_TD

include "qfuse/Dialect/Dialect.td"
include "qfuse/Dialect/Enums.td"
include "qfuse/Quant/Enums.td"

class QFuse_EnumAttr<EnumInfo info, string attrMnemonic>
    : EnumAttr<QFuse_Dialect, info, attrMnemonic>;
def QFuse_LayerKindAttr : QFuse_EnumAttr<QFuse_LayerKind, "layer_kind">;
def QFuse_OffsetKindAttr : QFuse_EnumAttr<QFuse_OffsetKind, "offset_kind">;
def QFuse_RuleActionAttr : QFuse_EnumAttr<QFuse_RuleAction, "rule_action">;
def QFuse_RaggedAttr : QFuse_EnumAttr<QFuse_Ragged, "ragged">;
def QFuse_StrengthAttr : QFuse_EnumAttr<QFuse_Strength, "strength">;
def QFuse_ActivationsAttr : QFuse_EnumAttr<QFuse_Activations, "activations">;

class QFuse_Attr<string name, string attrMnemonic>
    : AttrDef<QFuse_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

class QFuse_Int<int absent> : DefaultValuedParameter<"int64_t", !cast<string>(absent)>;
def QFuse_Flag : DefaultValuedParameter<"bool", "false">;
def QFuse_Offset
    : DefaultValuedParameter<"::qfuse::OffsetKind", "::qfuse::OffsetKind::None">;
def QFuse_Text : StringRefParameter<"text", [{""}]> {
  let printer = "$_printer.printString($_self);";
}

def QFuse_SidesAttr : QFuse_Attr<"Sides", "sides"> {
  let summary = "What some formats put around the product";
  let description = [{
    With Q as in `#qfuse.scheme`, the layer multiplies a row x in these steps,
    each only if it has that side:

    | Side | Step |
    |---|---|
    | `order` | x[k] becomes x[order[k]], so that an act-order group is contiguous |
    | `gains` | x[k] becomes gains[k] * x[k] |
    | `rotation` | Each block of so many is multiplied by a Hadamard matrix |
    | `factor` | y[n] = factor[n] * (Q x)[n] |
    | `rank` | y gains up * (down * x), where `down` has so many rows |

    The Hadamard matrix is orthonormal. For a power of 4 it is a Kronecker
    power of the 4 x 4 one whose antidiagonal is negative, and else Sylvester's.

    All of this is linear, so it is part of the weight W that `quant.dcast`
    gives. Kernels never form W.
  }];
  let parameters = (ins QFuse_Flag:$factor, QFuse_Flag:$order,
                        QFuse_Flag:$gains, QFuse_Int<0>:$rotation,
                        QFuse_Int<0>:$rank);
}
defvar QFuse_Sides = OptionalParameter<"SidesAttr">;

def QFuse_SchemeAttr : QFuse_Attr<"Scheme", "scheme"> {
  let summary = "How a weight's codes are grouped, scaled and offset";
  let description = [{
    The encoding of a quantized N x K tensor. With g = k / group:

        Q[n, k] = (T[code[n, k]] - zero[n, g]) * scale[n, g] + bias[n, g]

    `offset` says which of `zero` and `bias` exists, if either. Without `group`
    a row is one group. The last group may be short. T is the identity, unless
    `table` names one of Table.h's. Without `sides`, Q is the weight.

    With a `span`, scales have two levels, and so do biases. Each is an integer of
    `inner_bits` for its group, times a float of `scale` for that many k.

        tensor<6144x2048x!quant.any<u6:f32>,
               #qfuse.scheme<group = 64, offset = bias, scale = bf16>>

    (C1) `group` is positive.
    (C2) `scale` is f8E8M0FNU, f8E4M3FN, f16, bf16 or f32.
    (C3) `table` is known.
  }];
  let parameters = (ins QFuse_Int<-1>:$group, QFuse_Offset:$offset,
                        "::mlir::Type":$scale, QFuse_Text:$table,
                        QFuse_Sides:$sides, QFuse_Int<0>:$span,
                        QFuse_Int<0>:$inner_bits);
  let genVerifyDecl = 1;
}

def QFuse_LayoutAttr : QFuse_Attr<"Layout", "layout"> {
  let summary = "How a weight lies in memory";
  let description = [{
    Replaces the scheme, which a dense weight lacks, as the encoding once the
    target is known. Passes fill it in field by field: the widths of the bit
    `planes`, the k per `block`, the channels per `strip`, and whether strips
    start with the layer's `bias`. WeightLayout.h draws the result, or
    FragmentLayout.h if the codes lie in a GPU's `fragments`.

        #qfuse.layout<scheme = <group = 269, offset = bias, scale = f32>,
                      planes = [4, 2], block = 96, strip = 16>
  }];
  let parameters = (ins OptionalParameter<"SchemeAttr">:$scheme,
                        OptionalParameter<"::mlir::DenseI64ArrayAttr">:$planes,
                        QFuse_Int<0>:$block, QFuse_Int<0>:$strip,
                        QFuse_Flag:$bias, QFuse_Flag:$fragments);
}

def QFuse_BlocksAttr : QFuse_Attr<"Blocks", "blocks"> {
  let summary = "How packed activations are cut along K";
  let description = [{
    The encoding of packed activations: `k` values in groups of `group`, each
    cut into blocks of `block` and padded with zeros to a multiple of 4. A
    block carries its own scale and sum. For a GPU, every block is padded to its
    full size and carries neither.

    (C1) All three are positive.
  }];
  let parameters = (ins "int64_t":$k, "int64_t":$group, "int64_t":$block);
  let genVerifyDecl = 1;
}

def QFuse_StoredAttr : QFuse_Attr<"Stored", "stored"> {
  let summary = "One way to read a layer's stored tensors";
  let description = [{
    What the tensors' headers say, so that passes open no file. Without `bits`
    the layer is dense, of `type`; otherwise `type` is the scales'. Without
    `group` the shapes fix only the number of `groups`. `lacks` names a tensor
    whose absence alone makes the layer symmetric, and `lacks_order` likewise.
    If it is `open`, the codes may be of any table.

    (C1) `type` is f16, bf16 or f32, and the sizes are in range.
  }];
  let parameters = (ins QFuse_Int<0>:$bits, "int64_t":$k, QFuse_Int<1>:$groups,
                        QFuse_Int<0>:$group, QFuse_Offset:$offset,
                        "::mlir::Type":$type, QFuse_Int<0>:$bytes,
                        QFuse_Text:$lacks, QFuse_Text:$lacks_order,
                        QFuse_Text:$table, QFuse_Flag:$open,
                        QFuse_Sides:$sides, QFuse_Int<0>:$span,
                        QFuse_Int<0>:$inner_bits);
  let genVerifyDecl = 1;
}

def QFuse_ChoiceAttr : QFuse_Attr<"Choice", "choice"> {
  let summary = "What the rules have decided for a layer so far";
  let description = [{
    The resolve passes fill this in field by field, and the last of them turns
    it into a type. `strength` is that of the firmest rule that took part.
  }];
  let parameters = (ins "bool":$quantized, QFuse_Int<0>:$bits,
                        QFuse_Int<0>:$group, QFuse_Offset:$offset,
                        DefaultValuedParameter<"::qfuse::Strength",
                            "::qfuse::Strength::Stated">:$strength,
                        QFuse_Text:$table, QFuse_Sides:$sides);
}

def QFuse_OptionAttr : QFuse_Attr<"Option", "option"> {
  let summary = "One way to store some layers, and what it costs";
  let description = [{
    Without `bits` the layers stay dense. `bytes` is what they take of the file.
    `divergence` is the model's KL divergence from float if only they are
    rounded, and is absent if no text reaches them.

    (C1) `bits` is at most 8, and comes with a positive `group`.
    (C2) `bytes` is from 0 to 2^48, and `divergence` finite and not negative.
  }];
  let parameters = (ins QFuse_Int<0>:$bits, QFuse_Int<0>:$group, "int64_t":$bytes,
                        OptionalParameter<"::mlir::FloatAttr">:$divergence);
  let genVerifyDecl = 1;
}

def QFuse_TileAttr : QFuse_Attr<"Tile", "tile"> {
  let summary = "The shape of one loop nest of a kernel";
  let description = [{
    The innermost loop keeps `rows` x `strips` sums in registers, each split
    into `chains` to hide latency, and covers `unroll` steps per iteration.

    `staging` says where it finds its weights:

    - `none`: packed, and unpacked in registers. For more rows than one tile,
      the nest runs again on weights that stay cached: up to `repeat` times, or
      if it is a kernel's last, as often as it takes.
    - `block`: one block is unpacked to the stack, for up to `repeat` tiles of
      rows.
    - `panel`: `repeat` tiles of strips are unpacked to the thread's scratch
      memory, for any number of rows.

    Rows that do not fill a last staged tile go `tail` at a time, if that is
    set and saves work. Packed weights are prefetched `prefetch` bytes ahead:
    those of up to `l2_bits` only as far as L2, and wider ones into L1. Where
    the target has a `qfuse.matrix_dot`, an even number of rows uses it. Where
    it has AMX, a panel for multiples of 16 rows uses that, unless the
    activations are f32.

    (C1) `rows`, `strips`, `chains`, `unroll` and `repeat` are from 1 to 32,
         and `unroll` is a power of two.
    (C2) A `tail` divides `rows`, and comes with staging. `prefetch` is from 0
         to 1 MiB.
  }];
  let parameters = (ins "int64_t":$rows, QFuse_Int<1>:$strips,
                        DefaultValuedParameter<"::qfuse::Staging",
                            "::qfuse::Staging::None">:$staging,
                        QFuse_Int<1>:$repeat, QFuse_Int<1>:$chains,
                        QFuse_Int<1>:$unroll, QFuse_Int<0>:$prefetch,
                        QFuse_Int<0>:$l2_bits, QFuse_Int<0>:$tail);
  let genVerifyDecl = 1;
}

def QFuse_WarpTileAttr : QFuse_Attr<"WarpTile", "warp_tile"> {
  let summary = "The shape of a GPU's workgroup";
  let description = [{
    A "warp" is 32 consecutive threads, whatever the device's subgroups are. The
    tile is for launches of `up_to` so many rows, or with 0 for any. Attention
    takes `rows`, and cuts their pages into `spans`. In a product, each of the
    `warps` keeps the totals of `rows` x `strips`.

    - Without `stages`, all warps have the same strips and split K. Each loads
      `unroll` step groups of weights at a time, straight into registers. With
      `mma`, a cluster of `spans` workgroups splits K further.
    - With `stages`, each warp has its own strips and all of K.

    | Method | Multiplies with | Stages |
    |---|---|---|
    | `floats` | Fused multiply-adds of f32 | 0 or 1 |
    | `bytes` | Integer dot products, against inputs of two bytes | 0 or 1 |
    | `matrix8`, `matrix16` | Vulkan's cooperative matrices of f16, of that side | 1 |
    | `mma` | NVIDIA's `mma.sync` | 0, or from 2 to 8 buffers in shared memory |
    | `wgmma` | That of sm_90a, which four warps run together | From 2 to 8 |

    (C1) `rows` is from 1 to 128, `spans` to 64, and `strips`, `warps` and
         `unroll` are powers of two up to 32. A workgroup has at most 16 strips.
    (C2) The stages suit the method. For `mma`, `rows` is a power of two from 2,
         and with stages from 8; `wgmma` also takes at least four warps. Matrices
         take 64 rows, and 8 warps of a strip.
    (C3) A cluster has 1, 2, 4 or 8 workgroups, and no stages.
  }];
  let parameters = (ins QFuse_Int<0>:$up_to,
                        DefaultValuedParameter<"::qfuse::Method",
                            "::qfuse::Method::Floats">:$method,
                        "int64_t":$rows, QFuse_Int<1>:$strips, "int64_t":$warps,
                        QFuse_Int<1>:$unroll, QFuse_Int<0>:$stages,
                        QFuse_Int<1>:$spans);
  let genVerifyDecl = 1;
}

def QFuse_GridAttr : QFuse_Attr<"Grid", "grid"> {
  let summary = "What the runtime needs to launch one tile of a program";
  let description = [{
    A workgroup takes so many `rows` and `columns`, and `shared` bytes. The
    device must have the `features`, which are bits of `runtime::DeviceFeature`.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, QFuse_Int<0>:$shared,
                        QFuse_Int<0>:$features);
}

def QFuse_LanguageAttr : QFuse_Attr<"Language", "language"> {
  let summary = "What callers may know of a language model";
  let description = [{
    `hidden` numbers the hidden states that it returns, as transformers does.
    Unless it is `multimodal`, it reads just a token's first coordinate. It
    takes `deepstack` more embeddings for each token of an image.

    (C1) The sizes are positive.
  }];
  let parameters = (ins "int64_t":$hidden_size, "int64_t":$vocabulary,
                        "int64_t":$max_positions,
                        "::mlir::DenseI32ArrayAttr":$hidden,
                        "::mlir::DenseI32ArrayAttr":$stop_tokens,
                        QFuse_Flag:$multimodal, QFuse_Int<0>:$deepstack);
  let genVerifyDecl = 1;
}

def QFuse_HeadsAttr : QFuse_Attr<"Heads", "heads"> {
  let summary = "A stack whose members are runs of another layer's rows";
  let description = [{
    Member e is the rows of the parameter `of` from `first` + e * `period` on,
    with their codes and scales as they are. A `transposed` member has those
    rows as its columns. That cuts across their groups, so it holds floats.
  }];
  let parameters = (ins "::mlir::FlatSymbolRefAttr":$of, "int64_t":$first,
                        "int64_t":$period, QFuse_Flag:$transposed);
}

def QFuse_PoolingAttr : QFuse_Attr<"Pooling", "pooling"> {
  let summary = "How a whole passage becomes one row";
  let description = [{
    Each of the `modes` reduces the tokens' hidden `state` to a vector, as its
    namesake in sentence-transformers does. The vectors are joined, and to
    `normalize`, scaled to a length of 1. A reranker has `labels` instead. A text
    follows the `prompt`, and is cut to `max_tokens`.

        #qfuse.pooling<modes = ["mean"], state = 6, max_tokens = 256>

    (C1) The modes are known, there are modes or labels, and the sizes are
         positive.
  }];
  let parameters = (ins "::mlir::ArrayAttr":$modes, "int64_t":$state,
                        "int64_t":$max_tokens, QFuse_Flag:$normalize,
                        QFuse_Int<0>:$labels, QFuse_Text:$prompt);
  let genVerifyDecl = 1;
}

def QFuse_TowerAttr : QFuse_Attr<"Tower", "tower"> {
  let summary = "What callers may know of a vision tower";
  let description = [{
    Its rows are a whole image's square patches of `patch_size` pixels. The
    `merge` x `merge` patches of one token follow each other; both they and the
    tokens are in reading order. With a `class_token`, one more row comes last.
    An `image_size` is the only height and width that it takes. It returns
    `deepstack` more embeddings for each token.

    (C1) The sizes are positive, and a class token is never a token by itself.
  }];
  let parameters = (ins "int64_t":$patch_size, "int64_t":$merge,
                        "int64_t":$embedding_size, QFuse_Int<0>:$image_size,
                        QFuse_Flag:$class_token, QFuse_Int<0>:$deepstack);
  let genVerifyDecl = 1;
}

def QFuse_PlaceAttr : QFuse_Attr<"Place", "place"> {
  let summary = "Where a value lies";
  let description = [{
    Its rows start `offset` bytes into the `workspace` or the thread's `scratch`,
    and are `stride` bytes apart. The workspace is planned for one chunk, so a
    call with more rows multiplies each offset by its number of chunks. Scratch
    holds only the row in hand. For a `result`, `offset` is its position among
    the function's, and the caller gives the memory.

    (C1) Neither number is negative.
  }];
  let parameters = (ins EnumParameter<QFuse_Memory>:$memory, "int64_t":$offset,
                        QFuse_Int<0>:$stride);
  let assemblyFormat = "`<` $memory $offset (`stride` $stride^)? `>`";
  let genVerifyDecl = 1;
}

#endif // QFUSE_DIALECT_ATTRIBUTES_TD
