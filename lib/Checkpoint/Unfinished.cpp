//===- Unfinished.cpp - Downloads that are still partly zeros -------------===//

#include "qfuse/Checkpoint/Unfinished.h"

#include "llvm/ADT/MapVector.h"

using namespace qfuse;

/// So many zeros in a row are looked into.
static constexpr int64_t kSampleBytes = 64;
static constexpr int64_t kSamples = 4096, kPageBytes = 4096;
/// A model's own zeros may run on into their neighbours' low or high bytes.
static constexpr int64_t kSlackBytes = 4;
/// Streams take no smaller shares of a file.
static constexpr int64_t kLeastGapBytes = 16 << 10;

namespace {

/// Bytes `start` to `end` of a file.
struct Zeros {
  int64_t start, end;
};

/// The tensors of one file, in its order.
class Shard {
public:
  Error check();

  std::vector<const Tensor *> tensors;

private:
  const InputFile &file() const { return *tensors.front()->file; }
  const Tensor &find(int64_t byte) const;
  Expected<Zeros> findZerosAround(int64_t byte) const;
  bool cutsRow(int64_t byte) const;
  bool isUnfinishedEnd(Zeros zeros) const;
  Expected<bool> followsZeros(int64_t byte) const;
  bool isGap(Zeros zeros) const;
};

} // namespace

static int64_t startOf(const Tensor &tensor) { return int64_t(tensor.offset); }
static int64_t endOf(const Tensor &tensor) {
  return startOf(tensor) + tensor.bytes;
}

/// A vector is one row, but a bias has one for each channel.
static int64_t rowBytesOf(const Tensor &tensor) {
  if (tensor.shape.size() >= 2)
    return std::max<int64_t>(
        1, tensor.bytes / llvm::product_of(ArrayRef(tensor.shape).drop_back()));
  return StringRef(tensor.name).ends_with("bias") ? 1 : tensor.bytes;
}

const Tensor &Shard::find(int64_t byte) const {
  return **llvm::partition_point(
      tensors, [&](const Tensor *tensor) { return endOf(*tensor) <= byte; });
}

Expected<Zeros> Shard::findZerosAround(int64_t byte) const {
  Zeros zeros = {byte, byte};
  // Most samples end at once, and a few go on for gigabytes.
  auto grow = [](int64_t size) { return std::min<int64_t>(2 * size, 1 << 20); };
  for (int64_t size = kSampleBytes;; size = grow(size)) {
    int64_t count = std::min(size, endOf(*tensors.back()) - zeros.end);
    QFUSE_ASSIGN(std::string bytes, file().readString(zeros.end, count));
    int64_t found = count - std::ssize(StringRef(bytes).ltrim('\0'));
    zeros.end += found;
    if (found < size)
      break;
  }
  for (int64_t size = kSampleBytes; zeros.end != byte; size = grow(size)) {
    int64_t count = std::min(size, zeros.start - startOf(*tensors.front()));
    QFUSE_ASSIGN(std::string bytes,
                 file().readString(zeros.start - count, count));
    int64_t found = count - std::ssize(StringRef(bytes).rtrim('\0'));
    zeros.start -= found;
    if (found < size)
      break;
  }
  return zeros;
}

bool Shard::cutsRow(int64_t byte) const {
  const Tensor &tensor = find(byte);
  int64_t row = rowBytesOf(tensor), within = (byte - startOf(tensor)) % row;
  return std::min(within, row - within) > kSlackBytes;
}

/// A model's file may end in whole rows of zeros, or in some columns of its
/// last row.
bool Shard::isUnfinishedEnd(Zeros zeros) const {
  const Tensor &first = find(zeros.start + kSlackBytes);
  auto isMatrix = [](const Tensor *tensor) {
    return tensor->shape.size() >= 2;
  };
  if (zeros.start <= startOf(first))
    return &first == tensors.front() && llvm::any_of(tensors, isMatrix);
  return llvm::any_of(tensors,
                      [&](const Tensor *tensor) {
                        return tensor->offset > first.offset &&
                               isMatrix(tensor);
                      }) ||
         (cutsRow(zeros.start) &&
          (!isMatrix(&first) || zeros.end - zeros.start > rowBytesOf(first)));
}

/// In a sparse matrix, zeros start anywhere.
Expected<bool> Shard::followsZeros(int64_t byte) const {
  const Tensor &tensor = find(byte);
  // GGUF has padding between its tensors.
  int64_t count = std::clamp<int64_t>(
      byte - startOf(tensor), 0, std::max(kPageBytes, 2 * rowBytesOf(tensor)));
  QFUSE_ASSIGN(std::string bytes, file().readString(byte - count, count));
  return StringRef(bytes).contains(std::string(kSampleBytes / 2, '\0'));
}

/// One end of a gap may meet a row's by chance. The other then shows by lying
/// where a download's pieces do.
bool Shard::isGap(Zeros zeros) const {
  auto cutsAtPage = [&](int64_t byte) {
    return cutsRow(byte) &&
           (byte + kSlackBytes) % kPageBytes <= 2 * kSlackBytes;
  };
  int64_t least = std::max(kLeastGapBytes, 2 * rowBytesOf(find(zeros.start)));
  return zeros.end - zeros.start >= least &&
         ((cutsRow(zeros.start) && cutsRow(zeros.end)) ||
          cutsAtPage(zeros.start) || cutsAtPage(zeros.end));
}

Error Shard::check() {
  std::ranges::sort(tensors, {}, &Tensor::offset);
  int64_t end = endOf(*tensors.back()), last = end - kSampleBytes;
  int64_t stride = std::max(kPageBytes, end / kSamples);
  for (int64_t byte = startOf(*tensors.front()); byte <= last;) {
    QFUSE_ASSIGN(Zeros zeros, findZerosAround(byte));
    if (zeros.end - zeros.start >= kSampleBytes &&
        (zeros.end == end ? isUnfinishedEnd(zeros) : isGap(zeros))) {
      QFUSE_ASSIGN(bool isSparse, followsZeros(zeros.start));
      if (!isSparse)
        return fail(
            "{0}: bytes {1:N} to {2:N} are all zeros, from within '{3}' "
            "on: its download is unfinished\nnote: download it again",
            file().path, zeros.start, zeros.end, find(zeros.start).name);
    }
    if (byte == last || zeros.end == end)
      break;
    byte = std::min(std::max(byte + stride, zeros.end), last);
  }
  return Error::success();
}

Error qfuse::refuseUnfinished(const Checkpoint &checkpoint) {
  llvm::MapVector<const InputFile *, Shard> shards;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (tensor.bytes != 0)
      shards[tensor.file.get()].tensors.push_back(&tensor);
  for (auto &[file, shard] : shards)
    QFUSE_TRY(shard.check());
  return Error::success();
}
