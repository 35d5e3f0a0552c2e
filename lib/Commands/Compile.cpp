//===- Compile.cpp - qfuse compile ----------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Calibration/Calibration.h"
#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Unfinished.h"
#include "qfuse/Measure/Gpu.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace qfuse;
namespace path = llvm::sys::path;

/// What all of `--sample`'s layers may take together, and any one of them.
static constexpr int64_t kSampleBytes = 768 << 20, kSampleLayerBytes = 96 << 20;

Expected<RowSource> qfuse::chooseWeights(Compilation &compilation,
                                         std::optional<uint64_t> seed) {
  if (seed)
    return makeRandomRows(*seed);
  // An adapter beside a lone config gives the model no weights.
  if (std::vector<Layer> layers = compilation.getLayers();
      !layers.empty() && llvm::none_of(layers, [](const Layer &layer) {
        return isStored(layer) && !isAdapterName(layer.names[0]);
      }))
    return RowSource();
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (checkpoint)
    QFUSE_TRY(refuseUnfinished(*checkpoint));
  QFUSE_ASSIGN(RowSource source, readCalibratedRows(compilation, checkpoint));
  return readHeadsThrough(std::move(source));
}

Expected<ArraySource> qfuse::chooseArrays(Compilation &compilation,
                                          std::optional<uint64_t> seed) {
  if (seed)
    return makeRandomArrays(*seed);
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  return readStoredArrays(checkpoint, compilation.getArrays());
}

std::vector<const Tensor *>
qfuse::findOtherTensors(const Checkpoint &checkpoint, ArrayRef<Layer> layers,
                        ArrayRef<Array> arrays) {
  llvm::StringSet<> used;
  for (const Array &array : arrays)
    used.insert(array.name);
  for (Layer layer : layers) {
    const Codec *codec = findCodec(layer.param.getCodec().value_or(""));
    for (size_t member = 0; codec && member < layer.names.size(); ++member) {
      std::string name = layer.names[member];
      for (StringRef part : codec->parts)
        used.insert(getTensorName(name, part));
      if (layer.param.getBias())
        used.insert(getTensorName(name, codec->biasPart));
    }
  }
  std::vector<const Tensor *> others;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (!used.contains(name))
      others.push_back(&tensor);
  return others;
}

static Expected<std::string> chooseName(const CompileOptions &options) {
  std::string name = options.name;
  if (name.empty())
    name = options.output == "-" ? "model" : path::stem(options.output);
  for (char &c : name)
    c = llvm::isAlnum(c) ? c : '_';
  if (name.empty() || llvm::isDigit(name.front()))
    name.insert(0, "_");
  if (name == "qfuse")
    return fail("'qfuse_module' is a type of the C API\nnote: --name sets "
                "another prefix");
  return name;
}

static std::vector<Layer> takeSample(ArrayRef<Layer> all, Log &log) {
  std::vector<Layer> layers = chooseOnePerKernel(all);
  int64_t budget =
      std::min(kSampleBytes / std::ssize(layers), kSampleLayerBytes);
  for (Layer &layer : layers) {
    int64_t n = layer.n;
    layer = layer.sample((budget / layer.layout.stripBytes() + 1) *
                         layer.layout.strip);
    if (layer.n < n)
      log.note(formatv("'{0}' keeps {1} of its {2} rows", layer.names[0],
                       layer.n, n));
  }
  return layers;
}

static std::string beside(StringRef output, StringRef extension) {
  llvm::SmallString<128> result(output);
  path::replace_extension(result, extension);
  return std::string(result);
}

/// Refuses an output whose name promises something else.
static Error checkOutput(StringRef output, const Platform &platform) {
  if (output == beside(output, "h") || output == beside(output, "qfw"))
    return fail(
        "{0}: the header or the weights would overwrite it; end it in .o",
        output);
  if (output.ends_with(".wasm") != platform.isWasm())
    return fail(
        "{0}: --target wasm32 and a name that ends in .wasm go together",
        output);
  if (output.ends_with(".dll") || output.ends_with(".dylib") ||
      (output.ends_with(".so") && !platform.getTriple().isOSBinFormatELF()))
    return fail("{0}: qfuse links only .so libraries, for Linux and Android\n"
                "note: write a .o, and link that with the system's tools",
                output);
  return Error::success();
}

/// What a program needs to call the object: a header, or a JavaScript module
/// with its types. Returns the path of the first.
static Expected<std::string> writeInterface(StringRef output, StringRef name,
                                            const Target &target,
                                            const Platform &platform,
                                            const WeightsDirectory &directory,
                                            OutputFiles &files) {
  std::string file = beside(output, platform.isWasm() ? "js" : "h");
  if (!platform.isWasm()) {
    QFUSE_TRY(files.write(
        file, makeHeader(name, path::filename(output), target, platform)));
    return file;
  }
  QFUSE_TRY(files.writeMarked(
      file, {"// "}, makeJavaScript(path::stem(output), target, directory)));
  QFUSE_TRY(files.writeMarked(beside(output, "d.ts"), {"// "},
                              getRuntimeFile("Module.d.ts")));
  return file;
}

static Error checkWasm(Compilation &compilation) {
  auto bytes = int64_t(
      WeightsDirectory::place(compilation.getLayers(), compilation.getArrays())
          .header.fileBytes);
  if (bytes > kMaxWasmWeightsBytes)
    return fail("{0}: its weights take {1}, and WebAssembly has room for {2}",
                compilation.options.input, humanBytes(bytes),
                humanBytes(kMaxWasmWeightsBytes));
  if (!EntryOp::find<LanguageAttr>(*compilation.module))
    return fail("{0}: a .wasm is for a whole language model, and this has none",
                compilation.options.input);
  return Error::success();
}

static Error writeObject(Compilation &compilation,
                         const CompileOptions &options, const Target &target,
                         const Platform &platform,
                         const WeightsDirectory &directory, StringRef name,
                         std::string object, OutputFiles &files) {
  Log &log = compilation.log;
  StringRef output = options.output;
  std::string weights = beside(output, "qfw");
  if (output.ends_with(".so")) {
    QFUSE_ASSIGN(object,
                 linkSharedLibrary(object, platform, path::filename(output)));
  }
  if (target.gpu && !target.gpu->isVulkan() &&
      isEmulated(*compilation.module, target.name())) {
    QFUSE_TRY(writeSimulator(files, path::parent_path(output)));
    log.note("this object runs on the simulator beside it, whose folder must "
             "be on LD_LIBRARY_PATH");
  }
  std::string code = target.name().str();
  if (!platform.isHost())
    code += (" on " + platform.triple).str();

  QFUSE_ASSIGN(RowSource source,
               chooseWeights(compilation, options.randomSeed));
  QFUSE_ASSIGN(ArraySource arrays,
               chooseArrays(compilation, options.randomSeed));
  std::string text;
  if (source) {
    QFUSE_ASSIGN(text, compilation.compileText());
  }
  std::string size =
      humanBytes(int64_t(directory.header.fileBytes + text.size()));
  if (options.randomSeed)
    log.note("writing " + size + " of random weights");
  if (source)
    QFUSE_TRY(files.write(weights, [&](llvm::raw_fd_ostream &out) {
      return writeWeights(directory, source, arrays, text, out);
    }));
  QFUSE_ASSIGN(std::string header, writeInterface(output, name, target,
                                                  platform, directory, files));
  QFUSE_TRY(files.write(output, object));
  QFUSE_TRY(files.commit());

  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  std::vector<std::string> leftOut;
  if (checkpoint)
    for (const Tensor *tensor : findOtherTensors(
             *checkpoint, compilation.getLayers(), directory.arrays))
      if (tensor->name != kRopeDivisorsTensor)
        leftOut.push_back(tensor->name);
  if (!leftOut.empty())
    log.note("no compiled layer uses " + summarizeNames(leftOut));
  if (!options.layersOnly && !compilation.hasForward())
    log.note(formatv(
        "compiled the layers only: qfuse has no forward pass for {0}",
        options.sample || !compilation.options.only.empty() ? "part of a model"
                                                            : "this model"));
  if (source)
    log.note(formatv("wrote {0} for {1}, {2} and {3} ({4})", output, code,
                     header, weights, size));
  else
    log.note(formatv(
        "wrote {0} for {1}, and {2}; there are no tensors, so 'qfuse pack' "
        "or --random-weights must give the weights",
        output, code, header));
  return Error::success();
}

Error qfuse::compile(Compilation &compilation, const CodeOptions &code,
                     const CompileOptions &options, OutputFiles &files) {
  if (!options.stopAfter && options.emit == Emit::Object)
    for (StringRef extension :
         {options.output.ends_with(".wasm") ? "js" : "h", "qfw"})
      QFUSE_TRY(files.checkReplacing(beside(options.output, extension)));
  if (!options.depfile.empty()) {
    // These open their files only when asked.
    QFUSE_TRY(compilation.getCheckpoint().takeError());
    QFUSE_TRY(compilation.compileText().takeError());
    QFUSE_TRY(files.write(options.depfile, makeDepfile(compilation.options,
                                                       code, options.output)));
  }
  if (options.stopAfter) {
    QFUSE_TRY(compilation.runThrough(*options.stopAfter, code));
    std::string text;
    llvm::raw_string_ostream stream(text);
    compilation.module->print(stream);
    QFUSE_TRY(files.writeMarked(options.output, {"// "}, text));
    return files.commit();
  }

  QFUSE_ASSIGN(std::string name, chooseName(options));
  std::optional<Progress> progress(std::in_place, "generating code", 1);
  QFUSE_TRY(compilation.runThrough(Stage::Layout, code));
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(const Platform *platform,
               Platform::of(*compilation.module, target));
  if (options.emit == Emit::Object)
    QFUSE_TRY(checkOutput(options.output, *platform));
  if (options.emit == Emit::Object && platform->isWasm())
    QFUSE_TRY(checkWasm(compilation));
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm, code));
  std::vector<Layer> layers = compilation.getLayers();
  WeightsDirectory directory = WeightsDirectory::place(
      options.sample ? takeSample(layers, compilation.log) : layers,
      compilation.getArrays(), Computation::of(*compilation.module));
  QFUSE_ASSIGN(
      std::string bytes,
      emitModel(
          *compilation.module, target, *platform, directory, name, options.emit,
          /*hasText=*/bool(EntryOp::find<LanguageAttr>(*compilation.module))));
  progress.reset();

  if (options.emit == Emit::Object)
    return writeObject(compilation, options, target, *platform, directory, name,
                       std::move(bytes), files);
  QFUSE_TRY(files.writeMarked(
      options.output, options.emit == Emit::Llvm ? Comment{"; "} : kCComment,
      bytes));
  return files.commit();
}
