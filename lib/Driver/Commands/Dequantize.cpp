//===- Dequantize.cpp - qfuse dequantize ----------------------------------===//

#include "qfuse/Driver/Commands.h"

#include "qfuse/Driver/Weights/TensorWriter.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static std::vector<float> getWeights(const Layer &layer, const Rows &rows) {
  return dequantizeRows(layer.scheme(), layer.layout.k, rows);
}

/// Adds a layer's weight, or its bias.
static void addFloats(TensorWriter &output, const RowSource &source,
                      const Layer &layer, size_t member, bool isBias) {
  Tensor tensor{
      layer.names[member] + (isBias ? ".bias" : ".weight"), "F32", {layer.n}};
  if (!isBias)
    tensor.shape.push_back(layer.layout.k);
  output.add(tensor, [&source, &layer, member, isBias](raw_ostream &out) {
    return forEachBatch(source, layer, member, [&](const Rows &rows) {
      out << llvm::toStringRef(encodeAll(
          FloatKind::F32, isBias ? rows.bias : getWeights(layer, rows)));
      return Error::success();
    });
  });
}

/// Gives the matrix back its own shape.
static Error addConvolution(TensorWriter &output, const RowSource &source,
                            const Layer &layer, size_t member,
                            const Codec &codec, const Checkpoint &checkpoint) {
  QFUSE_ASSIGN(StoredLayer stored,
               codec.describe(checkpoint, layer.names[member]));
  Shape &shape = stored.shape;
  if (shape.empty())
    return stored.weight.reject("is not a convolution's, as planned");
  bool isTransposed = shape.front() == kRestOfK;
  llvm::replace(shape, kRestOfK,
                layer.n * layer.layout.k / std::abs(llvm::product_of(shape)));
  output.add(
      Tensor{layer.names[member] + ".weight", "F32", shape},
      [&source, &layer, member, isTransposed](raw_ostream &out) -> Error {
        QFUSE_ASSIGN(Rows rows, source(layer, member, 0, layer.n));
        std::vector<uint8_t> bytes =
            encodeAll(FloatKind::F32, getWeights(layer, rows));
        out << llvm::toStringRef(isTransposed ? transpose(bytes, layer.n, 4)
                                              : bytes);
        return Error::success();
      });
  return Error::success();
}

Error qfuse::dequantize(Compilation &compilation, StringRef path,
                        std::optional<uint64_t> randomSeed) {
  QFUSE_ASSIGN(RowSource source, chooseWeights(compilation, randomSeed));
  if (!source)
    return fail("{0}: it has no tensors to dequantize",
                compilation.options.input);
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (randomSeed)
    checkpoint = nullptr;

  std::vector<Layer> layers = compilation.getLayers();
  if (checkpoint)
    std::erase_if(layers,
                  [](const Layer &layer) { return layer.scheme().isDense(); });
  TensorWriter output;
  llvm::SetVector<const Tensor *> copies;
  for (const Layer &layer : layers) {
    ParamOp param = layer.param;
    const Codec *codec =
        checkpoint ? findCodec(param.getCodec().value_or("")) : nullptr;
    for (size_t member = 0; member < layer.names.size(); ++member) {
      if (codec && param.getKind() == LayerKind::Convolution)
        QFUSE_TRY(
            addConvolution(output, source, layer, member, *codec, *checkpoint));
      else
        addFloats(output, source, layer, member, /*isBias=*/false);
      if (param.getBias() && codec)
        copies.insert(checkpoint->find(
            getTensorName(layer.names[member], codec->biasPart)));
      else if (param.getBias())
        addFloats(output, source, layer, member, /*isBias=*/true);
    }
  }
  if (checkpoint)
    copies.insert_range(findOtherTensors(*checkpoint, layers));
  copies.remove(nullptr); // Reading that layer will name its missing bias.
  for (const Tensor *tensor : copies)
    output.addCopy(*tensor);

  OutputFiles files;
  QFUSE_TRY(files.write(path, [&](llvm::raw_fd_ostream &out) {
    return output.write(out, "dequantizing");
  }));
  return files.commit();
}
