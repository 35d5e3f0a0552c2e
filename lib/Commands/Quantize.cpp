//===- Quantize.cpp - qfuse quantize --------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Commands/CheckpointFolder.h"
#include "qfuse/Commands/Destinations.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Weights/TensorWriter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

#include <filesystem>

using namespace qfuse;

static Error writeModule(const Codec &codec, const RowSource &source,
                         const Destination &module, raw_ostream &out) {
  const Scheme &scheme = module.first().scheme();
  Rows all;
  for (const Destination::Piece &piece : module.pieces) {
    Layer part = *piece.member.layer;
    part.n = module.n;
    auto shifted = [&](const Layer &, size_t member, int64_t first,
                       int64_t count) {
      return source(*piece.member.layer, member, piece.firstRow + first, count);
    };
    QFUSE_TRY(
        forEachBatch(shifted, part, piece.member.index, [&](const Rows &rows) {
          all.appendCodes(rows);
          out << llvm::toStringRef(encodeAll(scheme.floats, rows.values));
          return Error::success();
        }));
  }
  if (!scheme.isDense())
    for (const std::vector<uint8_t> &bytes :
         codec.encode(scheme, module.first().layout.k, all))
      out << llvm::toStringRef(bytes);
  return Error::success();
}

static Error addModule(TensorWriter &output, const Codec &codec,
                       const RowSource &source, const Destination &module) {
  const std::string &name = module.name;
  const Scheme &scheme = module.first().scheme();
  int64_t k = module.first().layout.k;
  if (module.isStack && (!codec.writesStacks || !module.hasOneScheme()))
    return fail("'{0}' is one tensor of experts, which {1} cannot store{2}",
                name, codec.name,
                codec.writesStacks ? " with different settings" : "");
  std::vector<Tensor> tensors = {
      {"weight", dtypeOf(scheme.floats), {module.n, k}}};
  if (!scheme.isDense())
    if (Error error = codec.declare(scheme, module.n, k).moveInto(tensors))
      return fail("'{0}' would be {1} x {2} ({3}), but {4}", name, module.n, k,
                  scheme.str(), toString(std::move(error)));
  for (Tensor &tensor : tensors) {
    tensor.name = name + "." + tensor.name;
    if (module.isStack)
      tensor.shape.insert(tensor.shape.begin(), std::ssize(module.pieces));
  }
  output.add(tensors, [&codec, &source, &module](raw_ostream &out) {
    return writeModule(codec, source, module, out);
  });
  return Error::success();
}

/// Adds the modules' tensors, and copies of those that none of them replaces.
static Error addTensors(TensorWriter &output, const Checkpoint &checkpoint,
                        const Rounding &rounding, const RowSource &source,
                        ArrayRef<Destination> modules) {
  llvm::StringSet<> replaced;
  for (const Destination &module : modules) {
    const Codec *stored =
        findCodec(ParamOp(module.first().param).getCodec().value_or(""));
    if (stored == &kTransposedCodec)
      return fail(
          "{0}: '{1}' is a Conv1D, which the formats' loaders read in "
          "different ways\nnote: 'qfuse compile' applies --config to it",
          checkpoint.path, module.name);
    if (!module.isMoved && module.hasOneScheme() &&
        module.first().scheme().isDense())
      continue;
    if (stored == &kBareTransposedCodec && !module.isMoved)
      return fail(
          "{0}: '{1}' holds experts with biases, which the formats' loaders "
          "read in "
          "different ways\nnote: 'qfuse compile' applies --config to it",
          checkpoint.path, module.name);
    QFUSE_TRY(addModule(output, *rounding.codec, source, module));
    for (const Destination::Piece &piece : module.pieces)
      replaced.insert(
          getTensorName(piece.member.name(), stored->parts.front()));
  }
  if (replaced.empty())
    return fail(
        "{0}: {1}", checkpoint.path,
        rounding.budgetBytes == INT64_MAX
            ? "the config quantizes none of its layers"
            : "it fits the budget as it is, so there is nothing to quantize");
  for (const std::string &twin : rounding.twins)
    replaced.insert(getTensorName(twin, "weight"));
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (!replaced.contains(name))
      output.addCopy(tensor);
  return Error::success();
}

static Expected<Written> record(const Rounding &rounding,
                                ArrayRef<Destination> modules,
                                const Json &model) {
  Written written{.codec = rounding.codec,
                  .policy = rounding.policy,
                  .files = {{"config.json", model}}};
  for (const Destination &module : modules) {
    ParamOp param = module.first().param;
    written.layers.push_back({module.name, param.getKind(), module.n,
                              module.first().layout.k, param.getBias(),
                              module.first().scheme()});
  }
  QFUSE_TRY(rounding.record(written));
  return written;
}

/// People edit policies, so one counts as qfuse's own only while it has this
/// digest of the rest.
static constexpr const char *kPolicyDigestKey = "qfuse_digest";

static std::string digestPolicy(Json policy) {
  policy.erase(kPolicyDigestKey);
  return llvm::utohexstr(llvm::xxh3_64bits(policy.dump()), /*LowerCase=*/true);
}

static bool isUneditedPolicy(StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  auto buffer = llvm::MemoryBuffer::getFile(path);
  std::optional<Json> policy = llvm::expectedToOptional(
      parseJson(buffer ? (*buffer)->getBuffer() : "", path));
  return policy && (*policy)[kPolicyDigestKey] == digestPolicy(*policy);
}

/// It names the layers as the float checkpoint does.
static Error writePolicy(const Rounding &rounding, ArrayRef<Layer> layers,
                         StringRef path, OutputFiles &files) {
  QFUSE_ASSIGN(Written written,
               record(rounding, keepModules(layers), Json::object()));
  Json &policy = written.files["config.json"];
  if (policy.contains("quantization")) // MLX has its settings twice.
    policy.erase("quantization_config");
  policy[kPolicyDigestKey] = digestPolicy(policy);
  if (isUneditedPolicy(path))
    files.adopt(path);
  return files.write(path, policy.dump(2) + "\n");
}

Error qfuse::checkQuantizeOutputs(Compilation &compilation,
                                  const QuantizeOptions &options,
                                  const OutputFiles &files) {
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (checkpoint &&
      llvm::sys::fs::equivalent(options.folder, checkpoint->getFolder()))
    return fail("{0}: the result would overwrite its own input",
                options.folder);
  auto settle = [](StringRef path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(
        std::filesystem::absolute(path.str(), ignored), ignored);
  };
  if (!options.policy.empty() &&
      settle(options.policy).parent_path() / "" == settle(options.folder) / "")
    return fail("{0}: in the new folder it would be read as a config\nnote: "
                "--policy-out names another place",
                options.policy);
  if (!isUneditedPolicy(options.policy))
    if (Error error = files.checkReplacing(options.policy))
      return fail(
          "{0}\nnote: --policy-out names another place, and --force replaces "
          "any file but an input",
          StringRef(toString(std::move(error))).split("\nnote: ").first);
  return files.checkReplacing((options.folder + "/" + kWeightsName).str());
}

Error qfuse::quantize(Compilation &compilation, const QuantizeOptions &options,
                      OutputFiles &files) {
  if (!compilation.rounding)
    return fail("{0}: expected a float checkpoint, and a --config to apply",
                compilation.options.input);
  const Rounding &rounding = *compilation.rounding;
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  std::vector<Layer> layers = compilation.getLayers();
  std::vector<Destination> modules = placeModules(layers, *rounding.codec);

  // Choosing the source may calibrate, so all else that can fail comes first.
  RowSource source;
  TensorWriter output;
  QFUSE_TRY(addTensors(output, *checkpoint, rounding, source, modules));
  QFUSE_ASSIGN(Written written, record(rounding, modules, rounding.model));
  for (const auto &extra : written.tensors)
    output.add(extra.first, [&extra](raw_ostream &out) {
      out << llvm::toStringRef(extra.second);
      return Error::success();
    });
  FolderContents contents;
  if (checkpoint->metadata) {
    compilation.log.warning("the result keeps GGUF's names, which only qfuse "
                            "reads there, and has no tokenizer");
  } else {
    QFUSE_ASSIGN(contents,
                 readCompanions(checkpoint->getFolder(), compilation.log));
  }
  for (const auto &file : written.files.items())
    contents[file.key()] = file.value().dump(2) + "\n";
  QFUSE_ASSIGN(source, chooseWeights(compilation, std::nullopt));

  if (!options.policy.empty())
    QFUSE_TRY(writePolicy(rounding, layers, options.policy, files));
  QFUSE_ASSIGN(output.metadata, replaceFolder(options.folder, contents, files));
  int64_t bytes = 0;
  QFUSE_TRY(files.write((options.folder + "/" + kWeightsName).str(),
                        [&](llvm::raw_fd_ostream &out) -> Error {
                          QFUSE_TRY(output.write(out, "quantizing"));
                          bytes = int64_t(out.tell());
                          return Error::success();
                        }));
  if (bytes > rounding.budgetBytes)
    return fail(
        "{0}: the digests of {1} other files take the weights {2:N} bytes over "
        "the budget\nnote: move files that the model does not need out of {3}",
        options.folder, contents.size(), bytes - rounding.budgetBytes,
        checkpoint->getFolder());
  QFUSE_TRY(files.commit());
  int64_t count =
      llvm::count_if(written.layers, [](const Written::Layer &layer) {
        return !layer.scheme.isDense();
      });
  compilation.log.note(formatv("wrote {0}, with {1} in {2:N} bytes",
                               options.folder,
                               counted(count, "quantized module"), bytes));
  return Error::success();
}
