//===- Dequantize.cpp - qfuse dequantize ----------------------------------===//

#include "qfuse/Driver/Commands.h"

#include "qfuse/Driver/Weights/TensorWriter.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static std::vector<float> getWeights(const Layer &layer, const Rows &rows) {
  std::vector<double> exact(layer.layout.k);
  std::vector<float> values;
  for (int64_t row = 0; row < rows.count; ++row) {
    dequantizeRow(layer.scheme(), rows, row, exact);
    llvm::append_range(values, exact);
  }
  return values;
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
    for (size_t member = 0; member < layer.names.size(); ++member) {
      addFloats(output, source, layer, member, /*isBias=*/false);
      if (param.getBias() && checkpoint)
        copies.insert(checkpoint->find(
            (withoutMemberIndex(layer.names[member]) + ".bias").str()));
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
