//===- Abi.h - What the compiler and the runtime agree on -----------------===//
//
// The runtime is compiled without system headers, so this uses none.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_ABI_H
#define QFUSE_ABI_ABI_H

#include "qfuse/ABI/CacheLayout.h"

namespace qfuse::runtime {

/// The start of a weights file, little-endian.
struct WeightsHeader {
  char magic[8];
  uint64_t version;
  /// A hash of the directory, which the object holds too.
  uint64_t fingerprint[2];
  uint64_t fileBytes;
  /// The JSON directory follows the checksums.
  uint64_t directoryBytes;
  /// Where the layers' offsets count from.
  uint64_t dataOffset;
  /// So many follow the header, one for each region: each member of each layer,
  /// and last all the arrays.
  uint64_t checksumCount;
};

constexpr char kWeightsMagic[8] = {'q', 'f', 'u', 's', 'e', 'w', '\r', '\n'};
constexpr uint64_t kWeightsVersion = 2;

/// A memref, as MLIR's C interface passes it.
template <typename T, int Rank>
struct MemRef {
  T *allocated, *aligned;
  int64_t offset;
  int64_t sizes[Rank], strides[Rank];
};

class Pool;

/// An entry point that --qfuse-schedule-kernels built, for one layer.
using Linear = void (*)(Pool *pool, MemRef<const uint8_t, 1> *weights,
                        MemRef<const float, 2> *input, MemRef<float, 2> *output,
                        MemRef<uint8_t, 1> *workspace);

/// The most tokens that a language model's entry takes at once. Any other takes
/// any number of rows, and its workspace for each so many of them.
constexpr int64_t kChunkRows = 512;
/// The arguments and results of an entry that `qfuse_run` calls.
constexpr int64_t kMaxTensors = 128;

// Generated code reads the next structs at the offsets that they have in the
// compiler, so their pointers take 8 bytes on WebAssembly too.

/// One sequence's rows in a chunk.
struct Segment {
  int64_t firstRow, rows;
  /// How many of the sequence's tokens come before them.
  int64_t past;
  /// For each of the sequence's tokens, in whole pages: 0 for padding.
  alignas(8) const uint8_t *visible;
  /// For each 64 of its tokens in turn, each group's page.
  alignas(8) uint8_t *const *pages;
};

/// What a `!qfuse.batch` points to.
struct Batch {
  /// The most tokens that a sequence has once the chunk has run.
  int64_t longest;
  /// The rows that get logits.
  int32_t wanted[kChunkRows];
  /// A row reads its sequence's recurrent state from one place and may write it
  /// to another, which leaves the earlier state for a context to go back to.
  struct Row {
    alignas(8) const Segment *segment;
    alignas(8) const uint8_t *stateIn;
    alignas(8) uint8_t *stateOut;
  } rows[kChunkRows];
};

/// One input or output of an entry, or memory that it works in.
struct Buffer {
  const void *data;
  /// For an input that is a number, that number.
  int64_t rows;
  /// The bytes from row to row. For an output, 0 says that it is not wanted.
  int64_t stride;
  /// Where several outputs share a port, the bytes from one to the next.
  int64_t next;
  /// What a GPU must copy to the device before the call, and back after it. An
  /// output with no `data` stays on the device.
  int64_t readBytes, writtenBytes;
};

/// From kTokens to kAdapter, these are the ports that `qfuse.entry` describes.
enum Slot : uint8_t {
  kWeights,
  kWorkspace,
  kTokens,
  kEmbeddings,
  kCoordinates,
  kUnmasked,
  kBatch,
  kExtent,
  kWanted,
  kDeepstack,
  kHasDeepstack,
  kPixels,
  kPatchRows,
  kPatchColumns,
  kAhead,
  kLogits,
  kHidden,
  kAdapter,
  /// Without a model, the arguments and then the results.
  kFirstTensor,
  kSlotCount = kFirstTensor + kMaxTensors
};

struct Bindings {
  Buffer &operator[](int64_t slot) { return buffers[slot]; }
  Buffer buffers[kSlotCount] = {};
};

/// A variant of a `qfuse.entry`.
using Entry = void (*)(Pool *pool, const Bindings *bindings);

/// Runs iterations `begin` to `end` of a `qfuse.parallel`.
using Task = void (*)(void *captures, int64_t begin, int64_t end,
                      uint8_t *scratch, int64_t scratchBytes);

/// void (Pool *, Task, void *captures, int64_t count, const int64_t
/// *stretches), for `qfuse.parallel`. The stretches end in a 0.
constexpr char kParallelForSymbol[] = "qfuse_run_parallel";

/// void (Pool *, const uint8_t *weights), for `qfuse.check_weights`.
constexpr char kCheckWeightsSymbol[] = "qfuse_check_weights";

/// void (Pool *, int64_t kernel, const uint64_t *words, int64_t count), for
/// `qfuse.launch`. `kernel` is the number of the program's first.
constexpr char kLaunchSymbol[] = "qfuse_launch";

/// uint8_t *(Pool *, const uint8_t *bytes, int64_t size), for
/// `qfuse.on_device`.
constexpr char kOnDeviceSymbol[] = "qfuse_on_device";

// The compiler writes the tables below as constants. Each field is a pointer or
// an int64_t, which LLVM lays out as C does.

/// Layers `prefix + number + suffix`, for `count` numbers from `firstNumber`
/// on; if that is negative, the one layer `prefix`.
struct LayerRun {
  const char *prefix, *suffix;
  int64_t firstNumber, count;
  int64_t n, k, bits, group;
  /// Of the first layer's weights, and from each to the next.
  int64_t offset, stride;
  /// An index into each variant's `linears`, or of a GPU's first kernel.
  int64_t kernel;
  const char *activations;
};

struct EntryCode {
  Entry function;
  /// For one chunk.
  int64_t workspaceBytes;
};

struct Variant {
  const char *name;
  /// CpuFeature bits.
  uint64_t requiredFeatures;
  int64_t workspaceBytes, scratchBytes;
  const Linear *linears;
  /// By the number of each entry.
  const EntryCode *entries;
};

/// What only some GPUs have.
enum DeviceFeature : uint8_t {
  kByteDots = 1,
  kMatrices8 = 2,
  kMatrices16 = 4,
  kDoubles = 8,
  kWarpgroups = 16
};

struct VulkanVariant {
  const char *name;
  int64_t feature;
};
/// Best first.
constexpr VulkanVariant kVulkanVariants[] = {{"vulkan-matrix16", kMatrices16},
                                             {"vulkan-matrix8", kMatrices8},
                                             {"vulkan-dot", kByteDots},
                                             {"vulkan-baseline", 0}};

/// The variant that leaves out `wgmma`.
constexpr char kCudaBaseline[] = "cuda-baseline";

/// Ends the name of a device that is really a CPU.
constexpr char kSoftwareSuffix[] = " (software)";

/// A device of Vulkan's must allow workgroups of so many threads.
constexpr int64_t kVulkanThreads = 256;
/// Vulkan passes so many words as push constants. Of more, it passes the
/// address.
constexpr int64_t kPushedWords = 16;
/// Vulkan allows few workgroups along one axis, so it gets lines of so many.
constexpr int64_t kWorkgroupsPerLine = 1 << 15;

/// One tile of a `qfuse.program`. A program's follow each other, and a launch
/// takes the first that allows its rows and needs no feature that is missing.
struct DeviceKernel {
  const char *name;
  /// PTX or SPIR-V; null if nothing launches it.
  const char *code;
  int64_t codeBytes, features, maxRows, tileRows, tileColumns, threads,
      sharedBytes;
  /// The workgroups for each tile.
  int64_t clusterSize;
  /// For a layer's kernel, the alignment of its input; else 0.
  int64_t inputAlignment;
  /// For a kernel that prepares a layer's input: its columns, and the bytes
  /// that it writes per row. The layer's other kernels follow it.
  int64_t preparedColumns, preparedBytes;
};

constexpr char kCudaDriver[] = "libcuda.so.1";

struct GpuTables {
  const char *name;
  /// The library to load.
  const char *driver;
  /// For CUDA, 10 * major + minor.
  int64_t capability;
  const DeviceKernel *kernels;
  int64_t kernelCount;
  /// The features that no device may lack.
  int64_t requiredFeatures;
  /// By the number of each entry.
  const EntryCode *entries;
  /// The entry that gives each row of logits its highest, or -1 if they are not
  /// finite. It is a graph of one input and one output.
  int64_t chooser;
};

enum class Pooling : uint8_t { First, Max, Mean, RootMean, WeightedMean, Last };
/// As sentence-transformers has them, and in its order.
constexpr const char *kPoolingNames[] = {
    "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"};

/// A `#qfuse.pooling`. `state` is a position among the hidden states.
struct PoolingTables {
  const Pooling *modes;
  int64_t modeCount, state, maxTokens, normalizes, labels;
  const char *prompt;
};

/// Each of these three starts with the number of its entry.
struct LanguageTables {
  int64_t entry, hiddenSize, vocabulary, maxPositions, hasLogits;
  const int32_t *hidden;
  int64_t hiddenCount;
  const int32_t *stopTokens;
  int64_t stopTokenCount;
  int64_t stateBytes, isMultimodal, deepstack, looksAhead;
  const PageGroup *groups;
  int64_t groupCount;
  const char *const *adapters;
  int64_t adapterCount;
  /// `takesTokens` is 0 where only embeddings can be the input. `qfuse.entry`
  /// describes the other two, of which `longFrom` may be 0 for none.
  int64_t takesTokens, hasPositionTable, longFrom;
  /// An encoder's types of tokens; 0 for a decoder.
  int64_t encoderTypes;
  /// Null if it has none.
  const PoolingTables *pooling;
};

struct TowerTables {
  int64_t entry, patchSize, merge, imageSize, hasClassToken, embeddingSize,
      deepstack;
};

/// A size is a list of words: one of these, and then its operands. kConstant
/// has a number, kAxis an input and one of its axes, and the others two sizes.
enum SizeOp : uint8_t {
  kConstant,
  kAxis,
  kSum,
  kProduct,
  kFloorQuotient,
  kCeilQuotient,
  kRemainder
};

/// Holds if none of the `count` sizes is negative.
struct LimitTables {
  const char *text;
  const int64_t *sizes;
  int64_t count;
};

struct GraphTables {
  int64_t entry;
  const char *name;
  int64_t inputCount, outputCount, rowMultiple;
  /// The inputs, and then the outputs.
  const struct TensorTables *tensors;
  /// The arguments that follow the inputs.
  const int64_t *sizes;
  int64_t sizeCount;
  /// For each argument, the workspace of a further chunk of its rows. Null if
  /// all arguments have equally many rows.
  const int64_t *chunkBytes;
  const LimitTables *limits;
  int64_t limitCount;
  /// If there are any, a last result that follows the outputs picks one. The
  /// first is for a number that is out of range.
  const char *const *checks;
  int64_t checkCount;
};

struct TensorTables {
  /// As in `qfuse_tensor_info`.
  int64_t type, rank;
  const int64_t *shape;
  int64_t rowsPerMultiple;
  /// One for each axis.
  const int64_t *sizes;
  /// Of the rows as the entry sees them. Their number is a size.
  const int64_t *rows;
  int64_t rowBytes, elementBytes;
};

struct ModelTables {
  WeightsHeader header;
  const LayerRun *runs;
  int64_t runCount;
  /// Best first.
  const Variant *variants;
  int64_t variantCount;
  /// In the variants' place.
  const GpuTables *gpu;
  /// Either may be null.
  const LanguageTables *language;
  const TowerTables *tower;
  const GraphTables *graphs;
  int64_t graphCount;
};

/// The runtime declares the first and defines the second, which the compiler
/// renames to NAME_module.
constexpr char kTablesSymbol[] = "qfuse_tables";
constexpr char kModuleSymbol[] = "qfuse_this_module";
/// The code for text defines this. Without it, the compiler makes it null.
constexpr char kTextSymbol[] = "qfuse_text_functions";

} // namespace qfuse::runtime

#endif // QFUSE_ABI_ABI_H
