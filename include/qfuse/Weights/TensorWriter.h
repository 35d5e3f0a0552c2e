//===- TensorWriter.h - Streaming a safetensors file ----------------------===//

#ifndef QFUSE_WEIGHTS_TENSORWRITER_H
#define QFUSE_WEIGHTS_TENSORWRITER_H

#include "qfuse/Checkpoint/Safetensors.h"

namespace qfuse {

/// Collects the tensors of a new file, and how to write each one.
class TensorWriter {
public:
  using Write = std::function<Error(raw_ostream &)>;

  /// `write` gives the data of all `tensors`, in order.
  void add(ArrayRef<Tensor> tensors, Write write);
  /// `tensor` must outlive this.
  void addCopy(const Tensor &tensor);

  /// `doing` labels the progress.
  Error write(llvm::raw_fd_ostream &out, StringRef doing) const;

  Metadata metadata;

private:
  std::vector<Tensor> headers;
  /// With their sizes.
  std::vector<std::pair<Write, int64_t>> writers;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_TENSORWRITER_H
