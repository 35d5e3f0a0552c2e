//===- Dequantize.cpp - qfuse dequantize ----------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Weights/TensorWriter.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static std::vector<float> getWeights(const Layer &layer, const Rows &rows) {
  return dequantizeRows(layer.scheme(), layer.layout.k, rows);
}

/// Adds a module's weight, or its bias.
static void addFloats(TensorWriter &output, const RowSource &source,
                      const StoredModule &module, bool isBias) {
  Tensor tensor{module.name + (isBias ? ".bias" : ".weight"), "F32", {}};
  if (module.isStack())
    tensor.shape.push_back(std::ssize(module.members));
  tensor.shape.push_back(module.first().n);
  if (!isBias)
    tensor.shape.push_back(module.first().layout.k);
  output.add(tensor, [&source, &module, isBias](raw_ostream &out) -> Error {
    for (Member member : module.members) {
      const Layer &layer = *member.layer;
      QFUSE_TRY(
          forEachBatch(source, layer, member.index, [&](const Rows &rows) {
            out << llvm::toStringRef(encodeAll(
                FloatKind::F32, isBias ? rows.bias : getWeights(layer, rows)));
            return Error::success();
          }));
    }
    return Error::success();
  });
}

/// A stack is one tensor only if that leaves each member at its own index.
static std::vector<StoredModule> listModules(ArrayRef<Layer> layers) {
  std::vector<StoredModule> modules;
  for (StoredModule &module : groupByModule(layers)) {
    auto isInPlace = [&](auto entry) {
      const Layer &layer = *entry.value().layer;
      return entry.value().name() ==
                 formatv("{0}[{1}]", module.name, entry.index()).str() &&
             layer.n == module.first().n &&
             layer.layout.k == module.first().layout.k &&
             layer.layout.hasBias == module.first().layout.hasBias;
    };
    if (llvm::all_of(llvm::enumerate(module.members), isInPlace))
      modules.push_back(std::move(module));
    else
      for (Member member : module.members)
        modules.push_back({member.name(), {member}});
  }
  return modules;
}

/// Gives the matrix back its own shape.
static Error addConvolution(TensorWriter &output, const RowSource &source,
                            Member member, const Codec &codec,
                            const Checkpoint &checkpoint) {
  const Layer &layer = *member.layer;
  QFUSE_ASSIGN(StoredLayer stored, codec.describe(checkpoint, member.name()));
  Shape &shape = stored.shape;
  if (shape.empty())
    return stored.weight.reject("is not a convolution's, as planned");
  bool isTransposed = shape.front() == kRestOfK;
  llvm::replace(shape, kRestOfK,
                layer.n * layer.layout.k / std::abs(llvm::product_of(shape)));
  output.add(
      Tensor{member.name() + ".weight", "F32", shape},
      [&source, &layer, member, isTransposed](raw_ostream &out) -> Error {
        QFUSE_ASSIGN(Rows rows, source(layer, member.index, 0, layer.n));
        std::vector<uint8_t> bytes =
            encodeAll(FloatKind::F32, getWeights(layer, rows));
        out << llvm::toStringRef(isTransposed ? transpose(bytes, layer.n, 4)
                                              : bytes);
        return Error::success();
      });
  return Error::success();
}

Error qfuse::dequantize(Compilation &compilation, StringRef path,
                        std::optional<uint64_t> randomSeed,
                        OutputFiles &files) {
  QFUSE_ASSIGN(RowSource source, chooseWeights(compilation, randomSeed));
  if (!source)
    return fail("{0}: it has no tensors to dequantize",
                compilation.options.input);
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (randomSeed)
    checkpoint = nullptr;

  std::vector<Layer> layers = compilation.getLayers();
  std::vector<StoredModule> modules = listModules(layers);
  if (checkpoint)
    std::erase_if(modules, std::mem_fn(&StoredModule::isDense));
  TensorWriter output;
  llvm::SetVector<const Tensor *> copies;
  for (const StoredModule &module : modules) {
    ParamOp param = module.first().param;
    const Codec *codec =
        checkpoint ? findCodec(param.getCodec().value_or("")) : nullptr;
    if (codec && param.getKind() == LayerKind::Convolution)
      QFUSE_TRY(addConvolution(output, source, module.members.front(), *codec,
                               *checkpoint));
    else
      addFloats(output, source, module, /*isBias=*/false);
    if (param.getBias() && codec)
      copies.insert(
          checkpoint->find(getTensorName(module.name, codec->biasPart)));
    else if (param.getBias())
      addFloats(output, source, module, /*isBias=*/true);
  }
  auto isQuantized = [](const Layer &l) { return !l.scheme().isDense(); };
  if (checkpoint)
    copies.insert_range(findOtherTensors(
        *checkpoint, llvm::filter_to_vector<0>(layers, isQuantized)));
  copies.remove(nullptr); // Reading that layer will name its missing bias.
  for (const Tensor *tensor : copies)
    output.addCopy(*tensor);

  QFUSE_TRY(files.write(path, [&](llvm::raw_fd_ostream &out) {
    return output.write(out, "dequantizing");
  }));
  return files.commit();
}
