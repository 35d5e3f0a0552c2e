//===- Timing.h - Timing kernels against the machine's limits -------------===//

#ifndef QFUSE_MEASURE_TIMING_H
#define QFUSE_MEASURE_TIMING_H

#include "qfuse/CodeGen/CPU/Probes.h"
#include "qfuse/Emit/Object.h"

namespace qfuse {

double secondsOf(function_ref<void()> work);

double medianOf(std::vector<double> samples);

/// Far more than any cache that one core reaches.
constexpr int64_t kBenchColdBytes = 512 << 20;

/// One layer per kernel, cut so that a call of many rows is short.
std::vector<Layer> chooseLayersToTime(ArrayRef<Layer> layers);

/// Copies of `layer` that take `bytes` together, so that reading them in turn
/// never hits a cache.
Layer repeatToFill(Layer layer, int64_t bytes);

struct ProbeObject {
  static Expected<ProbeObject> compile(ArrayRef<InstructionSet> variants,
                                       const Platform &platform, Log &log);

  std::string object;
  /// By variant, then by Probe.
  std::vector<std::vector<ProbeFunction>> functions;
};

/// Measures what one instruction set can do on this machine.
class Probes {
public:
  static Expected<Probes> compile(const Platform &platform,
                                  const InstructionSet &isa, Log &log);

  /// Bytes per second.
  double read(MutableArrayRef<uint8_t> data, int32_t threads) const;
  /// Operations per second.
  double peak(Activations activations, int32_t threads) const;

private:
  Probes(LoadedLibrary library, std::vector<ProbeFunction> functions)
      : library(library), functions(std::move(functions)) {}

  /// Gives each thread its share of `data`; returns the total rate.
  double run(Probe probe, MutableArrayRef<uint8_t> data, int64_t units,
             int32_t threads) const;

  LoadedLibrary library;
  std::vector<ProbeFunction> functions;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_TIMING_H
