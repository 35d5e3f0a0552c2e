//===- Generation.h - A checkpoint's defaults for sampling ----------------===//

#ifndef QFUSE_TEXT_GENERATION_H
#define QFUSE_TEXT_GENERATION_H

#include "qfuse/Text/Source.h"

namespace qfuse::text {

struct Generation {
  /// From the keys of generation_config.json.
  static Expected<Generation> read(const Json &config, StringRef file);
  /// From those under `general.sampling.`.
  static Expected<Generation> readGguf(Json keys);
  SamplingTables write(TableWriter &writer,
                       const std::vector<int32_t> &stopTokens,
                       int64_t vocabulary) const;

  /// Its tables are still empty.
  SamplingTables sampling = {.topP = 1, .repetitionPenalty = 1};
  std::vector<Bias> biases;
  std::vector<std::string> stopStrings;
};

} // namespace qfuse::text

#endif // QFUSE_TEXT_GENERATION_H
