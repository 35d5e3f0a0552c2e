//===- Dequantize.cpp - qfuse dequantize ----------------------------------===//

#include "qfuse/Driver/Commands.h"

#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

namespace {

/// The tensors of the new file, and how to write each one.
class Output {
public:
  explicit Output(RowSource source) : source(std::move(source)) {}

  void addCopy(const Tensor &tensor);
  void addWeight(const Layer &layer, size_t member);
  void addBias(const Layer &layer, size_t member);
  Error write(llvm::raw_fd_ostream &out) const;

private:
  void addFloats(const Layer &layer, size_t member, StringRef part,
                 const Shape &shape,
                 std::function<std::vector<float>(const Rows &)> convert);

  RowSource source;
  std::vector<Tensor> tensors;
  std::vector<std::function<Error(raw_ostream &)>> writers;
};

} // namespace

void Output::addCopy(const Tensor &tensor) {
  tensors.push_back(tensor);
  writers.emplace_back([&tensor](raw_ostream &out) -> Error {
    constexpr int64_t kBatchBytes = 4 << 20;
    for (int64_t first = 0; first < tensor.bytes; first += kBatchBytes) {
      QFUSE_ASSIGN(
          std::vector<uint8_t> bytes,
          tensor.readBytes(first, std::min(kBatchBytes, tensor.bytes - first)));
      out << llvm::toStringRef(bytes);
    }
    return Error::success();
  });
}

void Output::addFloats(
    const Layer &layer, size_t member, StringRef part, const Shape &shape,
    std::function<std::vector<float>(const Rows &)> convert) {
  tensors.push_back({(layer.names[member] + "." + part).str(), "F32", shape,
                     tensorBytes("F32", shape).value_or(0)});
  writers.emplace_back(
      [this, &layer, member, convert = std::move(convert)](raw_ostream &out) {
        return forEachBatch(source, layer, member, [&](const Rows &rows) {
          std::vector<float> values = convert(rows);
          std::vector<uint8_t> bytes(values.size() * sizeof(float));
          encodeFloats(FloatKind::F32, values, bytes.data());
          out << llvm::toStringRef(bytes);
          return Error::success();
        });
      });
}

void Output::addWeight(const Layer &layer, size_t member) {
  addFloats(layer, member, "weight", {layer.n, layer.layout.k},
            [&layer](const Rows &rows) {
              std::vector<double> exact(layer.layout.k);
              std::vector<float> values;
              for (int64_t row = 0; row < rows.count; ++row) {
                dequantizeRow(layer.scheme(), rows, row, exact);
                llvm::append_range(values, exact);
              }
              return values;
            });
}

void Output::addBias(const Layer &layer, size_t member) {
  addFloats(layer, member, "bias", {layer.n},
            [](const Rows &rows) { return rows.bias; });
}

Error Output::write(llvm::raw_fd_ostream &out) const {
  int64_t total = 0;
  for (const Tensor &tensor : tensors)
    total += tensor.bytes;
  Progress progress("dequantizing", total);
  writeSafetensorsHeader(tensors, out);
  for (size_t index = 0; index < tensors.size() && !out.has_error(); ++index) {
    QFUSE_TRY(writers[index](out));
    progress.advance(tensors[index].bytes);
  }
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
  Output output(std::move(source));
  llvm::SetVector<const Tensor *> copies;
  for (const Layer &layer : layers) {
    ParamOp param = layer.param;
    for (size_t member = 0; member < layer.names.size(); ++member) {
      output.addWeight(layer, member);
      if (param.getBias() && checkpoint)
        copies.insert(checkpoint->find(
            (withoutMemberIndex(layer.names[member]) + ".bias").str()));
      else if (param.getBias())
        output.addBias(layer, member);
    }
  }
  if (checkpoint)
    copies.insert_range(findOtherTensors(*checkpoint, layers));
  copies.remove(nullptr); // Reading that layer will name its missing bias.
  for (const Tensor *tensor : copies)
    output.addCopy(*tensor);

  OutputFiles files;
  QFUSE_TRY(files.write(
      path, [&](llvm::raw_fd_ostream &out) { return output.write(out); }));
  return files.commit();
}
