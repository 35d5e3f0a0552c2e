//===- FloatModel.cpp - The model that rounding is measured against -------===//

#include "qfuse/Calibration/FloatModel.h"

#include "mlir/Pass/PassManager.h"
#include "qfuse/Checkpoint/Unfinished.h"
#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Params.h"
#include "qfuse/Weights/Rounding.h"

#include <ranges>

using namespace qfuse;

static constexpr Scheme kQuickScheme = {.bits = 8, .group = 64};

static std::optional<int32_t> findStart(const FloatModel &model) {
  LanguageAttr language = EntryOp(model.entry).getLanguage();
  Json start;
  if (const auto &keys = model.checkpoint->metadata)
    start = keys->value("tokenizer.ggml.bos_token_id", SortedJson());
  else if (std::optional<Document> config = llvm::expectedToOptional(
               Document::load(model.checkpoint->getFolder() + "/config.json")))
    start = config->root.value("bos_token_id", Json());
  if (start.is_number_unsigned() && start < language.getVocabulary())
    return start.get<int32_t>();
  for (int32_t token : language.getStopTokens().asArrayRef())
    if (token < language.getVocabulary())
      return token;
  return std::nullopt;
}

/// Calibration runs one step at a time, and passes only its hidden states on.
/// This names what would not survive that; empty if nothing.
static StringRef findObstacle(mlir::ModuleOp module, mlir::func::FuncOp entry) {
  if (!llvm::hasSingleElement(entry.getOps<EmbedOp>()))
    return "a second table of embeddings";
  if (llvm::any_of(module.getOps<ParamOp>(),
                   [](ParamOp param) { return bool(param.getHeadsAttr()); }))
    return "latent attention";
  bool sharesCaches = false;
  module.walk([&](AttentionOp op) {
    sharesCaches |= bool(op.getCache().getDefiningOp<OpenOp>());
  });
  return sharesCaches ? "decoder blocks that share a cache" : "";
}

Expected<std::unique_ptr<FloatModel>>
FloatModel::open(const ImportOptions &options) {
  ImportOptions own = options.withoutPolicy();
  own.format.clear();
  own.only.clear();
  own.adapters.clear();
  own.outputs = "logits";
  own.layersOnly = own.parametersOnly = false;
  own.predictionHead = 0;
  auto model = std::make_unique<FloatModel>();
  if (Error error =
          Compilation::open(own, model->quiet).moveInto(model->compilation))
    return fail("{0}\nnote: measuring on text runs the model, so it must be a "
                "language model that qfuse knows",
                StringRef(toString(std::move(error))).split("\nnote: ").first);
  Compilation &compilation = *model->compilation;
  QFUSE_TRY(compilation.runThrough(Stage::Fuse));
  QFUSE_ASSIGN(model->checkpoint, compilation.getCheckpoint());
  model->entry = EntryOp::find<LanguageAttr>(*compilation.module);
  if (!model->checkpoint || !model->entry || model->entry.isEncoder())
    return fail(
        "{0}: measuring on text needs a language model's float checkpoint",
        options.input);
  QFUSE_TRY(refuseUnfinished(*model->checkpoint));
  model->start = findStart(*model);
  Params params(*compilation.module);
  for (const Layer &layer : compilation.getLayers())
    if (llvm::any_of(params.getWeights(layer.param), [](WeightOp weight) {
          return isForwardFunction(
              weight->getParentOfType<mlir::func::FuncOp>());
        }))
      model->layers.push_back(layer);
  model->members = indexMembers(model->layers);
  model->rows = readStoredRows(model->checkpoint, model->quiet);
  model->arrays = readStoredArrays(model->checkpoint, compilation.getArrays());
  auto function = compilation.module->lookupSymbol<mlir::func::FuncOp>(
      model->entry.getFunction());
  if (StringRef obstacle = findObstacle(*compilation.module, function);
      !obstacle.empty())
    return fail("{0}: qfuse cannot measure on text in a model with {1}\nnote: "
                "--config rounds it without text",
                options.input, obstacle);
  ParamOp table =
      params.find((*function.getOps<EmbedOp>().begin()).getWeight());
  model->table = model->members.at(table.getNames()[0]).layer;
  model->isTied = llvm::any_of(function.getOps<MatmulOp>(), [&](MatmulOp head) {
    return params.find(head.getWeight()) == table;
  });
  return model;
}

Expected<Rows> FloatModel::read(StringRef name, int64_t first,
                                int64_t count) const {
  auto [layer, member] = members.at(name);
  return rows(*layer, member, first, count);
}

Expected<Rows> FloatModel::round(StringRef name, int64_t first, int64_t count,
                                 const Codec &codec, const Scheme &scheme,
                                 RoundingMethod method) const {
  QFUSE_ASSIGN(Rows result, read(name, first, count));
  if (Error error = roundRows(codec, scheme, members.at(name).layer->layout.k,
                              result, method))
    return fail("{0}: '{1}' {2}", checkpoint->path, name,
                toString(std::move(error)));
  return result;
}

Expected<std::vector<float>>
FloatModel::embed(ArrayRef<Window> windows, const WeightSource &weights) const {
  std::vector<float> states;
  for (int32_t token : windows | std::views::join) {
    QFUSE_ASSIGN(Rows row, read(table->names[0], token, 1));
    if (weights) {
      QFUSE_ASSIGN(row.values, weights(table->names[0], token, 1));
    }
    llvm::append_range(states, row.values);
  }
  return states;
}

Error FloatModel::lower(mlir::ModuleOp module, bool isExact) {
  mlir::MLIRContext *context = module.getContext();
  Params params(module);
  for (ParamOp param : isExact ? ArrayRef<ParamOp>() : params.all()) {
    ArrayRef<int64_t> shape = param.getType().getShape();
    params.setType(param,
                   getWeightType(context, shape[0], shape[1], kQuickScheme));
  }
  std::string problem;
  mlir::ScopedDiagnosticHandler handler(
      context,
      [&](mlir::Diagnostic &diagnostic) { problem = diagnostic.str(); });
  mlir::PassManager passes(context);
  passes.enableVerifier(false);
  for (Stage stage : {Stage::Legalize, Stage::Layout, Stage::Schedule,
                      Stage::Generate, Stage::ToLlvm})
    buildStage(passes, stage,
               {.activations = isExact ? Activations::F32 : Activations::Int8});
  if (failed(passes.run(module)))
    return fail("cannot compile the model to measure it: {0}", problem);
  return Error::success();
}

Expected<Rows> FloatModel::readFor(const Layer &lowered, StringRef name,
                                   int64_t first, int64_t count) const {
  if (lowered.scheme().isDense())
    return read(name, first, count);
  return round(name, first, count, kDenseCodec, lowered.scheme(),
               RoundingMethod::Nearest);
}
