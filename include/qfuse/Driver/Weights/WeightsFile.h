//===- WeightsFile.h - The .qfw format ------------------------------------===//
//
// A runtime::WeightsHeader, a JSON directory of the layers with their layouts,
// and from the next page on each layer's strips, and then the arrays.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DRIVER_WEIGHTS_WEIGHTSFILE_H
#define QFUSE_DRIVER_WEIGHTS_WEIGHTSFILE_H

#include "qfuse/Driver/Weights/RowSource.h"
#include "qfuse/Runtime/Abi.h"

namespace qfuse {

/// The contents of a weights file, all but the weights.
struct WeightsDirectory {
  /// Gives them their offsets.
  static WeightsDirectory place(std::vector<Layer> layers,
                                std::vector<Array> arrays = {});

  /// From `text` as place() wrote it. Errors start with `origin`.
  static Expected<WeightsDirectory> parse(StringRef text, StringRef origin);

  std::vector<Layer> layers;
  std::vector<Array> arrays;
  std::string text;
  runtime::WeightsHeader header;

  /// All that precedes the first layer.
  std::string getPreamble() const;
};

/// Packs one member of a layer, a batch at a time.
Error packMember(const RowSource &source, const Layer &layer, size_t member,
                 function_ref<void(ArrayRef<uint8_t>)> write);

Error writeWeights(const WeightsDirectory &directory, const RowSource &source,
                   const ArraySource &arrays, llvm::raw_fd_ostream &out);

struct WeightsFile {
  /// Whether the file starts as a weights file does.
  static bool recognises(StringRef path);
  static Expected<WeightsFile> open(StringRef path);

  /// Reads `directory`'s layers back as rows.
  RowSource getRows() const;
  /// Finds arrays by their names.
  ArraySource getArrays() const;

  WeightsDirectory directory;
  std::shared_ptr<InputFile> file;
};

} // namespace qfuse

#endif // QFUSE_DRIVER_WEIGHTS_WEIGHTSFILE_H
