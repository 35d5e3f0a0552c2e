//===- Sources.h - The files that an import reads -------------------------===//

#ifndef QFUSE_IMPORT_SOURCES_H
#define QFUSE_IMPORT_SOURCES_H

#include "qfuse/Import/Import.h"

namespace qfuse {

struct Sources {
  std::optional<Checkpoint> checkpoint;
  /// The quantization config, and the model's own; they may be one document.
  std::optional<Document> quantization, model;
  /// Empty unless the user or the tensors overrule the config's own.
  std::string format;
};

Expected<Sources> openSources(const ImportOptions &options, Log &log);

/// The documents that describe the model, the most trusted first.
Expected<std::vector<Document>> findModelConfigs(const ImportOptions &options,
                                                 const Sources &sources,
                                                 bool hasTensors, Log &log);

} // namespace qfuse

#endif // QFUSE_IMPORT_SOURCES_H
