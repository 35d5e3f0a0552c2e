//===- Pack.cpp - qfuse pack ----------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Calibration/Budget.h"
#include "qfuse/Support/Text.h"
#include "llvm/Support/Path.h"

using namespace qfuse;

/// All about a layer that its packed form depends on, apart from the layout.
static std::string describe(Layer layer) {
  Scheme scheme = layer.scheme();
  if (scheme.groupCount(layer.layout.k) == 1)
    scheme.group = kPerChannel;
  bool hasBias = layer.param ? layer.param.getBias() : layer.layout.hasBias;
  return formatv("{0} x {1} ({2}){3}", layer.n, layer.layout.k, scheme.str(),
                 hasBias ? " with a bias" : "");
}

/// Serves the object's layers from those of the same names in `available`. The
/// two may stack their experts differently.
static Expected<RowSource> matchLayers(const WeightsDirectory &wanted,
                                       StringRef object,
                                       ArrayRef<Layer> available,
                                       const RowSource &source, StringRef input,
                                       Log &log) {
  llvm::StringMap<std::pair<const Layer *, size_t>> byName;
  for (const Layer &layer : available)
    for (size_t member = 0; member < layer.names.size(); ++member)
      byName[layer.names[member]] = {&layer, member};

  int64_t unused = byName.size();
  for (const Layer &layer : available)
    if (ParamOp param = layer.param; param && param.getAliasesAttr())
      for (StringRef alias :
           param.getAliasesAttr().getAsValueRange<mlir::StringAttr>())
        byName.try_emplace(alias, &layer, 0);
  for (const Layer &layer : wanted.layers) {
    for (size_t member = 0; member < layer.names.size(); ++member, --unused) {
      std::string name = layer.names[member];
      const Layer *found = byName.lookup(name).first;
      if (!found)
        return fail("{0}: no layer '{1}', which {2} needs", input, name,
                    object);
      if (describe(*found) != describe(layer))
        return fail("{0}: '{1}' is {2}, but {3} was compiled for {4}", input,
                    name, describe(*found), object, describe(layer));
    }
  }
  if (unused > 0)
    log.warning(object + " lacks " + counted(unused, "layer") + " of " + input);
  return [byName = std::move(byName), source](const Layer &layer, size_t member,
                                              int64_t first, int64_t count) {
    auto [found, position] = byName.lookup(layer.names[member]);
    return source(*found, position, first, count);
  };
}

namespace {
/// What an input has to give.
struct Supply {
  std::vector<Layer> layers;
  RowSource rows;
  ArraySource arrays;
  std::string text;
  /// None if the input does not tell.
  std::optional<Computation> computation;
  /// The layers may point into it.
  std::unique_ptr<Compilation> compilation;
};
} // namespace

static Expected<Supply> openWeights(StringRef path, Log &log) {
  QFUSE_ASSIGN(WeightsFile file, WeightsFile::open(path));
  Supply supply{file.directory.layers, file.getRows(), file.getArrays()};
  if (file.directory.header.version == kUncheckedVersion) {
    log.note(path +
             ": format version 1 has no checksums and does not name its "
             "model, so only its layers' shapes and schemes are checked");
    return supply;
  }
  QFUSE_TRY(file.check()); // New checksums would vouch for any damage.
  supply.computation = file.directory.computation;
  QFUSE_ASSIGN(supply.text, file.readText());
  return supply;
}

static Expected<Supply> openCheckpoint(ImportOptions input,
                                       const Computation &wanted,
                                       std::optional<uint64_t> seed, Log &log) {
  if (!Compilation::isMlir(input.input))
    input.outputs = input.layersOnly ? "" : wanted.getOutputs();
  input.layersOnly |=
      wanted.getOutputs().empty() && wanted.graphDigests.empty();
  Supply supply;
  QFUSE_ASSIGN(supply.compilation, Compilation::open(input, log));
  Compilation &compilation = *supply.compilation;
  QFUSE_TRY(prepareRounding(compilation));
  QFUSE_TRY(compilation.runThrough(Stage::Layout));
  supply.layers = compilation.getLayers();
  supply.computation = Computation::of(*compilation.module);
  QFUSE_ASSIGN(supply.rows, chooseWeights(compilation, seed));
  QFUSE_ASSIGN(supply.arrays, chooseArrays(compilation, seed));
  if (!supply.rows)
    return fail("{0}: it has no tensors to pack", input.input);
  QFUSE_ASSIGN(supply.text, compilation.compileText());
  return supply;
}

Error qfuse::pack(const ImportOptions &input, const PackOptions &options,
                  Log &log, OutputFiles &files) {
  QFUSE_ASSIGN(WeightsDirectory directory, readObjectDirectory(options.object));
  if (directory.header.version != runtime::kWeightsVersion)
    return fail("{0}: an earlier release compiled it\nnote: compile it again",
                options.object);
  if (WeightsFile::recognises(input.input) && !input.adapters.empty())
    return fail("{0}: --lora goes with a checkpoint, and these are packed "
                "weights",
                input.input);
  QFUSE_ASSIGN(Supply supply, WeightsFile::recognises(input.input)
                                  ? openWeights(input.input, log)
                                  : openCheckpoint(input, directory.computation,
                                                   options.randomSeed, log));
  QFUSE_ASSIGN(RowSource source,
               matchLayers(directory, options.object, supply.layers,
                           supply.rows, input.input, log));
  if (supply.computation)
    QFUSE_TRY(supply.computation->checkServes(directory.computation,
                                              input.input, options.object));

  if (directory.computation.textDigest.empty())
    supply.text.clear();
  else if (supply.text.empty()) // Format version 1 held no tokenizer.
    supply.text = text::compileText(
        {}, llvm::to_vector_of<int32_t>(directory.computation.stopTokens),
        /*vocabulary=*/0, log);

  llvm::SmallString<128> output(options.output.empty() ? options.object
                                                       : options.output);
  if (options.output.empty())
    llvm::sys::path::replace_extension(output, "qfw");
  QFUSE_TRY(files.write(output, [&](llvm::raw_fd_ostream &out) {
    log.note(
        "writing " +
        humanBytes(int64_t(directory.header.fileBytes + supply.text.size())) +
        " to " + output);
    return writeWeights(directory, source, supply.arrays, supply.text, out);
  }));
  return files.commit();
}
