//===- Tune.h - What tuning a CPU and a GPU share -------------------------===//

#ifndef QFUSE_COMMANDS_TUNE_H
#define QFUSE_COMMANDS_TUNE_H

#include "qfuse/Commands/Commands.h"
#include "qfuse/Support/Text.h"

namespace qfuse {

/// The channels whose values are checked: more than any workgroup or panel has.
constexpr int64_t kTunedChannels = 320;
constexpr int kTunedSamples = 7;
/// The best of a dozen noisy times is itself too low, so a candidate must beat
/// the usual tile by this factor.
constexpr double kLeastGain = 1.03;

/// The table that `qfuse tune` prints, and the file that it writes.
struct TuningReport {
  void name(StringRef target, StringRef device);
  /// The times are in seconds.
  void addRow(KernelOp kernel, int64_t rows, int64_t candidates, double usual,
              double chosen, const std::string &tile);
  void addKernel(KernelOp kernel, mlir::ArrayAttr tiles);

  TextTable table{
      {"kernel", ">rows", ">tiles", ">usual (us)", ">chosen (us)", "tile"}};
  Json file;
};

/// The compilation must be laid out.
Error tuneCpu(Compilation &compilation, const CodeOptions &code,
              int32_t threads, TuningReport &report);
Error tuneGpu(Compilation &compilation, const CodeOptions &code,
              std::optional<int64_t> device, TuningReport &report);

} // namespace qfuse

#endif // QFUSE_COMMANDS_TUNE_H
