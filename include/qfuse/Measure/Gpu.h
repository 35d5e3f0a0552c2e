//===- Gpu.h - A GPU, or the simulator in its place -----------------------===//

#ifndef QFUSE_MEASURE_GPU_H
#define QFUSE_MEASURE_GPU_H

#include "qfuse/Support/OutputFiles.h"
#include "qfuse/Target/CUDA/Cuda.h"
#include "qfuse/Weights/Layer.h"

namespace qfuse {

/// The name of the GPU that a model would open on, or why there is none.
Expected<std::string> findGpu(const GpuArchitecture &architecture);

/// Loads the simulator, for the rest of the process.
Error loadSimulator();

/// Writes the simulator's library, which programs need for emulated objects.
Error writeSimulator(OutputFiles &files, StringRef folder);

/// For each of the layer's launches, the fewest rows that take it and the most.
Expected<std::vector<int64_t>> chooseRowsForLaunches(const Layer &layer);

} // namespace qfuse

#endif // QFUSE_MEASURE_GPU_H
