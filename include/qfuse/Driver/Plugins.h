//===- Plugins.h - Other people's passes among the stages -----------------===//

#ifndef QFUSE_DRIVER_PLUGINS_H
#define QFUSE_DRIVER_PLUGINS_H

#include "qfuse/Pipelines/Pipelines.h"

namespace qfuse {

struct ExtraPasses {
  Stage after;
  /// As `--pass-pipeline` spells what runs on a module.
  std::string pipeline;
};

/// Loads the plugins, and parses each "STAGE=PASSES".
Expected<std::vector<ExtraPasses>>
loadExtraPasses(ArrayRef<std::string> plugins, ArrayRef<std::string> flags);

} // namespace qfuse

#endif // QFUSE_DRIVER_PLUGINS_H
