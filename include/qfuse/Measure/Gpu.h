//===- Gpu.h - A GPU, or the simulator in its place -----------------------===//

#ifndef QFUSE_MEASURE_GPU_H
#define QFUSE_MEASURE_GPU_H

#include "qfuse/Driver/Compilation.h"
#include "qfuse/Support/OutputFiles.h"
#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {

struct FoundGpu {
  std::string name;
  /// As `qfuse_options` takes them: the default, and then each other that runs.
  std::vector<std::string> variants;
  /// The bits of `runtime::DeviceFeature` that the default may use.
  int64_t features = 0;
  /// Whether a CPU stands in for it, so that times mean nothing.
  bool isSoftware = false;
};

/// Finds the GPU of that number or the default, and says which. Where CUDA has
/// none, it marks the module for the simulator and loads that.
Expected<FoundGpu> prepareGpu(Compilation &compilation,
                              std::optional<int64_t> number);

/// One layer for each kernel and N, since N decides how full a GPU is.
std::vector<Layer> chooseLayersForGpu(ArrayRef<Layer> layers);

/// Of those, for each kernel the one whose like have the most weights.
std::vector<Layer> chooseLayersToTune(ArrayRef<Layer> layers);

/// Copies of `layer` that no GPU's cache holds, or for software just two.
Layer repeatForGpu(const Layer &layer, bool isSoftware);

/// Writes the simulator's library, which programs need for emulated objects.
Error writeSimulator(OutputFiles &files, StringRef folder);

/// For each of the layer's launches, the fewest rows that take it and the most.
Expected<std::vector<int64_t>> chooseRowsForLaunches(const Layer &layer);

} // namespace qfuse

#endif // QFUSE_MEASURE_GPU_H
