//===- Safetensors.h - The safetensors container --------------------------===//

#ifndef QFUSE_CHECKPOINT_SAFETENSORS_H
#define QFUSE_CHECKPOINT_SAFETENSORS_H

#include "qfuse/Support/Files.h"
#include "qfuse/Support/Floats.h"

#include <map>
#include <vector>

namespace qfuse {

using Shape = SmallVector<int64_t, 3>;

using Metadata = std::map<std::string, std::string>;

/// "[8, 64]".
std::string printShape(ArrayRef<int64_t> shape);

/// The bytes that a tensor takes; none for an unknown dtype or on overflow.
std::optional<int64_t> tensorBytes(StringRef dtype, ArrayRef<int64_t> shape);

/// Where one tensor lies. Its data is read on request.
struct Tensor {
  std::string name;
  /// As safetensors spells it: "BF16", "U32".
  std::string dtype;
  Shape shape;
  int64_t bytes = 0;
  std::shared_ptr<InputFile> file;
  uint64_t offset = 0;

  /// Set for F16, BF16 and F32.
  std::optional<FloatKind> floatKind() const { return parseFloatKind(dtype); }

  /// Entry `index` of the leading axis.
  Tensor slice(int64_t index) const;

  Expected<std::vector<uint8_t>> readBytes(int64_t first, int64_t count) const;

  /// Elements `first` to `first + count` of a float tensor.
  Expected<std::vector<float>> readFloats(int64_t first, int64_t count) const;

  /// An error: "FILE: 'NAME' PROBLEM".
  Error reject(const Twine &problem) const;

  /// Fails unless the tensor has that form. `why` says what asks for it.
  Error expectDtype(ArrayRef<StringRef> dtypes) const;
  Expected<FloatKind> expectFloat() const;
  Error expectRank(size_t rank) const;
  Error expectShape(ArrayRef<int64_t> expected, const Twine &why) const;
};

/// Reads and validates one file's header.
Expected<std::vector<Tensor>> readSafetensors(StringRef path);

/// Writes the header of a file whose data will be these tensors, in order.
/// Its metadata names qfuse, and then has `metadata`.
void writeSafetensorsHeader(ArrayRef<Tensor> tensors, const Metadata &metadata,
                            raw_ostream &out);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_SAFETENSORS_H
