//===- Compare.cpp - qfuse compare ----------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Calibration/Budget.h"
#include "qfuse/Commands/Compared.h"
#include "qfuse/Measure/KernelTimer.h"
#include "qfuse/Support/Authorship.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;

static constexpr int kCompareRounds = 5;

namespace {

/// What one input, or one layer of it, costs.
struct Figures {
  void add(const Figures &more) {
    bytes += more.bytes;
    seconds += more.seconds;
    errorSquares += more.errorSquares;
    squares += more.squares;
  }
  Json toJson() const {
    return {{"bytes", bytes},
            {"error",
             squares > 0 ? Json(std::sqrt(errorSquares / squares)) : Json()},
            {"squares", squares},
            {"seconds", seconds}};
  }

  int64_t bytes = 0;
  double seconds = 0, errorSquares = 0, squares = 0;
};

} // namespace

static Expected<std::unique_ptr<Compilation>>
openResolved(const ImportOptions &options, Log &log) {
  QFUSE_ASSIGN(std::unique_ptr<Compilation> compilation,
               Compilation::open(options, log));
  QFUSE_TRY(prepareRounding(*compilation));
  QFUSE_TRY(compilation->requireLayers("qfuse compare ..."));
  return compilation;
}

Expected<Compared> Compared::open(const ImportOptions &options, Log &log,
                                  bool isWhole) {
  Compared input;
  QFUSE_ASSIGN(input.compilation, openResolved(options, log));
  if (ImportOptions own = options; isWhole) {
    own.layersOnly = false;
    own.outputs = Compilation::isMlir(own.input) ? "" : "logits";
    QFUSE_ASSIGN(input.whole, openResolved(own, *input.quiet));
  }
  input.layers = input.compilation->getLayers();
  input.members = indexMembers(input.layers);
  QFUSE_ASSIGN(input.source, chooseWeights(*input.compilation, std::nullopt));
  if (isWhole &&
      !(input.source && EntryOp::find<LanguageAttr>(*input.whole->module)))
    return fail("{0}: --text needs a language model with its weights",
                options.input);
  return input;
}

/// All kernels take turns, since a shared machine's speed drifts.
static Error timeKernels(MutableArrayRef<Compared> inputs,
                         const CodeOptions &code,
                         const CompareOptions &options) {
  struct Trial {
    Compared *input;
    Layer layer;
    KernelTimer timer;
    std::vector<double> samples = {};
  };
  std::vector<Trial> trials;
  for (Compared &input : inputs) {
    Compilation &compilation = *input.compilation;
    QFUSE_TRY(compilation.runThrough(Stage::ToLlvm, code));
    QFUSE_ASSIGN(Target target, compilation.getTarget());
    QFUSE_ASSIGN(const InstructionSet *isa,
                 findHostVariant(*compilation.module, target));
    std::vector<Layer> layers = chooseLayersToTime(compilation.getLayers());
    for (const Layer &layer : layers) {
      int64_t bytes =
          std::max(kBenchColdBytes / std::ssize(layers), kBenchColdBytes / 4);
      QFUSE_ASSIGN(KernelTimer timer,
                   KernelTimer::build(*compilation.module, target, *isa, layer,
                                      bytes, options.threads));
      trials.push_back({&input, layer, std::move(timer)});
    }
  }
  for (int round = 0; round < kCompareRounds; ++round)
    for (Trial &trial : trials)
      trial.samples.push_back(trial.timer.sample(options.rows));
  for (Trial &trial : trials)
    trial.input->seconds[trial.layer.param.getKernelAttr()] =
        medianOf(trial.samples) / double(trial.layer.n);
  return Error::success();
}

static Error measureError(const Compared &input, const Compared &reference,
                          StringRef name, Figures &figures) {
  auto [layer, member] = input.members.lookup(name);
  auto [original, position] = reference.members.lookup(name);
  if (!input.source || !reference.source || !original)
    return Error::success();
  int64_t k = layer->layout.k, first = 0;
  if (original->n != layer->n || original->layout.k != k)
    return fail("'{0}' is {1} x {2} in {3}, but {4} x {5} in {6}", name,
                layer->n, k, input.compilation->options.input, original->n,
                original->layout.k, reference.compilation->options.input);
  std::vector<double> found(k), exact(k);
  return forEachBatch(
      input.source, *layer, member, [&](const Rows &rows) -> Error {
        QFUSE_ASSIGN(Rows originals,
                     reference.source(*original, position, first, rows.count));
        first += rows.count;
        for (int64_t row = 0; row < rows.count; ++row) {
          dequantizeRow(layer->scheme(), rows, row, found);
          dequantizeRow(original->scheme(), originals, row, exact);
          for (auto [x, y] : llvm::zip(found, exact)) {
            figures.errorSquares += (x - y) * (x - y);
            figures.squares += y * y;
          }
        }
        return Error::success();
      });
}

static Expected<Json> makeReport(ArrayRef<Compared> inputs,
                                 const Compared &reference) {
  std::set<StringRef, decltype(&naturalLess)> names(naturalLess);
  for (const Compared &input : inputs)
    names.insert(input.members.keys().begin(), input.members.keys().end());
  Progress progress("comparing weights", std::ssize(names));
  Json report = {{kGeneratorKey, kGeneratorName}};
  std::array<Figures, 2> totals;
  for (StringRef name : names) {
    Json entry = {{"name", name.str()}};
    for (auto [input, key, total] :
         llvm::zip(inputs, std::array{"a", "b"}, totals)) {
      entry[key] = nullptr;
      const Layer *layer = input.find(name);
      if (!layer)
        continue;
      ParamOp param = layer->param;
      Figures figures{layer->scheme().bytes(layer->n, layer->layout.k),
                      input.seconds.lookup(param.getKernelAttr()) *
                          double(layer->n)};
      QFUSE_TRY(measureError(input, reference, name, figures));
      total.add(figures);
      entry[key] = {{"bits", layer->scheme().bits},
                    {"group_size", layer->scheme().group},
                    {"scheme", layer->scheme().str()},
                    {"weights", layer->n * layer->layout.k}};
      entry[key].update(figures.toJson());
      if (input.divergences.contains(name))
        entry[key]["divergence"] = input.divergences.at(name);
    }
    report["layers"].push_back(std::move(entry));
    progress.advance();
  }
  report["total"] = {
      {"name", "total"}, {"a", totals[0].toJson()}, {"b", totals[1].toJson()}};
  if (reference.agreement.tokens == 0)
    return report;
  report["text"] = {
      {"tokens", reference.agreement.tokens},
      {"reference", printable(reference.compilation->options.input)},
      {"perplexity", reference.agreement.getPerplexity()}};
  for (auto [input, key] : llvm::zip(inputs, std::array{"a", "b"}))
    report["text"][key] = {
        {"divergence", input.agreement.getDivergence()},
        {"same_top_token", input.agreement.getTopTokenShare()},
        {"perplexity", input.agreement.getPerplexity()}};
  return report;
}

static bool isConfigFile(StringRef path) {
  return !llvm::sys::fs::is_directory(path) &&
         !path.ends_with(".safetensors") && !isGguf(path) &&
         !path.ends_with(".mlir");
}

Error qfuse::compare(const ImportOptions &given, const CodeOptions &code,
                     const CompareOptions &options, Log &log,
                     raw_ostream &out) {
  // The policy flags edit B alone.
  std::array<ImportOptions, 2> imports = {given.withoutPolicy(), given};
  bool hasText = !options.text.empty();
  imports[1].input = options.other;

  ImportOptions floats = imports[0];
  floats.format.clear();
  Log quiet(llvm::nulls());
  Compared original;
  for (const std::string &path :
       {options.reference, given.input, options.other}) {
    if (original.isFloat() || path.empty() ||
        (isConfigFile(path) && path != options.reference))
      continue;
    floats.input = path;
    QFUSE_ASSIGN(original, Compared::open(floats, quiet, hasText));
    if (path == options.reference && !original.isFloat())
      return fail("{0}: --reference must be a float checkpoint", path);
  }
  std::array<Compared, 2> inputs;
  for (auto [input, own] : llvm::zip(inputs, imports)) {
    if (original.isFloat() && isConfigFile(own.input))
      own.config = std::exchange(own.input, floats.input);
    QFUSE_ASSIGN(input, Compared::open(own, log, hasText));
  }
  if (!original.isFloat())
    log.note(
        inputs[0].source && inputs[1].source
            ? "errors are relative to A; --reference names the float checkpoint"
            : "errors need weights; --reference names the float checkpoint");
  if (hasText)
    QFUSE_TRY(measureOnText(inputs, original, code, options));
  QFUSE_TRY(timeKernels(inputs, code, options));
  QFUSE_ASSIGN(Json report,
               makeReport(inputs, original.isFloat() ? original : inputs[0]));
  report["rows"] = options.rows;
  report["threads"] = options.threads;
  report["inputs"] = {{"a", printable(given.input)},
                      {"b", printable(options.other)}};
  (options.json   ? printJson
   : options.html ? printComparisonHtml
                  : printComparisonText)(report, out);
  return Error::success();
}
