//===- Passes.td - Passes within the dialect ------------------------------===//

#ifndef QFUSE_TRANSFORMS_PASSES_TD
#define QFUSE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class QFuse_Pass<string name> : Pass<"qfuse-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::qfuse::QFuseDialect"];
}

def MarkStagePass : QFuse_Pass<"mark-stage"> {
  let summary = "Record that a stage has run";
  let description = [{
    Sets `qfuse.stage`, from which `qfuse compile` resumes.
  }];
  let options = [Option<"stage", "stage", "std::string", "", "Its name">];
}

def DeclareEntriesPass : QFuse_Pass<"declare-entries"> {
  let summary = "Make each public function that is no layer an entry";
  let description = [{
    The function becomes private, its calls are inlined, and a `qfuse.entry`
    names it for `qfuse_run`.
  }];
}

//===----------------------------------------------------------------------===//
// Resolve
//===----------------------------------------------------------------------===//

def ChooseWidthsPass : QFuse_Pass<"choose-widths"> {
  let summary = "Turn a budget into a rule for each layer";
  let description = [{
    Picks an option of each `qfuse.sensitivity`, so that their divergences add
    up to little and their bytes fit the `qfuse.budget`. An override narrows
    the options of the layers that it matches. Layers that were not measured
    take their widest codes. The rules come right after the overrides, and
    replace both kinds of op. If nothing fits, the error gives the least size.
  }];
}

def FindUnmatchedPass : QFuse_Pass<"find-unmatched"> {
  let summary = "List the config entries that name no module";
  let description = [{
    Sets `qfuse.unmatched`. An entry counts as matched if any of its rules
    matches any module, even where an earlier rule wins. An override that
    matches nothing is an error.
  }];
}

def ResolveSkipsPass : QFuse_Pass<"resolve-skips"> {
  let summary = "Decide which layers are quantized";
  let description = [{
    Gives each float parameter a `choice` and a `reason`, by the first `skip`
    or `quantize` rule that matches it; with none it is dense. Like the other
    resolve passes, it splits a stack whose members come out differently.
  }];
}

def ResolveWidthsPass : QFuse_Pass<"resolve-widths"> {
  let summary = "Decide each layer's width and kind of offset";
  let description = [{
    Fills in `bits`, `table`, `offset` and `sides` for layers that the rules
    quantize, or that are stored quantized.
  }];
}

def ResolveShapesPass : QFuse_Pass<"resolve-shapes"> {
  let summary = "Find K where the stored tensors allow several";
  let description = [{
    Takes the K of the reading that has the chosen width. Afterwards every
    parameter has a static shape.
  }];
}

def ResolveGroupsPass : QFuse_Pass<"resolve-groups"> {
  let summary = "Decide each layer's group size";
  let description = [{
    Fills in `group` for layers that have a width, following the rules'
    `ragged` policy where it does not divide K. That can make a layer dense.
    A rotation shrinks until it divides K.
  }];
}

def SelectLayersPass : QFuse_Pass<"select-layers"> {
  let summary = "Drop the layers that no `keep` rule matches";
  let description = [{
    Does nothing if there is no `keep` rule, and otherwise drops the forward
    pass too.
  }];
}

def CheckStoredPass : QFuse_Pass<"check-stored"> {
  let summary = "Hold each choice against the stored tensors";
  let description = [{
    Where the two differ, tensors with one complete reading win: silently over
    a guess, and with a warning over a stated rule. It is an error if they
    contradict an override, can be read in several ways, or lack a tensor that
    the rules expect. Leaves each stored parameter with one reading, and with
    that reading's sides; only a rotation comes from the rules.
  }];
}

def InsertCastsPass : QFuse_Pass<"insert-casts"> {
  let summary = "Turn choices into types, giving the quant graph";
  let description = [{
    A quantized weight gets a `!quant.any` type and a `quant.dcast`; a dense
    one gets its stored type and an `arith.extf`. The rules are erased.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect"];
}

//===----------------------------------------------------------------------===//
// Fuse
//===----------------------------------------------------------------------===//

def ApplyAdaptersPass : QFuse_Pass<"apply-adapters"> {
  let summary = "Add low-rank adapters beside the layers that they adapt";
  let description = [{
    Turns each `qfuse.factors` into two dense layers, `NAME.lora_down` and
    `NAME.lora_up`, and adds their product to the language model's calls of that
    layer. Between the two, a row keeps just the ranks of its own adapter, which
    the entry now takes as an input. The adapted weight stays as it is.

    It follows the resolve stage, so that no rule applies to the new layers.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::tensor::TensorDialect"];
}

def FuseMatmulPass : QFuse_Pass<"fuse-matmul"> {
  let summary = "Fuse a weight's cast, its matmul and its bias into one op";
  let description = [{
    Rewrites a `linalg.matmul` by a cast weight, in either orientation, as a
    `qfuse.matmul`. A broadcast that it starts from, or that is added to it,
    becomes the bias. Expects the rules to be resolved.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect"];
}

def DigestForwardPass : QFuse_Pass<"digest-forward"> {
  let summary = "Sum up the mathematics of each forward pass";
  let description = [{
    Sets the `digest` of each `qfuse.entry` to a hash of its
    ops, attributes and shapes, which becomes part of the weights' fingerprint.
    It leaves out what does not change the results: names, how weights are
    stored, and the target. So it runs before the layers are inlined.

    Stored weights hold these digests. A release that changes them for an
    unchanged model needs a new format version, which `qfuse pack` converts to.
  }];
}

def InlineLayersPass : QFuse_Pass<"inline-layers"> {
  let summary = "Replace the forward pass's calls of layers by their bodies";
  let description = [{
    The layers' own functions stay, for `qfuse_linear`. So do calls of other
    forward functions, so that decoder blocks of one kind can share code.
  }];
}

//===----------------------------------------------------------------------===//
// Legalize
//===----------------------------------------------------------------------===//

def SetTargetPass : QFuse_Pass<"set-target"> {
  let summary = "Say what to generate code for";
  let description = [{
    Sets `qfuse.target`. Without the option it keeps the module's. Failing that
    it takes the host's, or for another system's `qfuse.triple` all variants of
    that family.

    It sets `qfuse.cpu` likewise, to the host's only if that is the target. A
    `cpu` brings its best instruction set as the default.
  }];
  let options = [Option<"target", "target", "std::string", "", "Its name">,
                 Option<"cpu", "cpu", "std::string", "", "The CPU to tune for">];
}

def LegalizeWidthsPass : QFuse_Pass<"legalize-widths"> {
  let summary = "Split codes into bit planes";
  let description = [{
    A width becomes the powers of two that add up to it, largest first, so that
    no field straddles a byte: 7 bits are planes of 4, 2 and 1. Codes of over 8
    bits become a dense f32 weight, with a warning.
  }];
}

def LegalizeGroupsPass : QFuse_Pass<"legalize-groups"> {
  let summary = "Cut groups into blocks of at most 128";
  let description = [{
    Takes the fewest blocks, as equal as whole step groups of 32 allow: a group of
    269 is 96, 96 and 77. A dense row is cut like one group.

    For a GPU the layout is in fragments, whose blocks are all of one size: the
    largest of 64, 32 and 16 that pads a group by at most an eighth.
  }];
}

def LegalizeActivationsPass : QFuse_Pass<"legalize-activations"> {
  let summary = "Pack each matmul's input into its weight's blocks";
  let description = [{
    Inserts `qfuse.pack_activations`. A GPU takes f16 or bf16, and a CPU int8 or
    f32. In the place of int8, weights that it cannot hold take f32, or bf16 if
    they are dense bf16 and the target has `qfuse.pair_dot`.
  }];
  let options = [
    Option<"activations", "activations", "std::string", "",
           "Their type; by default int8 or f16">
  ];
}

def LegalizeCachesPass : QFuse_Pass<"legalize-caches"> {
  let summary = "Set how contexts keep their keys and values";
  let description = [{
    Gives each cache that is a state so many bits. A local cache lasts for one
    call, and stays as it is.
  }];
  let options = [
    Option<"bits", "bits", "int64_t", "0", "8 or 16; by default, as they are">
  ];
}

def ShareActivationsPass : QFuse_Pass<"share-activations"> {
  let summary = "Pack an input once for all matmuls that cut it alike";
  let description = [{
    Their widths may differ. The packing moves up to where its input is made.
  }];
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

def AssignLayoutsPass : QFuse_Pass<"assign-layouts"> {
  let summary = "Complete each weight's layout for the CPU family";
  let description = [{
    Sets the channels per strip, to which N is padded. A bias moves into the
    strips, so the matmul no longer takes it as an operand.
  }];
}

def MergeKernelsPass : QFuse_Pass<"merge-kernels"> {
  let summary = "Declare one kernel for each distinct matmul";
  let description = [{
    Layers that differ only in N share a `qfuse.kernel`. Expects each function
    but the forward pass's to be a layer: it returns one `qfuse.matmul` of its
    input by a parameter, perhaps added to an argument, which the C API takes
    to be zero.
  }];
}

def PlaceWeightsPass : QFuse_Pass<"place-weights"> {
  let summary = "Give a forward pass its weights' offsets";
  let description = [{
    Parameters follow each other in the module's order, and then the arrays.
    Without a forward pass no code depends on them, and this does nothing.
  }];
}

def PlaceStatesPass : QFuse_Pass<"place-states"> {
  let summary = "Give each state its offset in a context";
  let description = [{
    Caches of one window, head size and type are a "group", and follow each other
    within each of its pages. The recurrent states follow each other too.
  }];
}

//===----------------------------------------------------------------------===//
// Schedule
//===----------------------------------------------------------------------===//

def ChooseTilesPass : QFuse_Pass<"choose-tiles"> {
  let summary = "List each CPU kernel's loop nests";
  let description = [{
    Sets `tiles` on each kernel, for each instruction set: to what an option
    gives, or else to those that it has, or else to those of the module's CPU.
    An option has the fields of each `#qfuse.tile`, with `;` between the tiles:

        rows=1,chains=4;rows=4;rows=6,strips=4,staging=panel
  }];
  let options = [
    Option<"int8Tiles", "int8", "std::string", "", "For int8 activations">,
    Option<"f32Tiles", "f32", "std::string", "", "For f32 activations">
  ];
}

def MergeBlocksPass : QFuse_Pass<"merge-blocks"> {
  let summary = "Make equal decoder blocks one function";
  let description = [{
    The weights, arrays and states of each called forward function become its
    arguments, which its entry's own function then names. Functions that differ
    in nothing else merge, and so are scheduled and generated once. Those that
    no entry reaches are erased.
  }];
}

def GeneralizePass : QFuse_Pass<"generalize"> {
  let summary = "Turn upstream's ops on tensors into formulas";
  let description = [{
    Takes linalg's named ops, `arith` and `math` on tensors, slices, pads
    and concatenations at fixed places, and the reshapes that cut or join dynamic rows.
    Formulas fuse where that computes nothing twice.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::affine::AffineDialect"];
}

def DecomposePass : QFuse_Pass<"decompose"> {
  let summary = "Turn row ops into formulas";
  let description = [{
    Each becomes from one to four `linalg.generic` ops. Of the ops on rows, only
    `qfuse.top_k` is left.
  }];
}

def SimplifyFormulasPass : QFuse_Pass<"simplify-formulas"> {
  let summary = "Leave in formulas only what the generator has";
  let description = [{
    Upstream's approximations replace most of `math`. Each formula takes in the
    scalar ops that it used from outside, and every row count comes from the
    function's arguments.
  }];
}

def FormDispatchesPass : QFuse_Pass<"form-dispatches"> {
  let summary = "Group the ops that need no barrier";
  let description = [{
    Each op goes into the first `qfuse.dispatch` that splits as it can, and in
    which its task reads only what that task has made. The `Dispatchable`
    interface tells both. So a norm joins the packing of its result, matmuls of
    one input join each other, and a residual or a gate joins its matmul.

    An op that is no kernel op, formula or view is an error.
  }];
}

def FindProloguesPass : QFuse_Pass<"find-prologues"> {
  let summary = "Let a GPU run one row of a dispatch within the next";
  let description = [{
    A launch costs about as much as a small matmul. So a cheap dispatch of rows
    is marked as a `qfuse.prologue` if only the next one reads it, and that has
    matmuls or attention. For one row, each workgroup of the latter then
    computes what it needs of the former: a norm and its packing, or RoPE and
    its own head's write to the cache. Does nothing for a CPU.
  }];
}

def AddChooserPass : QFuse_Pass<"add-chooser"> {
  let summary = "Add the entry that picks a token on a GPU";
  let description = [{
    The entry gives each row of logits the column of its highest, or -1 if any
    is not finite. So `qfuse_eval_greedy` need not copy the logits from the
    device. Does nothing for a CPU, or without logits.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::func::FuncDialect"];
}

def PlanBuffersPass : QFuse_Pass<"plan-buffers"> {
  let summary = "Give every value a place, for each instruction set";
  let description = [{
    Replaces each forward function by a copy per instruction set, since packed
    rows differ among those. An op's `qfuse.places` has a `#qfuse.place` for each
    result, or each form of packed rows, and last for the workspace of a call or
    a grouped matmul.

    A formula overwrites an operand that nothing else reads. A row that stays
    within its task lies in scratch memory, and a result in the caller's. All
    else shares the workspace, by its lifetime.
  }];
}

def DistributePass : QFuse_Pass<"distribute"> {
  let summary = "Turn each dispatch into an scf.forall, or into launches";
  let description = [{
    Afterwards no tensor is left. An entry's variants take the pool and the
    bindings, a formula is a `qfuse.slice`, and a kernel op is its tasks' ops.

    For a GPU, the tensors' ops move into `qfuse.program`s instead, and the
    functions are host code that picks among them by the rows and launches them.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::func::FuncDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"];
}

def ScheduleKernelsPass : QFuse_Pass<"schedule-kernels"> {
  let summary = "Build an entry point per kernel and instruction set";
  let description = [{
    Replaces the layers' functions. An entry point takes the pool, a layer's
    weights, the input, the output and the workspace. It cuts the rows into
    chunks that fit the workspace, picks a tile by the row count, packs the
    rows, and runs the panels in an `scf.forall`.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"];
}

def ScheduleLaunchesPass : QFuse_Pass<"schedule-launches"> {
  let summary = "Declare the programs that run a GPU's layers";
  let description = [{
    Replaces the layers' functions by `qfuse.program`s. Their tiles are the
    kernel's, cut down until the weights fit the registers and shared memory.
    Does nothing for a CPU, as `--qfuse-schedule-kernels` does for a GPU.
  }];
}

def OutlineTasksPass : QFuse_Pass<"outline-tasks"> {
  let summary = "Turn each scf.forall into a task of the runtime";
  let description = [{
    The body becomes a function over a range of iterations, and the loop a
    `qfuse.parallel` on the pool that the enclosing function takes first.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect", "::mlir::scf::SCFDialect"];
}

#endif // QFUSE_TRANSFORMS_PASSES_TD
