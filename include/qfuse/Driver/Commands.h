//===- Commands.h - What the subcommands do -------------------------------===//
//
// Results go to `out`, and everything else to the compilation's log.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DRIVER_COMMANDS_H
#define QFUSE_DRIVER_COMMANDS_H

#include "qfuse/Driver/Compilation.h"
#include "qfuse/Driver/Object/Object.h"

namespace qfuse {

struct PlanOptions {
  bool json = false, keys = false;
};
Error printPlan(Compilation &compilation, const PlanOptions &options,
                raw_ostream &out);

struct CompileOptions {
  /// "-" is stdout.
  std::string output;
  /// Empty for the output's stem.
  std::string name;
  Emit emit = Emit::Object;
  std::optional<Stage> stopAfter;
  std::optional<uint64_t> randomSeed;
  /// Keep one layer per kernel, and cut the largest.
  bool sample = false;
  bool layersOnly = false;
};
Error compile(Compilation &compilation, const CodeOptions &code,
              const CompileOptions &options);

struct PackOptions {
  std::string object;
  /// Empty for the object's path with the extension .qfw.
  std::string output;
  std::optional<uint64_t> randomSeed;
};
/// The input may also be a weights file.
Error pack(const ImportOptions &input, const PackOptions &options, Log &log);

Error dequantize(Compilation &compilation, StringRef output,
                 std::optional<uint64_t> randomSeed);

struct VerifyOptions {
  /// Use qemu even for the host's own family.
  bool qemu = false;
};
Error verify(Compilation &compilation, const CodeOptions &code,
             const VerifyOptions &options, raw_ostream &out);

struct BenchOptions {
  bool json = false;
  int32_t threads = 1;
  std::vector<int64_t> rows;
  /// If set, nothing is timed, and a stand-alone benchmark is written here.
  std::string folder;
};
Error bench(Compilation &compilation, const CodeOptions &code,
            const BenchOptions &options, raw_ostream &out);

/// These write a benchmark for another machine, from lowered IR: a C program
/// for a CPU, and a Python script for a GPU.
Error writeBenchProgram(Compilation &compilation, const Target &target,
                        const Platform &platform, const BenchOptions &options,
                        StringRef folder);
Error writeBenchBundle(Compilation &compilation, const Target &target,
                       const Platform &platform, const BenchOptions &options,
                       StringRef folder);

/// The layers' own weights, or random ones if there is a seed; null if neither.
Expected<RowSource> chooseWeights(Compilation &compilation,
                                  std::optional<uint64_t> seed);

/// The checkpoint's tensors that are no part of these layers.
std::vector<const Tensor *> findOtherTensors(const Checkpoint &checkpoint,
                                             ArrayRef<Layer> layers);

} // namespace qfuse

#endif // QFUSE_DRIVER_COMMANDS_H
