//===- Commands.h - What the subcommands do -------------------------------===//
//
// Results go to `out` or to `files`, and everything else to the compilation's
// log.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_COMMANDS_COMMANDS_H
#define QFUSE_COMMANDS_COMMANDS_H

#include "qfuse/Driver/Compilation.h"
#include "qfuse/Measure/Timing.h"
#include "qfuse/Measure/Work.h"
#include "qfuse/Support/OutputFiles.h"

namespace qfuse {

class LoadedModel;

struct PlanOptions {
  bool json = false, keys = false;
  /// Needs layers, and names their kernels.
  bool html = false;
};
Error printPlan(Compilation &compilation, const CodeOptions &code,
                const PlanOptions &options, raw_ostream &out);

/// Prints a GGUF file's keys as JSON.
Error printMetadata(StringRef path, raw_ostream &out);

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
  /// If set, a Make rule with the files that were read is written here.
  std::string depfile;
};
Error compile(Compilation &compilation, const CodeOptions &code,
              const CompileOptions &options, OutputFiles &files);

/// The Make rule for `output`, from what has been read so far and the tuning.
std::string makeDepfile(const ImportOptions &options, const CodeOptions &code,
                        StringRef output);

struct PackOptions {
  std::string object;
  /// Empty for the object's path with the extension .qfw.
  std::string output;
  std::optional<uint64_t> randomSeed;
};
/// The input may also be a weights file.
Error pack(const ImportOptions &input, const PackOptions &options, Log &log,
           OutputFiles &files);

Error dequantize(Compilation &compilation, StringRef output,
                 std::optional<uint64_t> randomSeed, OutputFiles &files);

struct QuantizeOptions {
  std::string folder;
  /// If set, the layers' schemes are written here too, as a config.
  std::string policy;
};
/// Writes a float checkpoint, with its config applied, in that config's format.
Error quantize(Compilation &compilation, const QuantizeOptions &options,
               OutputFiles &files);
/// Refuses the outputs that it would, before any long work.
Error checkQuantizeOutputs(Compilation &compilation,
                           const QuantizeOptions &options,
                           const OutputFiles &files);

struct CompareOptions {
  /// The second input, and the float checkpoint that both come from, if known.
  std::string other, reference;
  bool json = false;
  int32_t threads = 1;
  int64_t rows = 1;
  /// The path of a text to run both models on.
  std::string text = {};
  /// Whether to measure each layer on that text too, as the page needs.
  bool byLayer = false, html = false;
};
Error compare(const ImportOptions &input, const CodeOptions &code,
              const CompareOptions &options, Log &log, raw_ostream &out);

struct VerifyOptions {
  /// Use qemu even for the host's own family.
  bool qemu = false;
  /// A GPU's number.
  std::optional<int64_t> device;
};
Error verify(Compilation &compilation, const CodeOptions &code,
             const VerifyOptions &options, raw_ostream &out);
/// Its first step, for a checkpoint with a manifest.
Error verifyDigests(ArrayRef<Digest> digests, const Checkpoint &checkpoint,
                    Log &log, raw_ostream &out);
/// What it does with a weights file.
Error verifyWeights(StringRef path, raw_ostream &out);

/// Times the candidate tiles of each kernel, and writes the winners. `device`
/// is for a GPU, and `threads` for a CPU, where 0 is the runtime's default.
Error tune(Compilation &compilation, const CodeOptions &code,
           std::optional<int64_t> device, int32_t threads, StringRef output,
           raw_ostream &out, OutputFiles &files);

struct BenchOptions {
  bool json = false;
  int32_t threads = 1;
  std::vector<int64_t> rows;
  /// If set, nothing is timed, and a stand-alone benchmark is written here.
  std::string folder;
  /// For a whole model: tokens to prefill and to decode, after each depth.
  int64_t prompt = 512, generated = 128, repetitions = 3;
  /// The side of a tower's image, if that is free.
  int64_t image = 448;
  std::vector<int64_t> depths = {0, 4096};
  /// Decoding is timed for each of these numbers of sequences.
  std::vector<int64_t> sequences = {1};
  /// Whether a GPU's benchmark also has the candidates of `qfuse tune`.
  bool sweeps = false;
};
Error bench(Compilation &compilation, const CodeOptions &code,
            const BenchOptions &options, raw_ostream &out, OutputFiles &files);

/// These time an open model, as `bench --json` reports it.
Expected<Json> benchModel(LoadedModel &model, EntryOp entry, const Work &work,
                          const Probes &probes, const BenchOptions &options);
Expected<Json> benchTower(LoadedModel &model, TowerAttr tower, const Work &work,
                          const Probes &probes, const BenchOptions &options);
int64_t chooseImageSide(TowerAttr tower, const BenchOptions &options);
void printModelBench(const Json &results, raw_ostream &out);
void printTowerBench(const Json &result, raw_ostream &out);

/// These write a benchmark for another machine: a C program for a CPU, from
/// lowered IR, and a Python script for a GPU.
Error writeBenchProgram(Compilation &compilation, const Target &target,
                        const Platform &platform, const BenchOptions &options,
                        OutputFiles &files);
Error writeBenchBundle(Compilation &compilation, const CodeOptions &code,
                       const BenchOptions &options, double tokenBytes,
                       OutputFiles &files);

/// The layers' own weights, or random ones if there is a seed; null if neither.
Expected<RowSource> chooseWeights(Compilation &compilation,
                                  std::optional<uint64_t> seed);

Expected<ArraySource> chooseArrays(Compilation &compilation,
                                   std::optional<uint64_t> seed);

/// The checkpoint's tensors that are no part of these layers and arrays.
std::vector<const Tensor *> findOtherTensors(const Checkpoint &checkpoint,
                                             ArrayRef<Layer> layers,
                                             ArrayRef<Array> arrays = {});

} // namespace qfuse

#endif // QFUSE_COMMANDS_COMMANDS_H
