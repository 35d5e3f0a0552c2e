//===- Runner.h - Calling compiled layers ---------------------------------===//

#ifndef QFUSE_MEASURE_RUNNER_H
#define QFUSE_MEASURE_RUNNER_H

#include "qfuse/Emit/Object.h"
#include "llvm/Support/Memory.h"

namespace qfuse {

/// The very object that `qfuse compile` would write for some layers on Linux,
/// with room for its weights file. It defines `model_module`.
struct ModelImage {
  /// With `isPaged` that room is in a temporary file, so it may exceed memory.
  static Expected<ModelImage> build(mlir::ModuleOp module, const Target &target,
                                    std::vector<Layer> layers,
                                    std::vector<Array> arrays = {},
                                    bool isPaged = false);

  /// Packs one member of one of the directory's layers.
  Error fill(const Layer &layer, const RowSource &source, size_t member = 0);
  Error fillArrays(const ArraySource &source);
  /// Gives each layer random weights, the same for all of its members.
  Error fillRandomly();
  /// Makes a valid file of the present weights.
  void seal();

  /// The whole weights file, and all layers' packed weights within it.
  MutableArrayRef<uint8_t> file() const;
  MutableArrayRef<uint8_t> data() const;

  const Platform *platform;
  WeightsDirectory directory;
  std::string object;
  /// Objects that differ only in their tiles may share it.
  std::shared_ptr<llvm::sys::OwningMemoryBlock> memory;
};

/// One `qfuse_linear`.
struct LinearCall {
  int64_t rows;
  std::vector<float> x, y;
};

struct RunVariant {
  /// As `--target` spells it.
  StringRef name;
  StringRef qemuCpu;
};

/// Calls an image through the C API, wherever it can run.
class Runner {
public:
  explicit Runner(ModelImage image) : image(std::move(image)) {}
  Runner(const Runner &) = delete;
  Runner &operator=(const Runner &) = delete;
  virtual ~Runner() = default;

  /// Runs a layer's first member, with the image's present weights and on two
  /// threads.
  virtual Error run(const RunVariant &variant, const Layer &layer,
                    MutableArrayRef<LinearCall> calls) = 0;

  ModelImage image;
};

/// Links the image into a program with the family's GCC, and runs that under
/// qemu-user on the least CPU that has the variant's instructions.
Expected<std::unique_ptr<Runner>> makeQemuRunner(ModelImage image);

} // namespace qfuse

#endif // QFUSE_MEASURE_RUNNER_H
