//===- CompareOnText.cpp - Running the inputs of qfuse compare ------------===//

#include "qfuse/Commands/Compared.h"

#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;

static constexpr int64_t kCompareWindow = 512;

static Expected<std::unique_ptr<LoadedModel>>
loadModel(const Compared &input, const CodeOptions &code) {
  Compilation &whole = *input.whole;
  QFUSE_TRY(whole.runThrough(Stage::ToLlvm, code));
  QFUSE_ASSIGN(ArraySource arrays, chooseArrays(whole, std::nullopt));
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::loadWhole(*whole.module, input.source, arrays));
  QFUSE_TRY(model->createContexts(1, kCompareWindow));
  return model;
}

static LanguageAttr getLanguage(const Compared &input) {
  return EntryOp::find<LanguageAttr>(*input.whole->module).getLanguage();
}

/// The first of `inputs` is the reference.
static Error runOnText(ArrayRef<Compared *> inputs, ArrayRef<Window> windows,
                       const CodeOptions &code) {
  int64_t vocabulary = getLanguage(*inputs.front()).getVocabulary();
  std::vector<std::unique_ptr<LoadedModel>> models;
  for (Compared *input : inputs) {
    if (int64_t own = getLanguage(*input).getVocabulary(); own != vocabulary)
      return fail("{0} has a vocabulary of {1}, but {2} has one of {3}",
                  input->whole->options.input, own,
                  inputs.front()->whole->options.input, vocabulary);
    QFUSE_ASSIGN(
        models.emplace_back(),
        loadModel(*input, input->isFloat()
                              ? CodeOptions{.activations = Activations::F32}
                              : code));
  }
  Progress progress("running the text", std::ssize(windows));
  std::vector<float> expected, found;
  for (const Window &window : windows) {
    for (auto [input, model] : llvm::zip(inputs, models)) {
      std::vector<float> &logits = input == inputs.front() ? expected : found;
      logits.resize(window.size() * vocabulary);
      qfuse_batch batch = qfuse_default_batch();
      batch.all_logits = true;
      batch.count = std::ssize(window);
      batch.tokens = window.data();
      batch.logits = logits.data();
      QFUSE_TRY(model->restore());
      if (Error error = model->eval(batch))
        return fail("{0}: {1}", input->whole->options.input,
                    toString(std::move(error)));
      input->agreement.add(window, expected, logits);
    }
    progress.advance();
  }
  return Error::success();
}

/// Measures the layers that the input quantizes and names as `model` does. The
/// experts of a stack are measured together, and share the result.
static Error measureByLayer(Compared &input, const FloatModel &model,
                            ArrayRef<Window> windows) {
  SmallVector<const Layer *> layers;
  for (const Layer &layer : model.layers)
    if (llvm::all_of(llvm::seq(layer.names.size()), [&](size_t member) {
          const Layer *own = input.find(layer.names[member]);
          return own && !own->scheme().isDense() && own->n == layer.n &&
                 own->layout.k == layer.layout.k;
        }))
      layers.push_back(&layer);
  auto trial = [&](StringRef name, int64_t first,
                   int64_t count) -> Expected<std::vector<float>> {
    auto [layer, member] = input.members.at(name);
    QFUSE_ASSIGN(Rows rows, input.source(*layer, member, first, count));
    return dequantizeRows(layer->scheme(), layer->layout.k, rows);
  };
  return measureLayers(model, windows, layers, trial,
                       [&](const Layer &layer, double divergence) {
                         for (size_t member : llvm::seq(layer.names.size()))
                           input.divergences[layer.names[member]] =
                               divergence / double(layer.names.size());
                         return Error::success();
                       });
}

Error qfuse::measureOnText(MutableArrayRef<Compared> inputs, Compared &original,
                           const CodeOptions &code,
                           const CompareOptions &options) {
  if (options.byLayer && !original.isFloat())
    return fail("measuring each layer needs the float checkpoint\nnote: "
                "--reference names it");
  Compared &reference = original.isFloat() ? original : inputs.front();
  QFUSE_ASSIGN(const Checkpoint *checkpoint, reference.whole->getCheckpoint());
  if (!checkpoint)
    return fail("{0}: it names no checkpoint, whose tokenizer --text needs",
                reference.whole->options.input);
  LanguageAttr language = getLanguage(reference);
  QFUSE_ASSIGN(std::vector<Window> windows,
               readWindows(options.text, *checkpoint,
                           std::min(kCompareWindow, language.getMaxPositions()),
                           language.getVocabulary()));
  auto isReference = [&](const Compared &input) {
    return &input == &reference ||
           (input.isFloat() &&
            input.whole->options.input == reference.whole->options.input);
  };
  SmallVector<Compared *> running = {&reference};
  for (Compared &input : inputs)
    if (!isReference(input))
      running.push_back(&input);
  QFUSE_TRY(runOnText(running, windows, code));
  for (Compared &input : llvm::make_filter_range(inputs, isReference))
    input.agreement = reference.agreement;
  if (!options.byLayer)
    return Error::success();

  QFUSE_ASSIGN(std::unique_ptr<FloatModel> model,
               FloatModel::open(original.whole->options));
  windows = takeTrialWindows(windows);
  for (Compared &input : inputs)
    QFUSE_TRY(measureByLayer(input, *model, windows));
  return Error::success();
}
