//===- WeightsFile.h - Writing and reading a .qfw -------------------------===//

#ifndef QFUSE_WEIGHTS_WEIGHTSFILE_H
#define QFUSE_WEIGHTS_WEIGHTSFILE_H

#include "qfuse/Weights/RowSource.h"
#include "qfuse/Weights/WeightsDirectory.h"

namespace qfuse {

/// Packs one member of a layer, a batch at a time.
Error packMember(const RowSource &source, const Layer &layer, size_t member,
                 function_ref<void(ArrayRef<uint8_t>)> write);

/// That of a layer whose strips are those of `packed`, over and over.
uint64_t sumRepeatedStrips(const Layer &layer, ArrayRef<uint8_t> packed);

/// `text` has any tables of ABI/TextTables.h. `out` must be able to seek.
Error writeWeights(const WeightsDirectory &directory, const RowSource &source,
                   const ArraySource &arrays, StringRef text,
                   llvm::raw_fd_ostream &out);

struct WeightsFile {
  /// Whether the file starts as a weights file does.
  static bool recognises(StringRef path);
  static Expected<WeightsFile> open(StringRef path);

  /// Reads all the weights, and names the regions that are damaged.
  Error check() const;

  /// The tables of text, checked; empty if the file has none.
  Expected<std::string> readText() const;

  /// Reads `directory`'s layers back as rows.
  RowSource getRows() const;
  /// Finds arrays by their names.
  ArraySource getArrays() const;

  WeightsDirectory directory;
  std::shared_ptr<InputFile> file;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_WEIGHTSFILE_H
