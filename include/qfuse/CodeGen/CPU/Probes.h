//===- Probes.h - Loops that find a CPU's limits --------------------------===//

#ifndef QFUSE_CODEGEN_CPU_PROBES_H
#define QFUSE_CODEGEN_CPU_PROBES_H

#include "qfuse/Target/Target.h"

namespace qfuse {

/// Each is `void NAME(memref<?xi8> buffer, index count)`, and keeps its result
/// in the buffer's first kProbeStateBytes.
enum class Probe : uint8_t {
  /// Reads `count` units of the buffer.
  Read,
  /// Issue `count` units of independent dot products.
  Int8Peak,
  F32Peak,
  BF16Peak,
};

inline Probe getPeakProbe(Activations activations) {
  if (activations == Activations::Int8)
    return Probe::Int8Peak;
  return activations == Activations::F32 ? Probe::F32Peak : Probe::BF16Peak;
}

constexpr int64_t kProbeStateBytes = 4096;

struct ProbeFunction {
  /// The symbol of the probe's C interface.
  std::string symbol;
  /// Bytes or operations per unit; a multiply and an add are two.
  int64_t amountPerUnit;
};

/// Adds the probe to `module` in the form that kernels are generated in.
ProbeFunction buildProbe(mlir::ModuleOp module, const InstructionSet &isa,
                         Probe probe);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_PROBES_H
