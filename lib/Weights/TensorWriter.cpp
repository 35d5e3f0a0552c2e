//===- TensorWriter.cpp - Streaming a safetensors file --------------------===//

#include "qfuse/Weights/TensorWriter.h"

#include "qfuse/Support/Text.h"
#include "qfuse/Weights/RowSource.h"

#include "qfuse/Checkpoint/Gguf.h"

using namespace qfuse;

void TensorWriter::add(ArrayRef<Tensor> tensors, Write write) {
  int64_t size = 0;
  for (const Tensor &tensor : tensors) {
    Tensor &header = headers.emplace_back(tensor);
    size += header.bytes = tensorBytes(tensor.dtype, tensor.shape).value_or(0);
  }
  writers.emplace_back(std::move(write), size);
}

void TensorWriter::addCopy(const Tensor &tensor) {
  // Safetensors has no dtype for GGUF's blocks, so their rows become bytes.
  Tensor header = tensor;
  if (const GgufType *type = findGgufType(tensor.dtype);
      type && type->size > 1) {
    header.dtype = "U8";
    header.shape.back() = header.shape.back() / type->size * type->bytes;
  }
  add(header, [&tensor](raw_ostream &out) -> Error {
    // No layer reads a norm here, yet its NaN would spoil the new checkpoint.
    if (tensor.floatKind() && tensor.shape.size() == 1)
      QFUSE_TRY(readFiniteFloats(tensor).takeError());
    return tensor.file->forEachSlice(tensor.offset, tensor.bytes,
                                     [&](StringRef slice) { out << slice; });
  });
}

Error TensorWriter::write(llvm::raw_fd_ostream &out, StringRef doing) const {
  Progress progress(doing.str(),
                    llvm::sum_of(llvm::make_second_range(writers), int64_t(0)));
  writeSafetensorsHeader(headers, metadata, out);
  for (const auto &[writer, size] : writers) {
    if (out.has_error())
      break;
    QFUSE_TRY(writer(out));
    progress.advance(size);
  }
  return Error::success();
}
