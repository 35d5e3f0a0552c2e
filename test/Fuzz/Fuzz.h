//===- Fuzz.h - What the fuzz targets share -------------------------------===//
//
// Any input may be refused. None may crash, hang or trip a sanitizer.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEST_FUZZ_FUZZ_H
#define QFUSE_TEST_FUZZ_FUZZ_H

#include "qfuse/Commands/Commands.h"

namespace qfuse {

/// Replaces that file in the target's own folder, and returns its path.
inline std::string saveInput(StringRef name, StringRef contents) {
  static TemporaryFolder folder = cantFail(TemporaryFolder::create());
  return cantFail(folder.write(name, contents));
}

/// Unpacks each layer's first rows, and computes their weights.
inline Error readSomeRows(ArrayRef<Layer> layers, const RowSource &source) {
  constexpr int64_t kLayers = 16, kWeights = 1 << 16;
  for (const Layer &layer : layers.take_front(kLayers)) {
    if (layer.layout.k > kWeights / 16)
      continue;
    QFUSE_ASSIGN(
        Rows rows,
        source(layer, 0, 0, std::min(layer.n, kWeights / layer.layout.k)));
    if (!layer.scheme().isDense())
      dequantizeRows(layer.scheme(), layer.layout.k, rows);
  }
  return Error::success();
}

/// As `qfuse plan --html` does, and then reads the weights if there are any.
inline Error planInput(ImportOptions options) {
  Log log(llvm::nulls());
  QFUSE_ASSIGN(std::unique_ptr<Compilation> compilation,
               Compilation::open(std::move(options), log));
  compilation->context.disableMultithreading();
  QFUSE_TRY(printPlan(*compilation, {}, {}, llvm::nulls()));
  QFUSE_ASSIGN(RowSource source, chooseWeights(*compilation, std::nullopt));
  std::vector<Layer> layers = compilation->getLayers();
  if (source)
    QFUSE_TRY(readSomeRows(layers, source));
  if (layers.empty())
    return Error::success();
  return printPlan(*compilation, {}, {.html = true}, llvm::nulls());
}

} // namespace qfuse

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size);

#endif // QFUSE_TEST_FUZZ_FUZZ_H
