//===- Compilation.cpp - One input on its way through the stages ----------===//

#include "qfuse/Driver/Compilation.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "qfuse/Driver/Tuning.h"
#include "qfuse/Import/Adapters.h"
#include "qfuse/Transforms/Forward.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace qfuse;

/// Imported ops know their file but no line.
static std::string describe(Diagnostic &diagnostic) {
  std::string text;
  if (auto at = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
    text = at.getLine() ? formatv("{0}:{1}:{2}: ", at.getFilename().getValue(),
                                  at.getLine(), at.getColumn())
                              .str()
                        : at.getFilename().str() + ": ";
  return text + diagnostic.str();
}

Compilation::Compilation(Log &log) : log(log) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      this->log.warning(describe(diagnostic));
    else if (firstError.empty())
      firstError = describe(diagnostic);
  });
}

Error Compilation::takeDiagnostics() {
  return fail("{0}", std::exchange(firstError, ""));
}

bool Compilation::isMlir(StringRef input) {
  return input.ends_with(".mlir") || input.ends_with(".mlirbc") || input == "-";
}

Expected<std::unique_ptr<Compilation>> Compilation::open(ImportOptions options,
                                                         Log &log) {
  auto result = std::make_unique<Compilation>(log);
  if (!options.checkpoint.empty() && !isMlir(options.input))
    return fail("{0}: --checkpoint goes with MLIR", options.input);
  result->options = std::move(options);
  QFUSE_TRY(isMlir(result->options.input) ? result->parse() : result->import());
  return result;
}

Error Compilation::import() {
  bool wantsPreset = options.model == "auto";
  if (wantsPreset)
    options.model.clear();
  Log quiet(llvm::nulls());
  if (wantsPreset) {
    ImportOptions shapes = options;
    shapes.outputs.clear();
    shapes.adapters.clear();
    QFUSE_ASSIGN(Imported bare, importModel(shapes, quiet));
    if (bare.inventory.layers.empty()) {
      std::vector<StringRef> presets = findFittingPresets(options);
      if (presets.empty())
        return fail(
            "{0}: no preset fits this config\nnote: give its shapes with "
            "--model-config or --layer",
            options.input);
      options.model = presets.front();
    }
    log.note(options.model.empty()
                 ? "no preset is needed: the input gives its own shapes"
                 : "taking the shapes of the preset " + options.model);
  }

  QFUSE_ASSIGN(Imported imported, importModel(options, log));
  module = buildGraph(context, imported, options.parametersOnly);
  if (!options.allowsUnmatched && failed(checkPolicy(*module, imported)))
    return takeDiagnostics();
  keys = std::move(imported.keys);
  checkpoint = std::move(imported.checkpoint);
  rounding = std::move(imported.rounding);
  digests = std::move(imported.config.digests);
  if (imported.forward)
    QFUSE_TRY(imported.forward->build(
        *module, checkpoint ? &*checkpoint : nullptr, log));
  if (!options.adapters.empty())
    QFUSE_TRY(addAdapters(*module, options.adapters, *imported.forward,
                          checkpoint ? &*checkpoint : nullptr));
  return failed(verify(*module)) ? takeDiagnostics() : Error::success();
}

// The checkpoint's own config resolves its layers. The user's then applies to
// the floats among them.
Error Compilation::link() {
  if (getDialect(*module).getStageAttrHelper().isAttrPresent(*module))
    return fail("{0}: it is imported already, too late for --checkpoint",
                options.input);
  OwningOpRef<ModuleOp> graph = std::move(module);
  ImportOptions own = std::exchange(options, {.input = options.checkpoint,
                                              .model = "none",
                                              .layersOnly = true,
                                              .parametersOnly = true});
  QFUSE_TRY(import());
  QFUSE_TRY(runThrough(Stage::Resolve));
  options = std::move(own);
  if (!checkpoint)
    return fail("{0} has no safetensors weights", options.checkpoint);
  std::swap(graph, module);
  return failed(linkLayers(*module, *graph, *checkpoint)) ? takeDiagnostics()
                                                          : Error::success();
}

Error Compilation::parse() {
  if (options.input != "-") // So that it counts as an input.
    QFUSE_TRY(InputFile::open(options.input).takeError());
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(options.input);
  if (!buffer)
    return fail("{0}: {1}", options.input, buffer.getError().message());
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(*buffer), llvm::SMLoc());
  module = parseSourceFile<ModuleOp>(sources, ParserConfig(&context));
  if (!module)
    return takeDiagnostics();

  if (options.budget)
    return fail("{0}: --budget needs a float checkpoint, and this is MLIR",
                options.input);
  if (!options.layers.empty() || !options.modelConfig.empty() ||
      !options.mmproj.empty() || options.denseType ||
      !options.outputs.empty() || !options.adapters.empty() ||
      !(options.model.empty() || options.model == "auto"))
    return fail(
        "{0}: MLIR has its own shapes, types and outputs, so it takes none of "
        "--layer, --model, --model-config, --mmproj, --lora, --dense-type and "
        "--outputs",
        options.input);
  if (!options.checkpoint.empty())
    QFUSE_TRY(link());
  // Only what qfuse has written names its stage.
  if (!getDialect(*module).getStageAttrHelper().isAttrPresent(*module)) {
    PassManager passes(&context);
    buildStage(passes, Stage::Import, {});
    if (failed(passes.run(*module)))
      return takeDiagnostics();
  }
  QFUSE_ASSIGN(std::optional<Imported> policy,
               applyPolicy(*module, options, log));
  if (policy && !options.allowsUnmatched &&
      failed(checkPolicy(*module, *policy)))
    return takeDiagnostics();
  if (policy)
    keys = std::move(policy->keys);
  if (options.layersOnly)
    dropForward(*module);
  return Error::success();
}

Stage Compilation::getStage() const {
  StringAttr name = getDialect(*module).getStageAttrHelper().getAttr(*module);
  return parseStage(name ? name.getValue() : "").value_or(Stage::Import);
}

Expected<Target> Compilation::getTarget() const {
  if (std::optional<Target> target = Target::of(*module))
    return *target;
  return fail("{0}: the IR names no target", options.input);
}

/// Flags cannot change what earlier stages have built in.
Error Compilation::checkOptions(const CodeOptions &code) const {
  if (getStage() < Stage::Legalize)
    return Error::success();
  StringAttr built = getDialect(*module).getTargetAttrHelper().getAttr(*module);
  if (built && !code.target.empty()) {
    QFUSE_ASSIGN(Target target, Target::parse(code.target));
    if (target.name() != built.getValue())
      return fail("{0}: already legalized for {1}", options.input,
                  built.getValue());
  }
  StringAttr cpu = getDialect(*module).getCpuAttrHelper().getAttr(*module);
  if (!code.cpu.empty() && code.cpu != (cpu ? cpu.getValue() : "generic"))
    return fail("{0}: already legalized for another CPU", options.input);
  if (getStage() >= Stage::Schedule &&
      !(code.int8Tiles + code.f32Tiles + code.tuning).empty())
    return fail("{0}: its tiles are already chosen", options.input);
  for (StateOp state : module.get().getOps<StateOp>())
    if (auto cache = dyn_cast<CacheType>(state.getType());
        cache && cache.getLatent() == 0 && code.cacheBits != 0 &&
        code.cacheBits != 8 * cache.getGroup().layout.elementBytes)
      return fail("{0}: already legalized for another --cache-type",
                  options.input);
  auto conflicts = [&](Type weight, Activations activations) {
    // On a CPU, bf16 stands in for int8.
    if (activations == Activations::BF16 && !Target::isGpu(*module))
      return code.activations.value_or(Activations::Int8) != Activations::Int8;
    return code.activations.value_or(activations) != activations &&
           (Target::isGpu(*module) || activations != Activations::F32 ||
            getScheme(weight).fitsInt8());
  };
  WalkResult result = (*module).walk([&](Operation *op) {
    auto kernel = dyn_cast<KernelOp>(op);
    auto matmul = dyn_cast<MatmulOp>(op);
    auto pack =
        matmul ? matmul.getInput().getDefiningOp<PackActivationsOp>() : nullptr;
    return WalkResult(failure(
        (kernel && conflicts(kernel.getType(), kernel.getActivations())) ||
        (pack &&
         conflicts(matmul.getWeight().getType(), pack.getActivations()))));
  });
  if (result.wasInterrupted())
    return fail("{0}: already legalized for other activations", options.input);
  if (code.emulate && getStage() >= Stage::Generate && !Target::isGpu(*module))
    return fail("{0}: its instructions are already chosen, too late to emulate",
                options.input);
  return Error::success();
}

Error Compilation::addPasses(ArrayRef<ExtraPasses> passes) {
  for (const ExtraPasses &extra : passes)
    if (extra.after <= getStage())
      return fail("{0}: it is past {1} already, too late for --passes-after",
                  options.input, nameOf(extra.after));
  llvm::append_range(extraPasses, passes);
  return Error::success();
}

Error Compilation::runThrough(Stage last, const CodeOptions &code) {
  QFUSE_TRY(checkOptions(code));
  if (!code.tuning.empty() && getStage() < Stage::Layout &&
      last >= Stage::Layout) {
    CodeOptions untuned = code;
    untuned.tuning = "";
    QFUSE_TRY(runThrough(Stage::Layout, untuned));
  }
  if (!code.tuning.empty() && getStage() == Stage::Layout &&
      last > Stage::Layout)
    QFUSE_TRY(applyTuning(*module, code.tuning, log));
  Builder builder(&context);
  if (code.emulate)
    setEmulated(*module, getInstructionSetNames());
  if (!code.triple.empty())
    getDialect(*module).getTripleAttrHelper().setAttr(
        *module, builder.getStringAttr(code.triple));
  PassManager passes(&context);
  // The verifier would take longer than most of our passes, so it runs once.
  passes.enableVerifier(!extraPasses.empty());
  for (auto stage = unsigned(getStage()) + 1; stage <= unsigned(last);
       ++stage) {
    buildStage(passes, Stage(stage), code);
    for (const ExtraPasses &extra : extraPasses)
      if (extra.after == Stage(stage) &&
          failed(parsePassPipeline(extra.pipeline, passes)))
        return fail("--passes-after '{0}': not a pipeline", extra.pipeline);
  }
  if (passes.empty())
    return Error::success();
  if (configurePasses)
    configurePasses(passes);
  if (failed(passes.run(*module)) || failed(verify(*module)))
    return takeDiagnostics();
  if (std::optional<Target> target = Target::find(*module);
      code.emulate && target && target->gpu && target->gpu->isVulkan())
    return fail("--emulate is not for Vulkan\nnote: Mesa's lavapipe is a "
                "driver that runs on the CPU");
  return Error::success();
}

Error Compilation::refuseBareGraph() {
  if (checkpoint || !module->getOps<ParamOp>().empty() ||
      !module->getOps<RuleOp>().empty())
    return Error::success();
  return fail("{0}: this command is about layers, and the graph has no product "
              "with a constant matrix\nnote: qfuse compile takes it as it is",
              options.input);
}

Error Compilation::requireLayers(StringRef command) {
  QFUSE_TRY(runThrough(Stage::Resolve));
  if (!module->getOps<ParamOp>().empty() || hasForward())
    return Error::success();
  if (module->getOps<RuleOp>().empty() || checkpoint)
    return fail("{0}: there is no layer to compile", options.input);
  std::string text = options.input + ": the config gives no layer shapes\n" +
                     "note: give them with --model-config, --layer or a preset";
  for (StringRef preset : findFittingPresets(options))
    text += formatv("\nnote: this fits: {0} --model {1}", command, preset);
  return fail("{0}", text);
}

bool Compilation::hasForward() const { return qfuse::hasForward(*module); }

Expected<const Checkpoint *> Compilation::getCheckpoint() {
  StringAttr source =
      getDialect(*module).getSourceAttrHelper().getAttr(*module);
  if (source && !checkpoint) {
    QFUSE_ASSIGN(checkpoint, Checkpoint::open(source.getValue()));
  }
  return checkpoint ? &*checkpoint : nullptr;
}

Expected<text::Origin> Compilation::findText() {
  QFUSE_ASSIGN(const Checkpoint *tensors, getCheckpoint());
  text::Origin origin = {.path = options.input};
  if (tensors) {
    origin.metadata = tensors->metadata.get();
    origin.folders.push_back(tensors->getFolder());
  }
  for (StringRef config :
       {StringRef(options.modelConfig), StringRef(options.input)})
    if (llvm::sys::fs::is_directory(config))
      origin.folders.push_back(config.str());
    else if (llvm::sys::path::filename(config) == "config.json")
      origin.folders.push_back(
          config.contains('/') ? config.rsplit('/').first.str() : ".");
  return origin;
}

Expected<std::string> Compilation::compileText() {
  EntryOp entry = EntryOp::find<LanguageAttr>(*module);
  if (entry && !textTables) {
    QFUSE_ASSIGN(text::Origin origin, findText());
    origin.expectsChat = !entry.getPooling() && !entry.isEncoder();
    LanguageAttr model = entry.getLanguage();
    textTables = text::compileText(origin, model.getStopTokens(),
                                   model.getVocabulary(), log);
  }
  return textTables.value_or("");
}

std::vector<StringRef> qfuse::findFittingPresets(const ImportOptions &options) {
  // A pipe can be read only once.
  if (llvm::sys::fs::get_file_type(options.input) ==
      llvm::sys::fs::file_type::fifo_file)
    return {};
  Log quiet(llvm::nulls());
  std::map<size_t, std::vector<StringRef>> byUnmatched;
  for (const Preset &preset : getPresets()) {
    ImportOptions trial = options;
    trial.model = preset.name;
    trial.layersOnly = trial.parametersOnly = trial.allowsUnmatched = true;
    trial.outputs.clear();
    trial.adapters.clear();
    Expected<std::unique_ptr<Compilation>> opened =
        Compilation::open(trial, quiet);
    if (errorToBool(opened.takeError()) ||
        errorToBool((*opened)->runThrough(Stage::Resolve)))
      continue;
    ModuleOp module = *(*opened)->module;
    ArrayAttr unmatched =
        getDialect(module).getUnmatchedAttrHelper().getAttr(module);
    byUnmatched[unmatched ? unmatched.size() : 0].push_back(preset.name);
  }
  return byUnmatched.empty() ? std::vector<StringRef>()
                             : byUnmatched.begin()->second;
}
