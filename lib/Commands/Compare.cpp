//===- Compare.cpp - qfuse compare ----------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/KernelTimer.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;

static constexpr int kCompareRounds = 5;

namespace {

/// One input, or the reference.
struct Input {
  static Expected<Input> open(const ImportOptions &options, Log &log);

  bool isFloat() const {
    return source && llvm::all_of(layers, [](const Layer &l) {
             return l.scheme().isDense();
           });
  }
  const Layer *find(StringRef name) const { return members.lookup(name).first; }

  std::unique_ptr<Compilation> compilation;
  std::vector<Layer> layers;
  llvm::StringMap<std::pair<const Layer *, size_t>> members;
  /// Null without tensors.
  RowSource source;
  /// Each kernel's time per output channel.
  llvm::DenseMap<mlir::Attribute, double> seconds;
};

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
            {"seconds", seconds}};
  }

  int64_t bytes = 0;
  double seconds = 0, errorSquares = 0, squares = 0;
};

} // namespace

Expected<Input> Input::open(const ImportOptions &options, Log &log) {
  Input input;
  QFUSE_ASSIGN(input.compilation, Compilation::open(options, log));
  QFUSE_TRY(input.compilation->requireLayers("qfuse compare ..."));
  input.layers = input.compilation->getLayers();
  for (const Layer &layer : input.layers)
    for (size_t member = 0; member < layer.names.size(); ++member)
      input.members[layer.names[member]] = {&layer, member};
  QFUSE_ASSIGN(input.source, chooseWeights(*input.compilation, std::nullopt));
  return input;
}

/// All kernels take turns, since a shared machine's speed drifts.
static Error timeKernels(MutableArrayRef<Input> inputs, const CodeOptions &code,
                         const CompareOptions &options) {
  struct Trial {
    Input *input;
    Layer layer;
    KernelTimer timer;
    std::vector<double> samples = {};
  };
  std::vector<Trial> trials;
  for (Input &input : inputs) {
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

static Error measureError(const Input &input, const Input &reference,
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

static Expected<Json> makeReport(ArrayRef<Input> inputs,
                                 const Input &reference) {
  std::set<StringRef, decltype(&naturalLess)> names(naturalLess);
  for (const Input &input : inputs)
    names.insert(input.members.keys().begin(), input.members.keys().end());
  Progress progress("comparing weights", std::ssize(names));
  Json report;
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
                    {"scheme", layer->scheme().str()}};
      entry[key].update(figures.toJson());
    }
    report["layers"].push_back(std::move(entry));
    progress.advance();
  }
  report["total"] = {
      {"name", "total"}, {"a", totals[0].toJson()}, {"b", totals[1].toJson()}};
  return report;
}

static void printReport(const Json &report, raw_ostream &out) {
  TextTable table({"layer", "A", ">bytes", ">error", ">time (us)", "B",
                   ">bytes", ">error", ">time (us)"});
  auto addRow = [&](const Json &entry) {
    std::vector<std::string> row = {entry["name"]};
    for (const char *key : {"a", "b"}) {
      const Json &input = entry[key];
      if (input.is_null()) {
        row.insert(row.end(), {"absent", "", "", ""});
        continue;
      }
      row.insert(row.end(),
                 {input.value("scheme", ""), withCommas(input["bytes"]),
                  input["error"].is_null()
                      ? "-"
                      : formatv("{0:P2}", input["error"].get<double>()).str(),
                  formatv("{0:F1}", 1e6 * input["seconds"].get<double>())});
    }
    table.add(std::move(row));
  };
  llvm::for_each(report["layers"], addRow);
  addRow(report["total"]);
  table.print(out);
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
  std::array<ImportOptions, 2> imports = {given, given};
  imports[0].config.clear();
  imports[0].overrides.clear();
  imports[1].input = options.other;

  ImportOptions floats = imports[0];
  floats.format.clear();
  Log quiet(llvm::nulls());
  Input original;
  for (const std::string &path :
       {options.reference, given.input, options.other}) {
    if (original.isFloat() || path.empty() ||
        (isConfigFile(path) && path != options.reference))
      continue;
    floats.input = path;
    QFUSE_ASSIGN(original, Input::open(floats, quiet));
    if (path == options.reference && !original.isFloat())
      return fail("{0}: --reference must be a float checkpoint", path);
  }
  std::array<Input, 2> inputs;
  for (auto [input, own] : llvm::zip(inputs, imports)) {
    if (original.isFloat() && isConfigFile(own.input))
      own.config = std::exchange(own.input, floats.input);
    QFUSE_ASSIGN(input, Input::open(own, log));
  }
  if (!original.isFloat())
    log.note(
        inputs[0].source && inputs[1].source
            ? "errors are relative to A; --reference names the float checkpoint"
            : "errors need weights; --reference names the float checkpoint");
  QFUSE_TRY(timeKernels(inputs, code, options));
  QFUSE_ASSIGN(Json report,
               makeReport(inputs, original.isFloat() ? original : inputs[0]));
  report["rows"] = options.rows;
  report["threads"] = options.threads;
  if (options.json)
    printJson(report, out);
  else
    printReport(report, out);
  return Error::success();
}
