//===- Pack.cpp - qfuse pack ----------------------------------------------===//

#include "qfuse/Driver/Commands.h"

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

Error qfuse::pack(const ImportOptions &input, const PackOptions &options,
                  Log &log, OutputFiles &files) {
  QFUSE_ASSIGN(WeightsDirectory directory, readObjectDirectory(options.object));
  std::unique_ptr<Compilation> compilation;
  std::vector<Layer> available;
  RowSource source;
  ArraySource arrays;
  if (WeightsFile::recognises(input.input)) {
    QFUSE_ASSIGN(WeightsFile file, WeightsFile::open(input.input));
    available = file.directory.layers;
    source = file.getRows();
    arrays = file.getArrays();
  } else {
    // Only a forward pass has arrays, and knows how they are stored.
    ImportOptions needed = input;
    needed.layersOnly |= directory.arrays.empty() && input.outputs.empty();
    QFUSE_ASSIGN(compilation, Compilation::open(needed, log));
    QFUSE_TRY(compilation->runThrough(Stage::Layout));
    available = compilation->getLayers();
    QFUSE_ASSIGN(source, chooseWeights(*compilation, options.randomSeed));
    QFUSE_ASSIGN(arrays, chooseArrays(*compilation, options.randomSeed));
    if (!source)
      return fail("{0}: it has no tensors to pack", input.input);
  }
  QFUSE_ASSIGN(source, matchLayers(directory, options.object, available, source,
                                   input.input, log));

  llvm::SmallString<128> output(options.output.empty() ? options.object
                                                       : options.output);
  if (options.output.empty())
    llvm::sys::path::replace_extension(output, "qfw");
  QFUSE_TRY(files.checkReplacing(output));
  log.note("writing " + humanBytes(int64_t(directory.header.fileBytes)) +
           " to " + output);
  QFUSE_TRY(files.write(output, [&](llvm::raw_fd_ostream &out) {
    return writeWeights(directory, source, arrays, out);
  }));
  return files.commit();
}
