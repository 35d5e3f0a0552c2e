//===- Quantize.cpp - qfuse quantize --------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Commands/CheckpointFolder.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Weights/TensorWriter.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static Error writeModule(const Codec &codec, const RowSource &source,
                         const StoredModule &module, raw_ostream &out) {
  Rows all;
  for (auto [layer, member] : module.members)
    QFUSE_TRY(forEachBatch(source, *layer, member, [&](const Rows &rows) {
      all.count += rows.count;
      llvm::append_range(all.codes, rows.codes);
      llvm::append_range(all.scales, rows.scales);
      llvm::append_range(all.offsets, rows.offsets);
      return Error::success();
    }));
  const Layer &first = module.first();
  for (const std::vector<uint8_t> &bytes :
       codec.encode(first.scheme(), first.layout.k, all))
    out << llvm::toStringRef(bytes);
  return Error::success();
}

static Error addModule(TensorWriter &output, const Codec &codec,
                       const RowSource &source, const StoredModule &module) {
  const std::string &name = module.name;
  const Layer &first = module.first();
  if (module.isStack() &&
      (!codec.stacks || llvm::any_of(module.members, [&](Member member) {
        return member.layer->scheme() != first.scheme();
      })))
    return fail("'{0}' is one tensor of experts, which {1} cannot store{2}",
                name, codec.name,
                codec.stacks ? " with different settings" : "");
  Expected<std::vector<Tensor>> tensors =
      codec.declare(first.scheme(), first.n, first.layout.k);
  if (!tensors)
    return fail("'{0}' would be {1} x {2} ({3}), but {4}", name, first.n,
                first.layout.k, first.scheme().str(),
                toString(tensors.takeError()));
  for (Tensor &tensor : *tensors) {
    tensor.name = name + "." + tensor.name;
    if (module.isStack())
      tensor.shape.insert(tensor.shape.begin(), std::ssize(module.members));
  }
  output.add(*tensors, [&codec, &source, &module](raw_ostream &out) {
    return writeModule(codec, source, module, out);
  });
  return Error::success();
}

Error qfuse::quantize(Compilation &compilation, StringRef folder,
                      OutputFiles &files) {
  if (!compilation.rounding)
    return fail("{0}: expected a float checkpoint, and a --config to apply",
                compilation.options.input);
  const Rounding &rounding = *compilation.rounding;
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  std::string home = checkpoint->getFolder();
  if (llvm::sys::fs::equivalent(folder, home))
    return fail("{0}: the result would overwrite its own input", folder);
  QFUSE_ASSIGN(RowSource source, chooseWeights(compilation, std::nullopt));

  std::vector<Layer> layers = compilation.getLayers();
  std::vector<StoredModule> modules = groupByModule(layers);
  Written written{.policy = rounding.policy,
                  .files = {{"config.json", rounding.model}}};

  TensorWriter output;
  llvm::StringSet<> replaced;
  for (const StoredModule &module : modules) {
    const Layer &first = module.first();
    ParamOp param = first.param;
    if (param.getCodec() == kTransposedCodec.name)
      return fail(
          "{0}: '{1}' is a Conv1D, which the formats' loaders read in "
          "different ways\nnote: 'qfuse compile' applies --config to it",
          checkpoint->path, module.name);
    written.layers.push_back({module.name, param.getKind(), first.n,
                              first.layout.k, param.getBias(), first.scheme()});
    if (module.isDense())
      continue;
    QFUSE_TRY(addModule(output, *rounding.codec, source, module));
    replaced.insert(module.name + ".weight");
  }
  if (replaced.empty())
    return fail("{0}: the config quantizes none of its layers",
                checkpoint->path);
  for (const auto &[name, tensor] : checkpoint->tensors)
    if (!replaced.contains(name))
      output.addCopy(tensor);
  QFUSE_TRY(rounding.codec->record(written));

  FolderContents contents;
  if (checkpoint->metadata) {
    compilation.log.warning("the result keeps GGUF's names, which only qfuse "
                            "reads there, and has no tokenizer");
  } else {
    QFUSE_ASSIGN(contents, readCompanions(home, compilation.log));
  }
  for (const auto &file : written.files.items())
    contents[file.key()] = file.value().dump(2) + "\n";
  QFUSE_ASSIGN(output.metadata, replaceFolder(folder, contents, files));
  QFUSE_TRY(files.write((folder + "/" + kWeightsName).str(),
                        [&](llvm::raw_fd_ostream &out) {
                          return output.write(out, "quantizing");
                        }));
  QFUSE_TRY(files.commit());
  compilation.log.note("wrote " + folder + ", with " +
                       counted(replaced.size(), "quantized module"));
  return Error::success();
}
