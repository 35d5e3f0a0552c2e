//===- Abi.h - What the compiler and the runtime agree on -----------------===//
//
// The runtime is compiled without system headers, so this uses none.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_ABI_H
#define QFUSE_ABI_ABI_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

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

/// An entry point that --qfuse-schedule-kernels built.
using Entry = void (*)(Pool *pool, MemRef<const uint8_t, 1> *weights,
                       MemRef<const float, 2> *input, MemRef<float, 2> *output,
                       MemRef<uint8_t, 1> *workspace);

/// The most tokens that one call of a forward pass takes.
constexpr int64_t kChunkRows = 512;
/// The unit in which a context's cache grows.
constexpr int64_t kCacheBlockTokens = 64;

using Bytes = MemRef<const void, 1>;

/// An entry point that --qfuse-schedule-forward built; `qfuse.forward`
/// describes its inputs. A `hiddenStride` of 0 skips the hidden states.
using Forward = void (*)(Pool *pool, Bytes *weights, Bytes *cache, Bytes *state,
                         Bytes *workspace, Bytes *tokens, int64_t rows,
                         Bytes *embeddings, int64_t, Bytes *coordinates,
                         int64_t, Bytes *visible, int64_t slots, int64_t extent,
                         int64_t logitRows, Bytes *deepstack, int64_t,
                         Bytes *hasDeepstack, int64_t, Bytes *logits,
                         Bytes *hidden, int64_t hiddenStride);

/// Likewise for `qfuse.tower`, which has no cache and no state. It takes any
/// number of rows, and its workspace for each `kChunkRows` of them.
using Tower = void (*)(Pool *pool, Bytes *weights, Bytes *, Bytes *,
                       Bytes *workspace, Bytes *tokens, int64_t rows,
                       Bytes *coordinates, int64_t,
                       MemRef<const float, 3> *pixels, int64_t patchRows,
                       int64_t patchColumns, Bytes *embeddings,
                       Bytes *deepstack, int64_t deepstackStride);

/// Runs iterations `begin` to `end` of a `qfuse.parallel`.
using Task = void (*)(void *captures, int64_t begin, int64_t end,
                      uint8_t *scratch, int64_t scratchBytes);

/// void (Pool *, Task, void *captures, int64_t count)
constexpr char kParallelForSymbol[] = "qfuse_run_parallel";

/// void (Pool *, const uint8_t *weights), for `qfuse.check_weights`.
constexpr char kCheckWeightsSymbol[] = "qfuse_check_weights";

// The compiler writes the tables below as constants. Each field takes 8 bytes,
// so that it need not know about padding.

/// Layers `prefix + number + suffix`, for `count` numbers from `firstNumber`
/// on; if that is negative, the one layer `prefix`.
struct LayerRun {
  const char *prefix, *suffix;
  int64_t firstNumber, count;
  int64_t n, k, bits, group;
  /// Of the first layer's weights, and from each to the next.
  int64_t offset, stride;
  /// An index into each variant's entries, or of a GPU's first launch.
  int64_t kernel;
  const char *activations;
};

struct Variant {
  const char *name;
  /// CpuFeature bits.
  uint64_t requiredFeatures;
  int64_t workspaceBytes, scratchBytes;
  const Entry *entries;
  Forward forward;
  Tower tower;
  int64_t towerWorkspaceBytes;
};

/// A kernel's launches follow each other, and the last takes any row count.
/// Before them may be one for no rows, which prepares the input of the others.
struct Launch {
  const char *function;
  int64_t maxRows, tileRows, tileChannels, threads, sharedBytes, inputAlignment;
  /// For that one: what it takes for N, and the bytes that it writes per row.
  int64_t preparedChannels, preparedBytes;
};

constexpr char kCudaDriver[] = "libcuda.so.1";

struct GpuTables {
  const char *name;
  /// The library to load, and what it loads as a module.
  const char *driver, *image;
  /// 10 * major + minor.
  int64_t capability;
  const Launch *launches;
  int64_t launchCount;
};

struct ForwardTables {
  int64_t hiddenSize, vocabulary, maxPositions, cacheBlockBytes, hasLogits;
  const int32_t *hidden;
  int64_t hiddenCount;
  const int32_t *stopTokens;
  int64_t stopTokenCount;
  int64_t stateBytes, isMultimodal, deepstack;
};

struct TowerTables {
  int64_t patchSize, merge, imageSize, hasClassToken, embeddingSize, deepstack;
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
  const ForwardTables *forward;
  const TowerTables *tower;
};

/// The runtime declares the first and defines the second, which the compiler
/// renames to NAME_module.
constexpr char kTablesSymbol[] = "qfuse_tables";
constexpr char kModuleSymbol[] = "qfuse_this_module";

} // namespace qfuse::runtime

#endif // QFUSE_ABI_ABI_H
